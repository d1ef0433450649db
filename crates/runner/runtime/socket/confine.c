/* Keeps a fuzzed server off the network. The stand-ins do that for the program's own calls. This filter also does it
   for the C library's resolver, for raw system calls, and for the programs that the server executes. */
#include "runtime.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

enum { IO_URING_SETUP = 425, FIRST_X32_CALL = 0x40000000, ALLOW_SPECULATION = 4 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define RETURN_IF(test, value, action) BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1), RETURN(action)
#define RETURN_UNLESS(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(action)
#define MISSING (SECCOMP_RET_ERRNO | ENOSYS)

void cgfuzz_confine(void) {
  static struct sock_filter rules[] = {
      LOAD(arch),
      RETURN_UNLESS(OWN_ARCHITECTURE, MISSING),
      LOAD(nr),
      RETURN_IF(BPF_JGE, FIRST_X32_CALL, MISSING),
      /* Libraries such as libuv make these calls directly, and use the C library if the kernel lacks them. */
      RETURN_IF(BPF_JEQ, IO_URING_SETUP, MISSING),
      RETURN_IF(BPF_JEQ, SYS_sendmmsg, MISSING),
      RETURN_IF(BPF_JEQ, SYS_recvmmsg, MISSING),
      RETURN_UNLESS(SYS_socket, SECCOMP_RET_ALLOW),
      LOAD(args[0]),
      RETURN_IF(BPF_JEQ, AF_UNIX, SECCOMP_RET_ALLOW),
      RETURN_IF(BPF_JEQ, AF_NETLINK, SECCOMP_RET_ALLOW),
      RETURN_IF(BPF_JEQ, AF_ALG, SECCOMP_RET_ALLOW),
      RETURN(SECCOMP_RET_ERRNO | EACCES),
  };
  static const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
  /* Without that flag, older kernels slow a filtered process down. The oldest do not know it. */
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, ALLOW_SPECULATION, &filter) != 0 &&
      syscall(SYS_prctl, PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &filter, 0L, 0L) != 0)
    cgfuzz_fail("--input socket needs seccomp to keep the server off the network, and cannot use it");
}
