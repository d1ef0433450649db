/* The options of TCP, UDP and IP, which a stand-in remembers, and answers as a socket on loopback would. */
#include "socket.h"

#include <net/if.h>
#include <netinet/tcp.h>

enum { LOOPBACK_INDEX = 1, LOOPBACK_MTU = 65535, SEGMENT_SIZE = 65483, HOPS = 64, ORIGINAL_DESTINATION = 80 };

static struct cgfuzz_option *find_option(const struct cgfuzz_stand_in *socket, int level, int name) {
  for (const struct cgfuzz_option *option = socket->options; option < socket->options + CGFUZZ_KEPT_OPTIONS; option++)
    if (option->level == level && option->name == name) return (struct cgfuzz_option *)option;
  return NULL;
}

static bool is_on(const struct cgfuzz_stand_in *socket, int level, int name) {
  const struct cgfuzz_option *option = find_option(socket, level, name);
  return option && option->value;
}

int cgfuzz_own_setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
  struct cgfuzz_stand_in *socket = cgfuzz_network_stand_in_of(fd);
  if (!socket) return cgfuzz_next.setsockopt(fd, level, name, value, size);
  /* A filter would expect a packet's headers, and drop the client's messages. */
  if (level == SOL_SOCKET && name != SO_ATTACH_FILTER && name != SO_ATTACH_BPF && syscall(SYS_setsockopt, fd, level, name, value, size) == 0)
    return 0;
  struct cgfuzz_option *option = find_option(socket, level, name) ?: find_option(socket, 0, 0);
  if (!option || !value || size > sizeof(int)) return 0;
  *option = (struct cgfuzz_option){level, name, 0};
  cgfuzz_copy(&option->value, value, size);
  return 0;
}
CGFUZZ_EXPORT_AS(setsockopt);

static int usual_value(const struct cgfuzz_stand_in *socket, int level, int name) {
  if (level == SOL_SOCKET) return name == SO_DOMAIN ? socket->family : socket->type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP;
  if (level == IPPROTO_TCP) return name == TCP_MAXSEG ? SEGMENT_SIZE : name == TCP_INFO ? TCP_ESTABLISHED : 0;
  if (level == IPPROTO_IP) return name == IP_TTL ? HOPS : name == IP_MTU ? LOOPBACK_MTU : 0;
  return level != IPPROTO_IPV6 ? 0 : name == IPV6_UNICAST_HOPS ? HOPS : name == IPV6_MTU ? LOOPBACK_MTU : 0;
}

int cgfuzz_own_getsockopt(int fd, int level, int name, void *value, socklen_t *room) {
  const struct cgfuzz_stand_in *socket = cgfuzz_network_stand_in_of(fd);
  if (!socket || !value || !room) return cgfuzz_next.getsockopt(fd, level, name, value, room);
  const struct cgfuzz_option *option = find_option(socket, level, name);
  if (level == SOL_SOCKET && !option && name != SO_DOMAIN && name != SO_PROTOCOL) return cgfuzz_next.getsockopt(fd, level, name, value, room);
  if (level != SOL_SOCKET && name == ORIGINAL_DESTINATION) return cgfuzz_refuse(ENOENT);
  const int number = option ? option->value : usual_value(socket, level, name);
  if (level == IPPROTO_IP && name == IP_OPTIONS) *room = 0;
  else if (*room > sizeof number && !(level == IPPROTO_TCP && name == TCP_INFO)) *room = sizeof number;
  for (socklen_t i = 0; i < *room; i++) ((volatile char *)value)[i] = i < sizeof number ? ((const char *)&number)[i] : 0;
  return 0;
}
CGFUZZ_EXPORT_AS(getsockopt);

/* A Unix socket answers the other requests about interfaces itself. */
int cgfuzz_own_ioctl(int fd, unsigned long request, void *argument) {
  const bool asks_address = request == SIOCGIFADDR || request == SIOCGIFNETMASK || request == SIOCGIFBRDADDR;
  if (cgfuzz_passes() || !asks_address || !argument || !cgfuzz_network_stand_in_of(fd)) return cgfuzz_next.ioctl(fd, request, argument);
  const in_addr_t address = request == SIOCGIFADDR ? INADDR_LOOPBACK : request == SIOCGIFNETMASK ? IN_CLASSA_NET : INADDR_ANY;
  *(struct sockaddr_in *)&((struct ifreq *)argument)->ifr_addr = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(address)}};
  return 0;
}
CGFUZZ_EXPORT_AS(ioctl);

/* ---- What `recvmsg` tells of a datagram ---- */

static void add_detail(struct msghdr *message, size_t room, int level, int type, const void *value, size_t size) {
  const size_t start = CMSG_ALIGN(message->msg_controllen);
  if (!message->msg_control || start + CMSG_LEN(size) > room) {
    message->msg_flags |= MSG_CTRUNC;
    return;
  }
  struct cmsghdr *header = (struct cmsghdr *)((char *)message->msg_control + start);
  *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
  cgfuzz_copy(CMSG_DATA(header), value, size);
  message->msg_controllen = start + CMSG_SPACE(size) < room ? start + CMSG_SPACE(size) : room;
}

/* `room` is the size that the program gave for its control buffer. */
void cgfuzz_add_packet_details(const struct cgfuzz_stand_in *socket, struct msghdr *message, size_t room) {
  const union cgfuzz_address local = cgfuzz_local_address(socket);
  const int hops = HOPS, traffic_class = 0;
#define ADD(level, option, type, value, size) \
  if (is_on(socket, level, option)) add_detail(message, room, level, type, value, size)
  if (socket->family == AF_INET) {
    const struct in_pktinfo info = {LOOPBACK_INDEX, local.v4.sin_addr, local.v4.sin_addr};
    ADD(IPPROTO_IP, IP_PKTINFO, IP_PKTINFO, &info, sizeof info);
    ADD(IPPROTO_IP, IP_RECVTTL, IP_TTL, &hops, sizeof hops);
    ADD(IPPROTO_IP, IP_RECVTOS, IP_TOS, &traffic_class, 1);
    ADD(IPPROTO_IP, IP_RECVORIGDSTADDR, IP_ORIGDSTADDR, &local.v4, sizeof local.v4);
  } else if (socket->family == AF_INET6) {
    const struct in6_pktinfo info = {local.v6.sin6_addr, LOOPBACK_INDEX};
    ADD(IPPROTO_IPV6, IPV6_RECVPKTINFO, IPV6_PKTINFO, &info, sizeof info);
    ADD(IPPROTO_IPV6, IPV6_2292PKTINFO, IPV6_2292PKTINFO, &info, sizeof info);
    ADD(IPPROTO_IPV6, IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, &hops, sizeof hops);
    ADD(IPPROTO_IPV6, IPV6_RECVTCLASS, IPV6_TCLASS, &traffic_class, sizeof traffic_class);
    ADD(IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, IPV6_ORIGDSTADDR, &local.v6, sizeof local.v6);
  }
}
