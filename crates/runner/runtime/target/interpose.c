/* The functions of the C library that the runtime stands in front of, so that a program can close all of its
   descriptors, unload a library and set its own signal handlers and masks without harm to the runtime.

   They are weak, so a program that defines one of the names still links. A sanitizer that is linked statically
   has weak ones too, which come first. It calls the C library through pointers, and those are set to ours. */
#include "runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

#define STANDS_FOR(ours) CGFUZZ_EXPORT __attribute__((weak, alias(#ours)))

/* The definitions that the program would have got without ours. A static program has none. */
static struct {
  bool is_known;
  int (*close)(int);
  int (*dlclose)(void *);
  int (*sigaction)(int, const struct sigaction *, struct sigaction *);
  int (*pthread_sigmask)(int, const sigset_t *, sigset_t *);
} next;

CGFUZZ_EXPORT int __sigaction(int, const struct sigaction *, struct sigaction *);

/* A sanitizer may call one of them before any constructor has run. */
__attribute__((constructor(101))) static void find_next(void) {
  if (next.is_known) return;
  next.is_known = true;
  next.close = dlsym(RTLD_NEXT, "close");
  next.dlclose = dlsym(RTLD_NEXT, "dlclose");
  next.sigaction = dlsym(RTLD_NEXT, "sigaction");
  next.pthread_sigmask = dlsym(RTLD_NEXT, "pthread_sigmask");
  if (!next.close || !next.dlclose || !next.pthread_sigmask) dlerror(); /* the program must not see the error */
}

/* ---- Descriptors ---- */

enum { FIRST_OWN_FD = CGFUZZ_CHANNEL_FD, LAST_OWN_FD = CGFUZZ_SANITIZER_FD };

static int cgfuzz_close(int fd) {
  if (cgfuzz_guards_descriptors && fd >= FIRST_OWN_FD && fd <= LAST_OWN_FD && fd != CGFUZZ_MEMORY_FD) {
    errno = EBADF;
    return -1;
  }
  find_next();
  return next.close ? next.close(fd) : (int)syscall(SYS_close, fd);
}
STANDS_FOR(cgfuzz_close) int close(int);

static int cgfuzz_close_range(unsigned first, unsigned last, int flags) {
  if (!cgfuzz_guards_descriptors || last < FIRST_OWN_FD || first > LAST_OWN_FD)
    return (int)syscall(SYS_close_range, first, last, flags);
  if (first < FIRST_OWN_FD && syscall(SYS_close_range, first, FIRST_OWN_FD - 1, flags) != 0) return -1;
  return last > LAST_OWN_FD ? (int)syscall(SYS_close_range, LAST_OWN_FD + 1, last, flags) : 0;
}
STANDS_FOR(cgfuzz_close_range) int close_range(unsigned, unsigned, int);

static void cgfuzz_closefrom(int first) {
  if (first < 0) first = 0;
  if (cgfuzz_close_range((unsigned)first, UINT_MAX, 0) == 0) return;
  /* Linux has close_range from 5.9 on. */
  for (const long limit = sysconf(_SC_OPEN_MAX); first < limit; first++) cgfuzz_close(first);
}
STANDS_FOR(cgfuzz_closefrom) void closefrom(int);

/* ---- Libraries ---- */

static int cgfuzz_dlclose(void *library) {
  find_next();
  if (!next.dlclose) return 0;
  cgfuzz_save_library_counters();
  const int result = next.dlclose(library);
  cgfuzz_forget_unloaded_counters();
  return result;
}
STANDS_FOR(cgfuzz_dlclose) int dlclose(void *);

/* ---- Signals ---- */

int cgfuzz_system_sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
  find_next();
  return (next.sigaction ? next.sigaction : __sigaction)(number, action, earlier);
}

/* An alias can only name a function of its own file. */
static int cgfuzz_set_action(int number, const struct sigaction *action, struct sigaction *earlier) {
  return cgfuzz_sigaction(number, action, earlier);
}
STANDS_FOR(cgfuzz_set_action) int sigaction(int, const struct sigaction *, struct sigaction *);

static sighandler_t set_handler(int number, sighandler_t handler, int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, earlier;
  return cgfuzz_sigaction(number, &action, &earlier) == 0 ? earlier.sa_handler : SIG_ERR;
}

static sighandler_t cgfuzz_signal(int number, sighandler_t handler) { return set_handler(number, handler, SA_RESTART); }
STANDS_FOR(cgfuzz_signal) sighandler_t signal(int, sighandler_t);

/* This is `signal` in a program that is compiled as strict ISO C. */
static sighandler_t cgfuzz_sysv_signal(int number, sighandler_t handler) {
  return set_handler(number, handler, SA_RESETHAND | SA_NODEFER);
}
STANDS_FOR(cgfuzz_sysv_signal) sighandler_t __sysv_signal(int, sighandler_t);

static int cgfuzz_pthread_sigmask(int how, const sigset_t *set, sigset_t *earlier) {
  find_next();
  const int saved_errno = errno;
  const int error = next.pthread_sigmask ? next.pthread_sigmask(how, set, earlier)
                    : syscall(SYS_rt_sigprocmask, how, set, earlier, sizeof(uint64_t)) ? errno : 0;
  if (!error && set && how != SIG_UNBLOCK) cgfuzz_unblock_faults(set);
  errno = saved_errno;
  return error;
}
STANDS_FOR(cgfuzz_pthread_sigmask) int pthread_sigmask(int, const sigset_t *, sigset_t *);

static int cgfuzz_sigprocmask(int how, const sigset_t *set, sigset_t *earlier) {
  const int error = cgfuzz_pthread_sigmask(how, set, earlier);
  if (error) errno = error;
  return error ? -1 : 0;
}
STANDS_FOR(cgfuzz_sigprocmask) int sigprocmask(int, const sigset_t *, sigset_t *);

/* ---- Under a static sanitizer ---- */

#define SANITIZERS_POINTER(name, symbol) \
  extern void *name __asm__("_ZN14__interception" symbol "E") __attribute__((weak, visibility("hidden")))
SANITIZERS_POINTER(real_close, "10real_close");
SANITIZERS_POINTER(real_dlclose, "12real_dlclose");
SANITIZERS_POINTER(real_sigaction, "14real_sigaction");
SANITIZERS_POINTER(real_signal, "11real_signal");
SANITIZERS_POINTER(real_sigprocmask, "16real_sigprocmask");
SANITIZERS_POINTER(real_pthread_sigmask, "20real_pthread_sigmask");

void cgfuzz_interpose(void) {
  find_next();
  if (&real_close) real_close = cgfuzz_close;
  if (&real_dlclose) real_dlclose = cgfuzz_dlclose;
  if (&real_sigaction) real_sigaction = cgfuzz_set_action;
  if (&real_signal) real_signal = cgfuzz_signal;
  if (&real_sigprocmask) real_sigprocmask = cgfuzz_sigprocmask;
  if (&real_pthread_sigmask) real_pthread_sigmask = cgfuzz_pthread_sigmask;
}
