/* Stops a draft on trial that would change a file, start a program or use the network. A name does not
   always say that a string is a path, and the input must not become one. This guards against mistakes, and
   is no sandbox. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW RETURN(SECCOMP_RET_ALLOW)
#define STOP RETURN(SECCOMP_RET_TRAP)
/* Runs the next `length` instructions only if the loaded value is this one, or has one of these bits. */
#define IF_IS(value, length) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, length)
#define IF_HAS(bits, length) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, length)

#define FORBID(call) IF_IS(SYS_##call, 1), STOP
/* A file that has no name, as that of `tmpfile`, may be written. */
#define FORBID_WRITING(call, flags)                                                  \
  IF_IS(SYS_##call, 6), LOAD(args[flags]), IF_HAS(O_TMPFILE & ~O_DIRECTORY, 1), ALLOW, \
      IF_HAS(O_WRONLY | O_RDWR | O_CREAT | O_TRUNC, 1), STOP, ALLOW

static struct sock_filter rules[] = {
    LOAD(nr),
    FORBID_WRITING(openat, 2),
    FORBID(unlinkat), FORBID(renameat2), FORBID(mkdirat), FORBID(mknodat), FORBID(linkat), FORBID(symlinkat),
    FORBID(fchmodat), FORBID(fchownat), FORBID(truncate), FORBID(utimensat), FORBID(execve), FORBID(execveat),
#ifdef SYS_renameat
    FORBID(renameat),
#endif
#ifdef SYS_open
    FORBID_WRITING(open, 1),
    FORBID(creat), FORBID(unlink), FORBID(rename), FORBID(mkdir), FORBID(rmdir), FORBID(mknod), FORBID(link),
    FORBID(symlink), FORBID(chmod), FORBID(chown), FORBID(lchown), FORBID(vfork),
#endif
#ifdef SYS_clone3
    /* A filter cannot read its flags. Without it, the C library uses `clone`. */
    IF_IS(SYS_clone3, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS),
#endif
    /* This is how `system` and `popen` begin. */
    IF_IS(SYS_clone, 4), LOAD(args[0]), IF_HAS(CLONE_VFORK, 1), STOP, ALLOW,
    IF_IS(SYS_socket, 4), LOAD(args[0]), IF_IS(AF_UNIX, 1), ALLOW, STOP,
    ALLOW,
};

static int discarded = -1;

/* Its name makes the failure the draft's own. */
static void cgfuzz_draft_has_outside_effect(int number) {
  (void)number;
  abort();
}

void cgfuzz_draft_confine(void);
FILE *cgfuzz_draft_sink(void);

void cgfuzz_draft_confine(void) {
  struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (discarded >= 0) return;
  discarded = open("/dev/null", O_WRONLY);
  signal(SIGSYS, cgfuzz_draft_has_outside_effect);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/* Stands for `fopen("/dev/null", "wb")`, which the filter would stop. */
FILE *cgfuzz_draft_sink(void) { return fdopen(dup(discarded), "wb"); }
