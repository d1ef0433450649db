/* The functions that make, name and send on sockets. Without a stand-in, each is a jump to the C library's, which
   leaves no frame in a stack. */
#include "socket.h"

int cgfuzz_own_socket(int family, int type, int protocol) {
  cgfuzz_decide_on_sockets(); /* a library's constructor may come before ours */
  if (!cgfuzz_has_stand_ins() || (family != AF_INET && family != AF_INET6)) return cgfuzz_next.socket(family, type, protocol);
  const int flags = type & (SOCK_NONBLOCK | SOCK_CLOEXEC), kind = type & ~flags;
  const int fd = cgfuzz_next.socket(AF_UNIX, (kind == SOCK_RAW ? SOCK_DGRAM : kind) | flags, 0);
  if (fd < 0) return -1;
  if (!cgfuzz_make_stand_in(fd, family, kind)) cgfuzz_fail("cannot make a stand-in for a socket");
  if (kind == SOCK_RAW) cgfuzz_aim(fd, &cgfuzz_meeting->sink);
  return fd;
}
CGFUZZ_EXPORT_AS(socket);

static int cgfuzz_bind_unix(int fd, const struct sockaddr *address, socklen_t size) {
  int type = 0;
  if (size > sizeof(struct sockaddr_un)) return cgfuzz_refuse(EINVAL);
  if (syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0) return -1;
  struct cgfuzz_stand_in *socket = cgfuzz_make_stand_in(fd, AF_UNIX, type);
  if (!socket) return -1;
  cgfuzz_copy(&socket->address, address, size);
  socket->address_size = size;
  socket->is_bound = true;
  cgfuzz_note_listener(socket);
  return 0;
}

int cgfuzz_own_bind(int fd, const struct sockaddr *address, socklen_t size) {
  if (cgfuzz_passes() || !address || size <= sizeof(sa_family_t)) return cgfuzz_next.bind(fd, address, size);
  if (cgfuzz_phase == CGFUZZ_WATCHING) cgfuzz_watch_bind(address);
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket && cgfuzz_has_stand_ins() && address->sa_family == AF_UNIX) return cgfuzz_bind_unix(fd, address, size);
  if (!socket) return cgfuzz_next.bind(fd, address, size);
  if (socket->is_bound || size < socket->address_size) return cgfuzz_refuse(EINVAL);
  /* Linux lets an IPv4 program leave the family out. */
  if (address->sa_family != socket->family && address->sa_family != AF_UNSPEC) return cgfuzz_refuse(EAFNOSUPPORT);
  cgfuzz_copy(&socket->address, address, socket->address_size);
  socket->address.any.sa_family = (sa_family_t)socket->family;
  socket->is_bound = true;
  cgfuzz_give_any_port(socket);
  cgfuzz_note_listener(socket);
  return 0;
}
CGFUZZ_EXPORT_AS(bind);

int cgfuzz_own_listen(int fd, int backlog) {
  if (cgfuzz_phase == CGFUZZ_WATCHING) cgfuzz_watch_listen();
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket) return cgfuzz_next.listen(fd, backlog);
  if (cgfuzz_next.listen(fd, backlog) != 0) return -1;
  socket->is_listening = true;
  cgfuzz_give_any_port(socket);
  cgfuzz_note_listener(socket);
  return 0;
}
CGFUZZ_EXPORT_AS(listen);

/* No server answers anywhere. A datagram socket has a peer all the same, and what it sends there is dropped. */
int cgfuzz_own_connect(int fd, const struct sockaddr *address, socklen_t size) {
  if (cgfuzz_phase == CGFUZZ_WATCHING && address && address->sa_family != AF_UNIX) cgfuzz_watch_outgoing();
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket || !address) return cgfuzz_next.connect(fd, address, size);
  const bool is_client = cgfuzz_is_client_address(socket, address, size);
  if (socket->family == AF_UNIX && !is_client) return cgfuzz_next.connect(fd, address, size);
  if (socket->type != SOCK_DGRAM && socket->type != SOCK_RAW) return cgfuzz_refuse(ECONNREFUSED);
  socket->is_connected = address->sa_family != AF_UNSPEC;
  cgfuzz_copy(&socket->peer, address, size < sizeof socket->peer ? size : sizeof socket->peer);
  cgfuzz_give_any_port(socket);
  cgfuzz_aim(fd, is_client || !socket->is_connected ? &cgfuzz_meeting->client : &cgfuzz_meeting->sink);
  return 0;
}
CGFUZZ_EXPORT_AS(connect);

