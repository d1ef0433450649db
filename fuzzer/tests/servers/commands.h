/* What the test servers share: their commands, with bugs behind a login, and a way to listen. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define BUG __attribute__((noinline)) static void
/* A server that is told something unbelievable aborts here. */
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "not so: %s\n", #condition), abort()))

struct session {
  int fd, is_logged_in;
};

static volatile int sink;
static char *volatile kept;

BUG set_name(const char *name) {
#ifdef ABORTS
  abort();
#endif
  char *volatile copy = malloc(8);
  strcpy(copy, name);
  free(copy);
}

BUG crash(void) { *(volatile int *)(long)sink = 1; }

BUG spin(void) {
  while (!sink) continue;
}

BUG sleep_on(void) {
  while (!sink) sleep(1);
}

BUG lock_twice(void) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  pthread_mutex_lock(&mutex);
  sink++;
}

BUG lose(void) {
  kept = malloc(24);
  kept = NULL;
}

static void send_all(int fd, const char *bytes, size_t size) {
  while (size) {
    ssize_t sent = write(fd, bytes, size);
    if (sent < 0 && errno != EAGAIN) return;
    if (sent < 0) poll(&(struct pollfd){fd, POLLOUT}, 1, -1);
    else bytes += sent, size -= sent;
  }
}

/* Takes all of `text` as one command, and returns the reply. */
static const char *obey(struct session *session, const char *text) {
  static char large[1 << 20];
  if (!strncmp(text, "LOGIN", 5)) return session->is_logged_in = 1, "welcome\n";
  if (!strncmp(text, "HELP", 4)) return "\033[2Jno help\n";
  if (!session->is_logged_in) return "log in first\n";
  if (!strncmp(text, "NAME ", 5)) set_name(text + 5);
#ifndef ONE_BUG
  else if (!strncmp(text, "CRASH", 5)) crash();
  else if (!strncmp(text, "SPIN", 4)) spin();
  else if (!strncmp(text, "LOCK", 4)) lock_twice();
  else if (!strncmp(text, "LOSE", 4)) lose();
  else if (!strncmp(text, "KEEP", 4)) kept = realloc(kept, 40);
  else if (!strncmp(text, "SLEEP", 5)) sleep_on();
  else if (!strncmp(text, "NAP", 3)) usleep(30000);
  else if (!strncmp(text, "LARGE", 5)) send_all(session->fd, large, sizeof large);
#endif
  else return "what?\n";
  return "done\n";
}

/* Returns 0 at the end of the connection, and below 0 if there is nothing to read. */
static int take_command(struct session *session) {
  char text[256];
  ssize_t size = recv(session->fd, text, sizeof text - 1 - sink, 0);
  if (size <= 0) return size < 0 && errno == EAGAIN ? -1 : 0;
  text[size] = 0;
  const char *reply = obey(session, text);
  send_all(session->fd, reply, strlen(reply));
  return 1;
}

static void serve(int fd) {
  struct session session = {fd};
  send_all(fd, "hello\n", 6);
  while (take_command(&session)) continue;
  close(fd);
}

/* The port is on loopback, and is taken from the variable PORT. */
static int open_socket(int family, int type) {
  const int fd = socket(family, type, 0), on = 1, port = htons(atoi(getenv("PORT") ? getenv("PORT") : "2121"));
  const struct sockaddr_in v4 = {AF_INET, port, {htonl(INADDR_LOOPBACK)}};
  const struct sockaddr_in6 v6 = {AF_INET6, port, 0, IN6ADDR_LOOPBACK_INIT};
  CHECK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
  if (family == AF_INET ? bind(fd, (void *)&v4, sizeof v4) : bind(fd, (void *)&v6, sizeof v6)) perror("bind"), exit(1);
  CHECK(type == SOCK_DGRAM || listen(fd, 8) == 0);
  return fd;
}
