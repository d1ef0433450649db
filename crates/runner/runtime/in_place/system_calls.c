/* Handles the system calls that filter.c stops. One that can be undone is noted and made. At any other the input is
   given up before the call, and a fork runs it. So an input pays only for what it does, and a call that this file
   has never heard of is safe. */
#include "in_place.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum {
  MAX_MAPPINGS = 256,
  MAX_OWN_FDS = 64,
  HANDLER_STACK_BYTES = 64 << 10,
  MOST_UNPOISONED = 16 << 20, /* a larger mapping is mostly a reservation, whose shadow would cost much to write */
  FROM_FILTER = 1, /* SYS_SECCOMP, as a signal's code */
};

CGFUZZ_OPTIONAL void __asan_unpoison_memory_region(const volatile void *start, size_t size);

struct kernel_action {
  uintptr_t handler, flags, restorer;
  uint64_t mask;
};

bool cgfuzz_has_changed_files CGFUZZ_NOT_RESET;

static struct {
  /* As the snapshot has them. */
  unsigned own_fds;
  struct {
    int copy; /* 0 if the descriptor was not open */
    int flags;
  } fds[MAX_OWN_FDS];
  uint64_t mask;
  long umask;
  uintptr_t first_break;
  struct kernel_action actions[64]; /* only those that have changed */

  /* What the running input has changed. The sets have a bit for each descriptor, signal or timer. */
  uint64_t changed_fds, changed_actions;
  unsigned changed_timers;
  bool has_changed_mask, has_changed_umask, has_changed_folder;
  struct cgfuzz_range mappings[MAX_MAPPINGS];
  size_t mapping_count;
  /* The kernel's break only ever grows, since pages that it took back would each cost a fault again. */
  uintptr_t program_break, kernel_break;
} state CGFUZZ_NOT_RESET;

__asm__(".text\n"
        ".globl cgfuzz_system_call, cgfuzz_after_system_call\n"
        ".hidden cgfuzz_system_call, cgfuzz_after_system_call\n"
        ".type cgfuzz_system_call, @function\n"
        "cgfuzz_system_call:\n"
        "  .cfi_startproc\n"
        "  mov %rdi, %rax\n  mov %rsi, %rdi\n  mov %rdx, %rsi\n  mov %rcx, %rdx\n"
        "  mov %r8, %r10\n  mov %r9, %r8\n  mov 8(%rsp), %r9\n"
        "  syscall\n"
        "cgfuzz_after_system_call:\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size cgfuzz_system_call, . - cgfuzz_system_call\n");
extern const char cgfuzz_after_system_call[] __attribute__((visibility("hidden")));

struct call {
  long number, arguments[6];
  ucontext_t *context;
};