static bool is_accepted(int fd, const struct cgfuzz_stand_in *socket) {
  int listens = 1;
  return socket->is_listening && syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0 && !listens;
}

int cgfuzz_own_getsockname(int fd, struct sockaddr *address, socklen_t *room) {
  const struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket || !address || !room) return cgfuzz_next.getsockname(fd, address, room);
  const bool has_peer = socket->is_connected || is_accepted(fd, socket);
  cgfuzz_tell_address(has_peer ? cgfuzz_local_address(socket) : socket->address, socket->address_size, address, room);
  return 0;
}
CGFUZZ_EXPORT_AS(getsockname);

int cgfuzz_own_getpeername(int fd, struct sockaddr *address, socklen_t *room) {
  const struct cgfuzz_stand_in *socket = cgfuzz_network_stand_in_of(fd);
  if (!socket || !address || !room) return cgfuzz_next.getpeername(fd, address, room);
  if (!socket->is_connected && !is_accepted(fd, socket)) return cgfuzz_refuse(ENOTCONN);
  cgfuzz_tell_address(socket->is_connected ? socket->peer : cgfuzz_client_address(socket), socket->address_size, address, room);
  return 0;
}
CGFUZZ_EXPORT_AS(getpeername);

/* ---- Sending ---- */

/* Replaces the address that the program sends to. A stream ignores it, as TCP does. */
static void cgfuzz_route(struct cgfuzz_stand_in *socket, void **address, socklen_t *size) {
  if (!*address) return;
  const bool is_client = socket->type != SOCK_RAW && cgfuzz_is_client_address(socket, *address, *size);
  if (socket->family == AF_UNIX && !is_client) return;
  const bool is_datagram = socket->type == SOCK_DGRAM || socket->type == SOCK_RAW;
  socket->has_sent = true;
  cgfuzz_give_any_port(socket);
  *address = !is_datagram ? NULL : is_client ? (void *)&cgfuzz_meeting->client : (void *)&cgfuzz_meeting->sink;
  *size = is_datagram ? sizeof(struct cgfuzz_name) : 0;
}

__attribute__((noinline)) static ssize_t cgfuzz_send_routed(struct cgfuzz_stand_in *socket, int fd, const void *data, size_t size,
                                                            int flags, void *to, socklen_t to_size) {
  cgfuzz_route(socket, &to, &to_size);
  return cgfuzz_next.sendto(fd, data, size, flags, to, to_size);
}

ssize_t cgfuzz_own_sendto(int fd, const void *data, size_t size, int flags, const struct sockaddr *to, socklen_t to_size) {
  if (cgfuzz_passes() || !to) return cgfuzz_next.sendto(fd, data, size, flags, to, to_size);
  if (cgfuzz_phase == CGFUZZ_WATCHING && to->sa_family != AF_NETLINK) cgfuzz_watch_outgoing();
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  if (!socket) return cgfuzz_next.sendto(fd, data, size, flags, to, to_size);
  return cgfuzz_send_routed(socket, fd, data, size, flags, (void *)to, to_size);
}
CGFUZZ_EXPORT_AS(sendto);

__attribute__((noinline)) static ssize_t cgfuzz_send_message(struct cgfuzz_stand_in *socket, int fd, const struct msghdr *given, int flags) {
  struct msghdr message = *given;
  cgfuzz_route(socket, &message.msg_name, &message.msg_namelen);
  if (socket->family != AF_UNIX) message.msg_controllen = 0; /* a source address or a class of traffic */
  return cgfuzz_next.sendmsg(fd, &message, flags);
}

ssize_t cgfuzz_own_sendmsg(int fd, const struct msghdr *message, int flags) {
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  return socket && message ? cgfuzz_send_message(socket, fd, message, flags) : cgfuzz_next.sendmsg(fd, message, flags);
}
CGFUZZ_EXPORT_AS(sendmsg);

/* confine.c has turned the system call off. */
int cgfuzz_own_sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags) {
  if (!cgfuzz_has_stand_ins()) return cgfuzz_next.sendmmsg(fd, messages, count, flags);
  for (unsigned i = 0; i < count; i++) {
    const ssize_t sent = cgfuzz_own_sendmsg(fd, &messages[i].msg_hdr, flags);
    if (sent < 0) return i ? (int)i : -1;
    messages[i].msg_len = (unsigned)sent;
  }
  return (int)count;
}
CGFUZZ_EXPORT_AS(sendmmsg);
