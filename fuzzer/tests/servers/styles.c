/* One server in each of the usual styles. Its argument names the style. */
#include "commands.h"

#include <sys/ioctl.h>

static int listener;

static void blocking(void) {
  for (;;) serve(accept(listener, NULL, NULL));
}

static void once(void) { serve(accept(listener, NULL, NULL)); }

static void with_stdio(void) {
  for (char line[256];;) {
    const int fd = accept(listener, NULL, NULL);
    FILE *in = fdopen(dup(fd), "r"), *out = fdopen(fd, "w");
    struct session session = {fd};
    while (fgets(line, sizeof line, in)) fputs(obey(&session, line), out), fflush(out);
    fclose(in), fclose(out);
  }
}

static void with_select(void) {
  struct session session = {-1};
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  sigprocmask(SIG_BLOCK, &all, NULL);
  for (fd_set in;;) {
    FD_ZERO(&in);
    FD_SET(session.fd < 0 ? listener : session.fd, &in);
    if (select(64, &in, NULL, NULL, &(struct timeval){0, 20000}) <= 0) continue;
    if (session.fd < 0) session = (struct session){accept(listener, NULL, NULL)};
    else if (!take_command(&session)) close(session.fd), session.fd = -1;
  }
}

/* It never closes the connection. */
static void with_poll(void) {
  struct pollfd fds[] = {{dup(listener), POLLIN}, {-1, POLLIN}};
  struct session session;
  close(listener);
  while (poll(fds, 2 - sink, -1) > 0) {
    if (fds[0].revents) session = (struct session){fds[1].fd = accept(fds[0].fd, NULL, NULL)};
    else if (!take_command(&session)) fds[1].fd = -1;
  }
}

/* Only the epoll set points to a session, which stays after the client's end. No input may meet another's wake-up. */
static void with_epoll(void) {
  const int epoll = epoll_create1(0), wake = eventfd(0, EFD_NONBLOCK);
  int own_pipe[2];
  uint64_t count;
  CHECK(pipe2(own_pipe, O_NONBLOCK) == 0);
  epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN});
  for (struct epoll_event event; epoll_wait(epoll, &event, 1, -1) == 1;) {
    if (event.data.ptr) {
      while (take_command(event.data.ptr) > 0) continue;
      continue;
    }
    CHECK(read(wake, &count, 8) < 0 && read(own_pipe[0], &count, 1) < 0);
    CHECK(eventfd_write(wake, 1) == 0 && write(own_pipe[1], "", 1) == 1);
    struct session *session = calloc(1, sizeof *session);
    session->fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, session->fd, &(struct epoll_event){EPOLLIN | EPOLLET, {session}}) == 0);
    epoll_ctl(epoll, EPOLL_CTL_DEL, listener, NULL);
    shutdown(listener, SHUT_RDWR);
  }
}

static void on_a_timer(void) {
  struct session session = {-1};
  fcntl(listener, F_SETFL, O_NONBLOCK);
  for (;; usleep(1000))
    if (session.fd < 0) session = (struct session){accept4(listener, NULL, NULL, SOCK_NONBLOCK)};
    else if (!take_command(&session)) close(session.fd), session.fd = -1;
}

static void *serve_in_thread(void *fd) { return serve((int)(long)fd), NULL; }

static void with_threads(void) {
  for (pthread_t thread;; pthread_detach(thread)) pthread_create(&thread, NULL, serve_in_thread, (void *)(long)accept(listener, NULL, NULL));
}

static void with_forks(void) {
  signal(SIGCHLD, SIG_IGN);
  for (int fd;; close(fd))
    if (fd = accept(listener, NULL, NULL), !fork()) setsid(), serve(fd), _exit(0);
}

static pthread_mutex_t queue_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static int queued = -1;

static void *work(void *unused) {
  for (int fd;; serve(fd)) {
    pthread_mutex_lock(&queue_mutex);
    while (queued < 0) pthread_cond_wait(&queue_filled, &queue_mutex);
    fd = queued, queued = -1;
    pthread_mutex_unlock(&queue_mutex);
  }
}

static void *tick(void *unused) {
  for (;;) sleep(1);
}

#ifdef EARLY_THREAD
__attribute__((constructor)) static void start_early(void) { pthread_create(&(pthread_t){0}, NULL, tick, NULL); }
#endif

static void with_pool(void) {
  pthread_t thread;
  for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, i ? work : tick, NULL);
  for (;; pthread_cond_signal(&queue_filled)) {
    const int fd = accept(listener, NULL, NULL);
    pthread_mutex_lock(&queue_mutex), queued = fd, pthread_mutex_unlock(&queue_mutex);
  }
}

static void with_workers(void) {
  for (int i = 0; i < 3; i++)
    if (!fork()) blocking();
  while (wait(NULL) > 0) continue;
}

static void become_daemon(void) {
  if (fork()) exit(0);
  const char *path = getenv("PID_FILE") ? getenv("PID_FILE") : "server.pid";
  CHECK(!fopen(path, "r"));
  unlink(path);
  const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  CHECK(lockf(fd, F_TLOCK, 0) == 0 && dprintf(fd, "%d\n", getpid()) > 0 && setsid() > 0 && daemon(0, 0) == 0);
  closefrom(3);
  listener = open_socket(AF_INET, SOCK_STREAM);
  CHECK(getuid() || (setgid(65534) == 0 && setuid(65534) == 0));
}

