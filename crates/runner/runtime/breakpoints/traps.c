/* The handler of SIGTRAP. The program may neither replace it nor block the signal, since the kernel ends a process
   that traps while the signal is blocked. */
#include "breakpoints.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>

static struct sigaction program_action;

extern CGFUZZ_EXPORT int __sigaction(int, const struct sigaction *, struct sigaction *);

static void return_to_caller(ucontext_t *context) {
#if defined(__x86_64__)
  PROGRAM_COUNTER(context) = *(greg_t *)context->uc_mcontext.gregs[REG_RSP];
  context->uc_mcontext.gregs[REG_RSP] += 8;
#else
  PROGRAM_COUNTER(context) = context->uc_mcontext.regs[30];
#endif
}

/* Returns whether the trap was one of ours, and then leaves the context ready to go on. */
static bool cgfuzz_take_trap(ucontext_t *context) {
  PROGRAM_COUNTER(context) -= TRAP_ADVANCE;
  const uintptr_t address = (uintptr_t)PROGRAM_COUNTER(context);
  if (is_loader_hook(address)) {
    if (_r_debug.r_state == RT_CONSISTENT) plant_in_new_modules();
    if (table->purpose == FOR_SEARCH) protect_code();
    return_to_caller(context);
    return true;
  }
  if (table->purpose == FOR_SEARCH ? take_site(address, context) : take_watch(address, context)) return true;
  PROGRAM_COUNTER(context) += TRAP_ADVANCE;
  return false;
}

static void cgfuzz_on_trap(int number, siginfo_t *info, void *context) {
  const int error = errno;
  const bool is_ours = info->si_code > 0 && info->si_code != TRAP_TRACE && cgfuzz_take_trap(context);
  errno = error;
  if (is_ours) return;
  if (program_action.sa_handler == SIG_DFL) {
    __sigaction(number, &program_action, NULL);
    raise(number);
  } else if (program_action.sa_handler != SIG_IGN) {
    program_action.sa_sigaction(number, info, context);
  }
}

__attribute__((constructor)) static void cgfuzz_start_breakpoints(void) {
  const char *path = getenv("CGFUZZ_BREAKPOINTS");
  if (!path || cgfuzz_is_wrapper() || !open_table(path)) return;
  unsetenv("CGFUZZ_BREAKPOINTS"); /* programs that the target starts run normally */
  /* The alternate stack is for a trap at the end of a deep recursion, where the usual one has no room. */
  static struct sigaction ours = {.sa_sigaction = cgfuzz_on_trap,
                                  .sa_flags = SA_SIGINFO | SA_NODEFER | SA_RESTART | SA_ONSTACK};
  __sigaction(SIGTRAP, &ours, &program_action);
  if (table->purpose != FOR_SEARCH) start_watches();
}

/* The runtime calls it, since it sets masks by system calls. */
CGFUZZ_EXPORT bool cgfuzz_needs_traps(void) { return table; }

CGFUZZ_EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
  if (!table) return __sigaction(number, action, earlier);
  struct sigaction wanted = action ? *action : program_action;
  sigdelset(&wanted.sa_mask, SIGTRAP);
  if (number != SIGTRAP) return __sigaction(number, action ? &wanted : NULL, earlier);
  if (earlier) *earlier = program_action;
  program_action = wanted;
  return 0;
}

CGFUZZ_EXPORT sighandler_t signal(int number, sighandler_t handler) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, earlier;
  return sigaction(number, &action, &earlier) == 0 ? earlier.sa_handler : SIG_ERR;
}

/* Passes a call on to the C library, with SIGTRAP taken out of the parameter `set`. */
#define KEEP_TRAP_UNBLOCKED(name, parameters, ...)                                                 \
  CGFUZZ_EXPORT int name parameters {                                                              \
    static int(*next) parameters;                                                                  \
    if (!next) next = dlsym(RTLD_NEXT, #name);                                                     \
    sigset_t allowed;                                                                              \
    const sigset_t *volatile given = set; /* the compiler believes that some can never be null */  \
    if (given && table) {                                                                          \
      allowed = *set;                                                                              \
      sigdelset(&allowed, SIGTRAP);                                                                \
      set = &allowed;                                                                              \
    }                                                                                              \
    return next(__VA_ARGS__);                                                                      \
  }
KEEP_TRAP_UNBLOCKED(sigprocmask, (int how, const sigset_t *set, sigset_t *earlier), how, set, earlier)
KEEP_TRAP_UNBLOCKED(pthread_sigmask, (int how, const sigset_t *set, sigset_t *earlier), how, set, earlier)
KEEP_TRAP_UNBLOCKED(sigsuspend, (const sigset_t *set), set)
