/* A print spooler's two workers, with planted races. */
#include "support.h"
#include <pthread.h>
#include <unistd.h>

int pages_done, paper_size;
long bytes_done;

API void count_page(void) { pages_done++; }
API void count_bytes(long n) { bytes_done += n; }
API void set_paper(int size) { paper_size = size; }
API int get_paper(void) { return paper_size; }

API void run_job(const char *job)
{
    usleep(job[1] == '2' ? 100000 : 1000);
    switch (job[0]) {
    case 'p': count_page(); break;
    case 'b': count_bytes(512); break;
    case 's': set_paper(4); break;
    case 'g': printf("paper A%d\n", get_paper()); break;
    }
    usleep(150000);
}

static void *worker(void *job)
{
    run_job(job);
    return NULL;
}

static void on_pair(const char *first, char *second)
{
    pthread_t thread;
    pthread_create(&thread, NULL, worker, (void *)first);
    run_job(second);
    pthread_join(thread, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    each_line(data, size, on_pair);
    return 0;
}