static void as_daemon(void) { become_daemon(), blocking(); }
static void as_daemon_with_pool(void) { become_daemon(), with_pool(); }

static void over_ipv6(void) {
  struct sockaddr_in6 peer, own;
  socklen_t size = sizeof peer;
  int on = 1, value = 0;
  listener = open_socket(AF_INET6, SOCK_STREAM);
  const int fd = accept(listener, (void *)&peer, &size);
  CHECK(size == sizeof peer && peer.sin6_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&peer.sin6_addr));
  CHECK(getpeername(dup(fd), (void *)&own, &size) == 0 && own.sin6_port == peer.sin6_port);
  CHECK(getsockname(fd, (void *)&own, &size) == 0 && own.sin6_port == htons(2121));
  CHECK(getpeername(listener, (void *)&own, &size) < 0 && errno == ENOTCONN);
  CHECK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 && ioctl(fd, FIONREAD, &value) == 0);
  CHECK(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &value, &size) == 0 && value == 1 && size == sizeof value);
  CHECK(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &value, &size) == 0 && value == AF_INET6);
  serve(fd);
}

static void over_unix(void) {
  struct sockaddr_un address = {AF_UNIX};
  strcpy(address.sun_path, getenv("SOCKET_PATH") ? getenv("SOCKET_PATH") : "server.sock");
  unlink(address.sun_path);
  listener = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(bind(listener, (void *)&address, sizeof address) == 0 && chmod(address.sun_path, 0600) == 0 && listen(listener, 1) == 0);
  blocking();
}

static void take_datagram(int fd) {
  static struct session session = {-1};
  struct sockaddr_in peer;
  char text[256], control[64] __attribute__((aligned(8)));
  struct msghdr message = {&peer, sizeof peer, &(struct iovec){text, sizeof text - 1}, 1, control, sizeof control};
  const ssize_t size = recvmsg(fd, &message, 0);
  struct cmsghdr *detail = CMSG_FIRSTHDR(&message);
  CHECK(size >= 0 && peer.sin_addr.s_addr == htonl(INADDR_LOOPBACK) && detail && detail->cmsg_type == IP_PKTINFO);
  CHECK(((struct in_pktinfo *)CMSG_DATA(detail))->ipi_addr.s_addr == htonl(INADDR_LOOPBACK));
  text[size] = 0;
  const char *reply = obey(&session, text);
  *message.msg_iov = (struct iovec){(void *)reply, strlen(reply)};
  CHECK(sendmsg(fd, &message, 0) > 0);
}

static int open_udp(void) {
  const int fd = open_socket(AF_INET, SOCK_DGRAM), on = 1;
  CHECK(setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on) == 0);
  return fd;
}

static void over_udp(void) {
  for (const int fd = open_udp();;) take_datagram(fd);
}

/* Each datagram starts a thread that sleeps for ever. */
static void with_late_timer(void) {
  for (const int fd = open_udp();; pthread_create(&(pthread_t){0}, NULL, tick, NULL)) take_datagram(fd);
}

/* It goes on from a new socket, as TFTP does. */
static void over_new_udp(void) {
  struct sockaddr_in6 peer;
  socklen_t size = sizeof peer;
  char text[256] = "";
  CHECK(recvfrom(open_socket(AF_INET6, SOCK_DGRAM), text, sizeof text - 1 - sink, 0, (void *)&peer, &size) >= 0);
  struct session session = {socket(AF_INET6, SOCK_DGRAM, 0)};
  CHECK(connect(session.fd, (void *)&peer, size) == 0 && send(session.fd, obey(&session, text), 2, 0) == 2);
  for (;;) take_command(&session);
}

/* Only UDP gets to the commands. */
static void over_both(void) {
  struct pollfd fds[] = {{listener, POLLIN}, {open_udp(), POLLIN}};
  while (poll(fds, 2, -1) > 0) fds[0].revents ? (void)close(accept(listener, NULL, NULL)) : take_datagram(fds[1].fd);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
    int opens_own;
  } styles[] = {{"blocking", blocking}, {"once", once}, {"stdio", with_stdio}, {"select", with_select}, {"poll", with_poll},
                {"epoll", with_epoll}, {"timer", on_a_timer}, {"threads", with_threads}, {"forks", with_forks},
                {"pool", with_pool}, {"workers", with_workers}, {"both", over_both}, {"daemon", as_daemon, 1},
                {"daemon-pool", as_daemon_with_pool, 1}, {"ipv6", over_ipv6, 1}, {"unix", over_unix, 1},
                {"udp", over_udp, 1}, {"late-timer", with_late_timer, 1}, {"new-udp", over_new_udp, 1}};
  lose(); /* start-up's own leak */
  for (size_t i = 0; argc > 1 && i < sizeof styles / sizeof *styles; i++) {
    if (strcmp(argv[1], styles[i].name)) continue;
    if (!styles[i].opens_own) listener = open_socket(AF_INET, SOCK_STREAM);
    styles[i].run();
    return 0;
  }
  fputs("usage: styles STYLE\n", stderr);
  return 3;
}
