/* The table of stand-ins, and the addresses that the program is told.

   A stand-in's real address holds its place in the table. The kernel therefore knows which one a descriptor is,
   however that was duplicated, inherited or accepted. */
#include "socket.h"

enum { SLOTS = 1024, FIRST_FREE_PORT = 49152, CLIENT_PORT = 40000, NAMING_TRIES = 8 };

static const char mark[8] = "\0cgfuzz-";
static const struct sockaddr_un client_path = {AF_UNIX, "/run/cgfuzz-client"};

static struct cgfuzz_stand_in stand_ins[SLOTS];
/* Nothing tells when a socket is gone, so the slots are used in a circle. Those of start-up are left out of it. */
static unsigned made, kept;

static void put_hex(char *digits, size_t count, uint64_t number) {
  for (; count--; number >>= 4) digits[count] = "0123456789abcdef"[number & 15];
}

/* `socket` is NULL for one of the client's. */
int cgfuzz_bind_to_new_name(int fd, const struct cgfuzz_stand_in *socket, struct cgfuzz_name *name) {
  name->family = AF_UNIX;
  cgfuzz_copy(name->mark, mark, sizeof mark);
  put_hex(name->slot, sizeof name->slot, socket ? (uint64_t)(socket - stand_ins) : SLOTS);
  for (int tries = 0; tries < NAMING_TRIES; tries++) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    put_hex(name->unique, sizeof name->unique, (uint64_t)cgfuzz_own_pid() << 32 | (uint32_t)(now.tv_nsec + tries));
    if (syscall(SYS_bind, fd, name, sizeof *name) == 0) return 0;
    if (errno != EADDRINUSE) break;
  }
  return -1;
}

/* Makes a datagram socket send to `name`. No other socket can then send to it. */
void cgfuzz_aim(int fd, const volatile struct cgfuzz_name *name) { syscall(SYS_connect, fd, name, sizeof *name); }

struct cgfuzz_stand_in *cgfuzz_make_stand_in(int fd, int family, int type) {
  struct cgfuzz_stand_in *socket = &stand_ins[kept + (__atomic_fetch_add(&made, 1, __ATOMIC_RELAXED) - kept) % (SLOTS - kept)];
  struct cgfuzz_name name;
  *socket = (struct cgfuzz_stand_in){.family = family, .type = type, .address_size = cgfuzz_address_size(family)};
  socket->address.any.sa_family = (sa_family_t)family;
  if (cgfuzz_bind_to_new_name(fd, socket, &name) != 0) return NULL;
  if (type == SOCK_DGRAM) cgfuzz_aim(fd, cgfuzz_meeting->client.family ? &cgfuzz_meeting->client : &name);
  return socket;
}

void cgfuzz_keep_stand_ins(void) { kept = made < SLOTS / 2 ? made : SLOTS / 2; }

struct cgfuzz_stand_in *cgfuzz_stand_in_of(int fd) {
  if (!cgfuzz_has_stand_ins()) return NULL;
  struct cgfuzz_name name = {0};
  socklen_t size = sizeof name;
  const int saved_errno = errno;
  const bool is_named = syscall(SYS_getsockname, fd, &name, &size) == 0 && size == sizeof name && name.family == AF_UNIX;
  errno = saved_errno;
  if (!is_named || name.mark[0] || !cgfuzz_after_prefix(name.mark + 1, "cgfuzz-")) return NULL;
  name.unique[0] = 0;
  const uint64_t slot = cgfuzz_take_number(&(const char *){name.slot}, 16);
  return slot < SLOTS && stand_ins[slot].family ? &stand_ins[slot] : NULL;
}

struct cgfuzz_stand_in *cgfuzz_network_stand_in_of(int fd) {
  struct cgfuzz_stand_in *socket = cgfuzz_stand_in_of(fd);
  return socket && socket->family != AF_UNIX ? socket : NULL;
}

/* Whether the program believes that it has made a socket file of this name. */
bool cgfuzz_is_bound_path(const char *path) {
  for (const struct cgfuzz_stand_in *socket = stand_ins; socket < stand_ins + SLOTS && socket->family; socket++)
    if (socket->family == AF_UNIX && *path && cgfuzz_is_same_text(socket->address.local.sun_path, path)) return true;
  return false;
}

/* ---- Addresses. The port is at the same place in both families. ---- */

socklen_t cgfuzz_address_size(int family) {
  if (family == AF_UNIX) return offsetof(struct sockaddr_un, sun_path) + sizeof "/run/cgfuzz-client";
  return family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

void cgfuzz_give_any_port(struct cgfuzz_stand_in *socket) {
  if (socket->family == AF_UNIX || socket->address.v4.sin_port) return;
  socket->asked_for_any_port = true;
  socket->address.v4.sin_port = htons((uint16_t)(FIRST_FREE_PORT + (socket - stand_ins)));
}

/* The address that the client has sent to: the bound one, or loopback if that is a wildcard. */
union cgfuzz_address cgfuzz_local_address(const struct cgfuzz_stand_in *socket) {
  union cgfuzz_address address = socket->address;
  if (socket->family == AF_INET && !address.v4.sin_addr.s_addr) address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  if (socket->family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr)) address.v6.sin6_addr.s6_addr[15] = 1;
  return address;
}

union cgfuzz_address cgfuzz_client_address(const struct cgfuzz_stand_in *socket) {
  if (socket->family == AF_UNIX) return (union cgfuzz_address){.local = client_path};
  union cgfuzz_address address = cgfuzz_local_address(socket);
  address.v4.sin_port = htons(CLIENT_PORT);
  return address;
}

/* Only the port counts, since a server may answer from a socket that is bound to another address. */
bool cgfuzz_is_client_address(const struct cgfuzz_stand_in *socket, const struct sockaddr *address, socklen_t size) {
  const union cgfuzz_address *given = (const union cgfuzz_address *)address;
  if (socket->family != AF_UNIX) return size >= sizeof given->v4 && given->v4.sin_port == htons(CLIENT_PORT);
  return size >= cgfuzz_address_size(AF_UNIX) - 1 && cgfuzz_after_prefix(given->local.sun_path, client_path.sun_path);
}

void cgfuzz_tell_address(union cgfuzz_address address, socklen_t size, struct sockaddr *to, socklen_t *room) {
  if (!to || !room) return;
  cgfuzz_copy(to, &address, *room < size ? *room : size);
  *room = size;
}
