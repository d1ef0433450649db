/* Each input first checks that the process is as a fresh one is, and aborts if not. Its first byte then chooses
   something to leave changed. Every run appends the id of its process to the file that the last argument names. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* library.c, which is built without cgfuzz. */
int library_count(void);

static int initialized = 7, handlers_run;
static char large[16 << 20];
static __thread int thread_zero, thread_five = 5;
static char *of_startup, *mapped_page = (char *)0x200000000000, folder[4096];
static pthread_key_t key;
static int first_fd, first_random;
static mode_t first_umask;
static struct rlimit first_limit;
static void *volatile kept;
static sigjmp_buf back;

__attribute__((constructor)) static void start(void) {
  of_startup = strdup("as it was");
  pthread_key_create(&key, NULL);
  assert(getcwd(folder, sizeof folder));
  umask(first_umask = umask(0));
  getrlimit(RLIMIT_FSIZE, &first_limit);
  first_random = rand();
  srand(1);
}

static void check_memory(void) {
  assert(initialized == 7 && !handlers_run && !large[0] && !large[9 << 20] && !kept);
  assert(!thread_zero && thread_five == 5 && !pthread_getspecific(key));
  assert(strcmp(of_startup, "as it was") == 0);
  assert(library_count() == 2);
  assert(msync(mapped_page, 4096, MS_ASYNC) != 0);
  char *zeros = calloc(100000, 1);
  for (int i = 0; i < 100000; i += 1000) assert(!zeros[i]);
  free(zeros);
}

static void check_library(int argc, char **argv) {
  assert(optind == 1 && strcmp(argv[1], "word") == 0 && strcmp(argv[2], "-x") == 0 && argc == 4);
  assert(rand() == first_random);
  assert(!getenv("CHANGED") && getenv("TMPDIR"));
  assert(strcmp(setlocale(LC_ALL, NULL), "C") == 0);
  assert(!ferror(stdout) && !feof(stdin) && fegetround() == FE_TONEAREST);
}

static void check_kernel(void) {
  char here[4096];
  struct sigaction action;
  struct itimerval timer;
  struct rlimit limit;
  sigset_t mask;
  assert(getcwd(here, sizeof here) && strcmp(here, folder) == 0 && access("left", F_OK) != 0);
  assert(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
  assert(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_handler != SIG_IGN);
  assert(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGALRM));
  for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++) assert(getitimer(which, &timer) == 0 && !timerisset(&timer.it_value));
  assert(getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur == first_limit.rlim_cur);
  assert(umask(first_umask) == first_umask);
  assert(fcntl(0, F_GETFD) == 0 && fcntl(1, F_GETFD) == 0 && fcntl(2, F_GETFD) == 0);
  assert(fcntl(first_fd + 1, F_GETFD) < 0 && fcntl(100, F_GETFD) < 0 && fcntl(250, F_GETFD) < 0 && waitpid(-1, NULL, WNOHANG) < 0);
}

static void count_handler(void) { assert(++handlers_run == 1); }
static void on_signal(int number) { (void)number; }
static void exit_at_signal(int number) { exit(number); }
static void jump_at_signal(int number) { siglongjmp(back, number); }
static void *in_thread(void *unused) { return initialized++, unused; }

static void wait_for_alarm(void (*handler)(int)) {
  signal(SIGALRM, handler);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
  for (;;) pause();
}

/* `errx` exits from code that has no instrumentation, and so leaves ASan's marks on the stack. */
static void leave_from_depth(int depth) {
  volatile char frame[70000];
  frame[depth] = 1;
  if (depth) leave_from_depth(depth - 1);
  ((void (*volatile)(int, const char *, ...))errx)(3, "%d", frame[0]);
}

static void use_stack(void) {
  char frame[300000];
  memset(frame, 1, sizeof frame);
  kept = frame;
  kept = NULL;
}

int main(int argc, char **argv) {
  first_fd = open(argv[argc - 1], O_WRONLY | O_APPEND);
  dprintf(first_fd, "%d\n", getpid());
  check_memory();
  check_library(argc, argv);
  check_kernel();
  use_stack();
  pthread_t thread;
  sigset_t mask;
  sigfillset(&mask);
  switch (getchar()) {
    case 'g': initialized++, large[0] = large[9 << 20] = 1; break;
    case 'R': assert(read(open("/dev/urandom", O_RDONLY), large + (9 << 20) - 8, 64) == 64); break;
    case 't': thread_zero++, thread_five++, pthread_setspecific(key, &key); break;
    case 'h': for (int i = 0; i < 30; i++) kept = memset(malloc(100000), 1, 100000), ((void **)large)[i] = kept; break;
    case 'H': kept = memset(malloc(1 << 20), 1, 1 << 20); break;
    case 'w': of_startup[0] = '!'; break;
    case 'f': free(of_startup); break;
    case 'F': of_startup = realloc(of_startup, 5000); break;
    case 'L': library_count(); break;
    case 'm': assert(mmap(mapped_page, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == mapped_page), munmap(mapped_page + 4096, 4096); break;
    case 'o': while (getopt(argc, argv, "x") != -1) continue; break;
    case 'a': strtok(argv[1], "r"); break;
    case 'r': srand(99); break;
    case 'e': setenv("CHANGED", "1", 1), unsetenv("TMPDIR"); break;
    case 'l': assert(setlocale(LC_ALL, "C.UTF-8")); break;
    case 'n': fesetround(FE_UPWARD); break;
    case 'i': while (getchar() != EOF) continue; break;
    case 'c': fclose(stdin), fclose(stdout), fclose(stderr); break;
    case 'C': closefrom(0); break;
    case 'p': assert(freopen("/dev/zero", "r", stdin) && freopen("left", "w", stdout)), puts("text"); break;
    case 'd': dup(0), dup2(0, 100), dup2(0, 250), fcntl(1, F_SETFD, FD_CLOEXEC); break;
    case 'D': assert(mkdir("left", 0700) == 0 && chdir("left") == 0); break;
    case 'u': umask(0123); break;
    case 's': signal(SIGUSR1, on_signal), signal(SIGSEGV, SIG_IGN); break;
    case 'b': sigprocmask(SIG_BLOCK, &mask, NULL); break;
    case 'A': alarm(100), setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = 100}, NULL); break;
    case 'S': wait_for_alarm(exit_at_signal); break;
    case 'j': if (!sigsetjmp(back, 0)) wait_for_alarm(jump_at_signal); break;
    case 'x': atexit(count_handler), exit(4);
    case '_': initialized++, _exit(5);
    case 'v': leave_from_depth(3); break;
    /* These cannot be undone. */
    case '1': pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL); break;
    case '2': if (fork() == 0) _exit(0); break;
    case '3': execl("/bin/true", "true", NULL); break;
    case '4': setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, first_limit.rlim_max}); break;
    case '5': assert(dlopen("libresolv.so.2", RTLD_NOW)); break;
    case '6': signal(SIGUSR1, on_signal), raise(SIGUSR1); break;
    case '7': errno = 0, assert(nice(1) >= 0 || errno); break;
  }
  return 0;
}
