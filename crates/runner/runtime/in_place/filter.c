/* The seccomp filter that sorts system calls. One passes at full speed if it changes nothing that a fork would
   have kept from the next input, or only opens a descriptor. Any other becomes a SIGSYS, for system_calls.c. */
#include "in_place.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static const uint16_t harmless[] = {
    /* Descriptors that are open */
    SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_lseek, SYS_ioctl,
    SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_readahead, SYS_flock,
    SYS_getdents, SYS_getdents64, SYS_sendfile, SYS_splice, SYS_msync, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6,
    SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_connect, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg,
    SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername, SYS_shutdown,
    /* New descriptors */
    SYS_dup, SYS_pipe, SYS_pipe2, SYS_socket, SYS_socketpair, SYS_eventfd2, SYS_epoll_create, SYS_epoll_create1,
    /* Questions about files */
    SYS_stat, SYS_lstat, SYS_newfstatat, SYS_statfs, SYS_access, SYS_faccessat, SYS_readlink, SYS_readlinkat, SYS_getcwd,
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
    319 /* memfd_create */, 326 /* copy_file_range */, 332 /* statx */, 439 /* faccessat2 */,
    /* Questions about the process and the machine */
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgrp, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_getrlimit, SYS_getrusage, SYS_getpriority, SYS_getitimer, SYS_times,
    SYS_uname, SYS_sysinfo, SYS_getcpu, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_mincore,
    SYS_rt_sigpending, SYS_time, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_getres, 318 /* getrandom */,
    /* Waiting */
    SYS_futex, SYS_sched_yield, SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_wait4, SYS_waitid, SYS_restart_syscall,
    SYS_rt_sigreturn,
};

struct code {
  struct sock_filter list[512];
  unsigned short count;
};

enum {
  NUMBER = offsetof(struct seccomp_data, nr),
  CALLER = offsetof(struct seccomp_data, instruction_pointer),
  HIGH_HALF = 4,
};

static unsigned argument(unsigned index) { return offsetof(struct seccomp_data, args) + 8 * index; }

static void emit(struct code *code, uint16_t operation, uint32_t value, uint8_t skip_if_true, uint8_t skip_if_false) {
  code->list[code->count++] = (struct sock_filter){operation, skip_if_true, skip_if_false, value};
}

static void load(struct code *code, unsigned offset) { emit(code, BPF_LD | BPF_W | BPF_ABS, offset, 0, 0); }

static void jump(struct code *code, uint16_t test, uint32_t value, uint8_t skip_if_true, uint8_t skip_if_false) {
  emit(code, BPF_JMP | test | BPF_K, value, skip_if_true, skip_if_false);
}

static void allow(struct code *code) { emit(code, BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0); }

/* A rule is for one system call, whose number is loaded before and after it. It ends in `allow`, and a test that
   skips that leaves the call to the later rules. */
static unsigned short begin_rule(struct code *code, uint32_t number) {
  jump(code, BPF_JEQ, number, 0, 0);
  return code->count;
}

static void end_rule(struct code *code, unsigned short start) {
  allow(code);
  load(code, NUMBER);
  code->list[start - 1].jf = (uint8_t)(code->count - start);
}

static void allow_without_bits(struct code *code, uint32_t number, unsigned index, uint32_t bits) {
  const unsigned short rule = begin_rule(code, number);
  load(code, argument(index));
  jump(code, BPF_JSET, bits, 1, 0);
  end_rule(code, rule);
}

/* With a null pointer there, the call only asks. */
static void allow_if_null(struct code *code, uint32_t number, unsigned index) {
  const unsigned short rule = begin_rule(code, number);
  load(code, argument(index));
  jump(code, BPF_JEQ, 0, 0, 3);
  load(code, argument(index) + HIGH_HALF);
  jump(code, BPF_JEQ, 0, 0, 1);
  end_rule(code, rule);
}

static void allow_between(struct code *code, uint32_t number, unsigned index, uint32_t first, uint32_t end) {
  const unsigned short rule = begin_rule(code, number);
  load(code, argument(index));
  jump(code, BPF_JGE, first, 0, 2);
  jump(code, BPF_JGE, end, 1, 0);
  end_rule(code, rule);
}

/* A range that crosses a multiple of 4 GiB matches nothing here, and is left to the handler. */
static void allow_callers(struct code *code, struct cgfuzz_range callers) {
  load(code, CALLER + HIGH_HALF);
  jump(code, BPF_JEQ, (uint32_t)(callers.start >> 32), 0, 4);
  load(code, CALLER);
  jump(code, BPF_JGE, (uint32_t)callers.start, 0, 2);
  jump(code, BPF_JGE, (uint32_t)callers.end, 1, 0);
}

bool cgfuzz_install_filter(uintptr_t free_call, struct cgfuzz_range sanitizer, unsigned own_fds) {
  struct code code;
  code.count = 0;
  load(&code, offsetof(struct seccomp_data, arch));
  jump(&code, BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0);
  emit(&code, BPF_RET | BPF_K, SECCOMP_RET_TRAP, 0, 0);
  load(&code, NUMBER);
  /* These come first, since the kernel skips the filter for a call that passes by its number alone. */
  for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++) {
    jump(&code, BPF_JEQ, harmless[i], 0, 1);
    allow(&code);
  }
  allow_callers(&code, (struct cgfuzz_range){free_call, free_call + 1});
  allow(&code);
  load(&code, NUMBER);

  allow_without_bits(&code, SYS_openat, 2, O_ACCMODE | O_CREAT | O_TRUNC);
  allow_without_bits(&code, SYS_open, 1, O_ACCMODE | O_CREAT | O_TRUNC);
  allow_between(&code, SYS_close, 0, own_fds, CGFUZZ_CHANNEL_FD);
  allow_between(&code, SYS_dup2, 1, own_fds, CGFUZZ_CHANNEL_FD);
  allow_between(&code, SYS_dup3, 1, own_fds, CGFUZZ_CHANNEL_FD);
  allow_between(&code, SYS_fcntl, 0, own_fds, CGFUZZ_CHANNEL_FD);
  allow_between(&code, SYS_fcntl, 1, F_SETFD + 1, UINT32_MAX);
  allow_between(&code, SYS_fcntl, 1, 0, F_SETFD);
  allow_if_null(&code, SYS_rt_sigaction, 1);
  allow_if_null(&code, SYS_rt_sigprocmask, 1);
  allow_if_null(&code, SYS_sigaltstack, 0);
  allow_if_null(&code, SYS_prlimit64, 2);
  static const uint16_t of_allocator[] = {SYS_mmap, SYS_munmap, SYS_madvise, SYS_mprotect};
  for (size_t i = 0; i < sizeof of_allocator / sizeof *of_allocator; i++) {
    const unsigned short rule = begin_rule(&code, of_allocator[i]);
    allow_callers(&code, sanitizer);
    end_rule(&code, rule);
  }
  emit(&code, BPF_RET | BPF_K, SECCOMP_RET_TRAP, 0, 0);

  const struct sock_fprog program = {code.count, code.list};
  /* Without this flag, some kernels take the process for a sandbox, and slow it down against speculation. */
  const unsigned long allows_speculation = 1 << 2;
  return CGFUZZ_CALL(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1) == 0 &&
         CGFUZZ_CALL(SYS_seccomp, SECCOMP_SET_MODE_FILTER, allows_speculation, &program) == 0;
}
