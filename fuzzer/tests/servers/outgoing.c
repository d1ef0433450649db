/* A server that goes out to the loopback port OTHER for its client, in every way. It answers with what came of each. */
#include "commands.h"

#include <sys/syscall.h>

static struct sockaddr_in other;

static const char *dial(int fd) { return fd >= 0 && connect(fd, (void *)&other, sizeof other) == 0 && write(fd, "x", 1) == 1 ? "yes" : "no"; }

int main(int argc, char **argv) {
  other = (struct sockaddr_in){AF_INET, htons(atoi(getenv("OTHER"))), {htonl(INADDR_LOOPBACK)}};
  if (argc > 1) return *dial(socket(AF_INET, SOCK_STREAM, 0)) == 'n';
  for (const int listener = open_socket(AF_INET, SOCK_STREAM);;) {
    const int fd = accept(listener, NULL, NULL);
    int status;
    dprintf(fd, "tcp %s, ", dial(socket(AF_INET, SOCK_STREAM, 0)));
    dprintf(fd, "udp %s, ", dial(socket(AF_INET, SOCK_DGRAM, 0)));
    dprintf(fd, "sendto %zd, ", sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, (void *)&other, sizeof other));
    dprintf(fd, "raw %s, ", dial(syscall(SYS_socket, AF_INET, SOCK_DGRAM, 0)));
    if (!fork()) execl("/proc/self/exe", "child", "dial", NULL), _exit(2);
    wait(&status);
    dprintf(fd, "child %s", status ? "no" : "yes");
    close(fd);
  }
}