static long make(const struct call *call) {
  const long *given = call->arguments;
  return cgfuzz_system_call(call->number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

static enum cgfuzz_obstacle obstacle_of(const struct call *call) {
  switch (call->number) {
    case SYS_clone:
      return call->arguments[0] & CLONE_THREAD ? CGFUZZ_STARTS_THREAD : CGFUZZ_STARTS_PROGRAM;
    case 435: /* clone3, whose flags come first in a structure */
      return *(const uint64_t *)call->arguments[0] & CLONE_THREAD ? CGFUZZ_STARTS_THREAD : CGFUZZ_STARTS_PROGRAM;
    case SYS_fork: case SYS_vfork: case SYS_execve: case 322 /* execveat */:
      return CGFUZZ_STARTS_PROGRAM;
    case SYS_kill: case SYS_tkill: case SYS_tgkill:
      return CGFUZZ_SENDS_SIGNAL;
    case SYS_setrlimit: case SYS_prlimit64:
      return CGFUZZ_SETS_LIMIT;
    case SYS_mmap: case SYS_munmap: case SYS_mremap: case SYS_mprotect: case SYS_madvise: case SYS_brk:
      return CGFUZZ_CHANGES_MAPPING;
    default:
      return CGFUZZ_SYSTEM_CALL;
  }
}

static _Noreturn void give_up(const struct call *call) { cgfuzz_hand_to_fork(obstacle_of(call), (uint32_t)call->number); }

static uint64_t bit_of(long number) { return (uint64_t)1 << (number - 1); }

/* ---- Descriptors ---- */

static bool is_ours(long fd) { return (unsigned)fd >= CGFUZZ_CHANNEL_FD && (unsigned)fd < CGFUZZ_END_OF_OWN_FDS; }

static long change_descriptor(const struct call *call, long fd) {
  if (is_ours(fd) && call->number == SYS_close) return -EBADF;
  if (is_ours(fd)) give_up(call);
  if ((unsigned)fd < state.own_fds) state.changed_fds |= (uint64_t)1 << (unsigned)fd;
  return make(call);
}

static long close_descriptors(const struct call *call) {
  const unsigned first = (unsigned)call->arguments[0], last = (unsigned)call->arguments[1];
  if (first > last) return -EINVAL;
  for (unsigned fd = first; fd <= last && fd < state.own_fds; fd++) state.changed_fds |= (uint64_t)1 << fd;
  if (first < CGFUZZ_CHANNEL_FD) CGFUZZ_CALL(SYS_close_range, first, last < CGFUZZ_CHANNEL_FD ? last : CGFUZZ_CHANNEL_FD - 1, call->arguments[2]);
  if (last >= CGFUZZ_END_OF_OWN_FDS) CGFUZZ_CALL(SYS_close_range, first > CGFUZZ_END_OF_OWN_FDS ? first : CGFUZZ_END_OF_OWN_FDS, last, call->arguments[2]);
  return 0;
}

static void copy_descriptors(void) {
  int copy = CGFUZZ_FIRST_COPY_FD;
  for (int fd = 0; fd < CGFUZZ_CHANNEL_FD; fd++) {
    const long flags = CGFUZZ_CALL(SYS_fcntl, fd, F_GETFD);
    if (flags < 0) continue;
    if (fd >= MAX_OWN_FDS || copy == CGFUZZ_END_OF_OWN_FDS || CGFUZZ_CALL(SYS_dup3, fd, copy, O_CLOEXEC) < 0)
      cgfuzz_cannot_reset(CGFUZZ_TOO_MANY_DESCRIPTORS);
    state.fds[fd].copy = copy++;
    state.fds[fd].flags = flags & FD_CLOEXEC ? O_CLOEXEC : 0;
    state.own_fds = (unsigned)fd + 1;
  }
  const long folder = CGFUZZ_CALL(SYS_openat, AT_FDCWD, ".", O_PATH);
  if (folder < 0 || CGFUZZ_CALL(SYS_dup3, folder, CGFUZZ_FOLDER_FD, O_CLOEXEC) < 0) cgfuzz_cannot_reset(CGFUZZ_TOO_MANY_DESCRIPTORS);
  CGFUZZ_CALL(SYS_close, folder);
  if (CGFUZZ_CALL(SYS_close_range, CGFUZZ_END_OF_OWN_FDS, UINT_MAX) < 0) cgfuzz_cannot_reset(CGFUZZ_NO_FILTER);
}

static void reset_descriptors(void) {
  /* A new descriptor is the lowest that is free, and may lie in a gap between the program's own. */
  for (unsigned fd = 0; fd < state.own_fds; fd++) {
    if (!state.fds[fd].copy) {
      const unsigned first = fd;
      while (!state.fds[fd + 1].copy) fd++;
      CGFUZZ_CALL(SYS_close_range, first, fd);
    } else if (state.changed_fds >> fd & 1) {
      CGFUZZ_CALL(SYS_dup3, state.fds[fd].copy, fd, state.fds[fd].flags);
    }
  }
  state.changed_fds = 0;
  CGFUZZ_CALL(SYS_close_range, state.own_fds, CGFUZZ_CHANNEL_FD - 1);
  CGFUZZ_CALL(SYS_close_range, CGFUZZ_END_OF_OWN_FDS, UINT_MAX);
}

/* ---- Memory ---- */

static struct cgfuzz_range pages_at(long start, long size) { return (struct cgfuzz_range){(uintptr_t)start, cgfuzz_page_up((uintptr_t)(start + size))}; }

/* The mapping of the input's that holds all of the call's range. A change to any other memory cannot be undone. */
static struct cgfuzz_range *mapping_of(const struct call *call) {
  const struct cgfuzz_range range = pages_at(call->arguments[0], call->arguments[1]);
  for (struct cgfuzz_range *mapping = state.mappings; mapping < state.mappings + state.mapping_count; mapping++)
    if (mapping->start <= range.start && range.start <= range.end && range.end <= mapping->end) return mapping;
  give_up(call);
}

static void note_mapping(struct cgfuzz_range range) {
  if (range.start < range.end) state.mappings[state.mapping_count++] = range;
}

static void forget_pages(struct cgfuzz_range *mapping, struct cgfuzz_range gone) {
  const struct cgfuzz_range whole = *mapping;
  *mapping = state.mappings[--state.mapping_count];
  note_mapping((struct cgfuzz_range){whole.start, gone.start});
  note_mapping((struct cgfuzz_range){gone.end, whole.end});
}

static long change_mappings(const struct call *call) {
  const long *given = call->arguments;
  if (cgfuzz_holds(cgfuzz_sanitizer_code, (uintptr_t)call->context->uc_mcontext.gregs[REG_RIP])) return make(call);
  if (state.mapping_count + 2 > MAX_MAPPINGS) cgfuzz_hand_to_fork(CGFUZZ_TOO_MUCH_MEMORY, 0);
  if (call->number == SYS_mmap) {
    /* A library tells the sanitizers and the runtime of itself, and they would not forget it. */
    if (given[2] & PROT_EXEC && !(given[3] & MAP_ANONYMOUS)) cgfuzz_hand_to_fork(CGFUZZ_LOADS_LIBRARY, 0);
    if (given[3] & MAP_FIXED) return mapping_of(call), make(call);
    const long start = make(call);
    if (start > 0) note_mapping(pages_at(start, given[1]));
    return start;
  }
  if (call->number == SYS_munmap && (given[1] == 0 || given[0] % CGFUZZ_PAGE)) return -EINVAL;
  struct cgfuzz_range *mapping = mapping_of(call);
  if (call->number == SYS_mremap && (given[3] & ~MREMAP_MAYMOVE || !given[1])) give_up(call);
  const long result = make(call);
  if (result >= 0 && (call->number == SYS_munmap || call->number == SYS_mremap)) forget_pages(mapping, pages_at(given[0], given[1]));
  if (result >= 0 && call->number == SYS_mremap) note_mapping(pages_at(result, given[2]));
  return result;
}

static long move_break(const struct call *call) {
  const uintptr_t wanted = (uintptr_t)call->arguments[0];
  if (!wanted) return (long)state.program_break;
  if (wanted < state.first_break) give_up(call);
  if (wanted > state.kernel_break) {
    if (make(call) != (long)wanted) return (long)state.program_break;
    if (!cgfuzz_extend_break(wanted)) cgfuzz_hand_to_fork(CGFUZZ_TOO_MUCH_MEMORY, 0);
    state.kernel_break = wanted;
  }
  /* Pages that are given back come again as zeros. */
  for (uintptr_t word = cgfuzz_page_up(wanted); word < cgfuzz_page_up(state.program_break); word += 8) *(volatile uint64_t *)word = 0;
  return (long)(state.program_break = wanted);
}

/* ---- Signals. While SIGSYS is blocked, a call that the filter stops ends the process. ---- */

static long change_action(const struct call *call) {
  const long number = (int)call->arguments[0];
  if (number < 1 || number > 64) return -EINVAL;
  if (number == SIGSYS) give_up(call);
  struct kernel_action action = *(const struct kernel_action *)call->arguments[1], before;
  action.mask &= ~bit_of(SIGSYS);
  const long result = CGFUZZ_CALL(SYS_rt_sigaction, number, &action, &before, call->arguments[3]);
  if (result < 0) return result;
  if (!(state.changed_actions & bit_of(number))) state.actions[number - 1] = before;
  state.changed_actions |= bit_of(number);
  if (call->arguments[2]) *(struct kernel_action *)call->arguments[2] = before;
  return 0;
}

/* The return from this handler sets the mask that the context has. */
static long change_mask(const struct call *call) {
  uint64_t *mask = (uint64_t *)&call->context->uc_sigmask;
  const uint64_t before = *mask, given = *(const uint64_t *)call->arguments[1];
  const int how = (int)call->arguments[0];
  if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return -EINVAL;
  *mask = (how == SIG_BLOCK ? before | given : how == SIG_UNBLOCK ? before & ~given : given) & ~bit_of(SIGSYS);
  if (call->arguments[2]) *(uint64_t *)call->arguments[2] = before;
  state.has_changed_mask = true;
  return 0;
}

/* Returns false if a signal is pending, which the next input would get. */
static bool reset_signals(void) {
  for (int timer = ITIMER_REAL; state.changed_timers; timer++, state.changed_timers >>= 1)
    if (state.changed_timers & 1) CGFUZZ_CALL(SYS_setitimer, timer, &(struct itimerval){0});
  for (; state.changed_actions; state.changed_actions &= state.changed_actions - 1) {
    const int index = __builtin_ctzll(state.changed_actions);
    CGFUZZ_CALL(SYS_rt_sigaction, index + 1, &state.actions[index], NULL, sizeof(uint64_t));
  }
  if (!state.has_changed_mask) return true;
  state.has_changed_mask = false;
  uint64_t pending = 0;
  CGFUZZ_CALL(SYS_rt_sigpending, &pending, sizeof pending);
  return !pending && CGFUZZ_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &state.mask, NULL, sizeof state.mask) == 0;
}

/* ---- The handler ---- */

static long cgfuzz_handle(const struct call *call) {
  const long *given = call->arguments;
  switch (call->number) {
    case SYS_exit:
    case SYS_exit_group:
      cgfuzz_end_in_place((int)given[0]);
    case SYS_tgkill:
      if (given[2] == SIGABRT) cgfuzz_abort_in_place();
      give_up(call);
    case SYS_close:
    case SYS_fcntl:
      return change_descriptor(call, given[0]);
    case SYS_dup2:
    case SYS_dup3:
      return change_descriptor(call, given[1]);
    case SYS_close_range:
      return close_descriptors(call);
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
    case SYS_madvise:
      return change_mappings(call);
    case SYS_brk:
      return move_break(call);
    case SYS_rt_sigaction:
      return change_action(call);
    case SYS_rt_sigprocmask:
      return change_mask(call);
    case SYS_sigaltstack: /* the program's handlers run on the stack that this one needs */
      if (given[1]) *(stack_t *)given[1] = call->context->uc_stack;
      return 0;
    case SYS_alarm:
    case SYS_setitimer:
      state.changed_timers |= 1u << (call->number == SYS_alarm ? ITIMER_REAL : (unsigned)given[0] % 4);
      return make(call);
    case SYS_umask:
      state.has_changed_umask = true;
      return make(call);
    case SYS_chdir:
    case SYS_fchdir:
      state.has_changed_folder = true;
      return make(call);
    case SYS_open: case SYS_openat: case SYS_creat: case SYS_truncate: case SYS_mknod: case SYS_mknodat:
    case SYS_mkdir: case SYS_mkdirat: case SYS_rmdir: case SYS_unlink: case SYS_unlinkat:
    case SYS_rename: case SYS_renameat: case 316 /* renameat2 */:
    case SYS_link: case SYS_linkat: case SYS_symlink: case SYS_symlinkat:
    case SYS_chmod: case SYS_fchmod: case SYS_fchmodat: case SYS_chown: case SYS_fchown: case SYS_lchown: case SYS_fchownat:
    case SYS_utime: case SYS_utimes: case SYS_futimesat: case SYS_utimensat:
      cgfuzz_has_changed_files = true;
      return make(call);
    default:
      give_up(call);
  }
}

static void cgfuzz_on_system_call(int number, siginfo_t *info, void *context) {
  (void)number;
  if (info->si_code != FROM_FILTER) cgfuzz_leave_failure_to_fork();
  ucontext_t *const interrupted = context;
  greg_t *const registers = interrupted->uc_mcontext.gregs;
  const struct call call = {
      info->si_syscall,
      {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX], registers[REG_R10], registers[REG_R8], registers[REG_R9]},
      interrupted,
  };
  /* The input may end inside a handler of its own, or after a jump out of one. */
  state.has_changed_mask |= *(const uint64_t *)&interrupted->uc_sigmask != state.mask;
  registers[REG_RAX] = cgfuzz_handle(&call);
}

