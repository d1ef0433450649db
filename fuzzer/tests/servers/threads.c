/* A server whose main thread takes every signal, and which leaves work to a thread that outlives the connection. */
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static int listener;
static int *volatile nothing;

static void *work(void *unused) {
  usleep(2000);
  *nothing = 1;
  return unused;
}

static void *serve(void *unused) {
  for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
    pthread_t worker;
    for (char command; read(client, &command, 1) == 1 && write(client, "ok", 2) == 2;)
      if (command == 'W') pthread_create(&worker, NULL, work, NULL);
  }
  return unused;
}

int main(void) {
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
  sigset_t all;
  pthread_t server;
  int number;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 1) != 0) return 1;
  pthread_create(&server, NULL, serve, NULL);
  sigwait(&all, &number);
  return *nothing; /* the test sends no signal, so any is cgfuzz's fault */
}