/* Returns the program's break. */
uintptr_t cgfuzz_note_kernel_state(void) {
  copy_descriptors();
  const uint64_t needed = bit_of(SIGSYS);
  CGFUZZ_CALL(SYS_rt_sigprocmask, SIG_UNBLOCK, &needed, &state.mask, sizeof state.mask);
  state.mask &= ~needed;
  state.umask = CGFUZZ_CALL(SYS_umask, 0);
  CGFUZZ_CALL(SYS_umask, state.umask);
  const stack_t stack = {.ss_sp = cgfuzz_map_apart(HANDLER_STACK_BYTES), .ss_size = HANDLER_STACK_BYTES};
  CGFUZZ_CALL(SYS_sigaltstack, &stack);
  /* The handler is left by a jump at the end of each input, so it must not block its own signal. */
  static const struct sigaction action = {.sa_sigaction = cgfuzz_on_system_call, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  cgfuzz_system_sigaction(SIGSYS, &action, NULL);
  return state.first_break = state.program_break = state.kernel_break = (uintptr_t)CGFUZZ_CALL(SYS_brk, 0);
}

void cgfuzz_watch_system_calls(void) {
  if (!cgfuzz_install_filter((uintptr_t)cgfuzz_after_system_call, cgfuzz_sanitizer_code, state.own_fds)) cgfuzz_cannot_reset(CGFUZZ_NO_FILTER);
}

/* Returns false if the process cannot run another input. */
bool cgfuzz_undo_system_calls(void) {
  const bool is_reset = reset_signals();
  reset_descriptors();
  for (; state.mapping_count; state.mapping_count--) {
    const struct cgfuzz_range mapping = state.mappings[state.mapping_count - 1];
    const size_t size = mapping.end - mapping.start;
    /* An allocator of the program's own may have poisoned it, and the next input gets the same addresses. */
    if (__asan_unpoison_memory_region && size <= MOST_UNPOISONED) __asan_unpoison_memory_region((void *)mapping.start, size);
    CGFUZZ_CALL(SYS_munmap, mapping.start, size);
  }
  if (state.has_changed_umask) CGFUZZ_CALL(SYS_umask, state.umask);
  const bool is_at_home = !state.has_changed_folder || CGFUZZ_CALL(SYS_fchdir, CGFUZZ_FOLDER_FD) == 0;
  state.has_changed_umask = state.has_changed_folder = false;
  state.program_break = state.first_break;
  return is_reset && is_at_home;
}
