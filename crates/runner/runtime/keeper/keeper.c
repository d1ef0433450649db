/* The parent of every target. It starts the target in a scratch folder, adopts whatever the target
   orphans, and when the target ends or cgfuzz goes away, SIGKILL included, ends all of them and
   removes the folder.

   Usage: keeper SCRATCH MODE PROGRAM ARGV... Standard input is a socket from cgfuzz: it brings the
   protocol's descriptors, takes the target's wait status back, and closes when cgfuzz is gone. */
#include "keeper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* A target may keep a few daemons of its own. More than this is a leak of processes. */
enum { TOLERATED_ORPHANS = 32, MAX_LISTED = 4096 };

static void receive_descriptors(void) {
  int descriptors[2];
  char byte, space[CMSG_SPACE(sizeof descriptors)] __attribute__((aligned(8)));
  struct iovec data = {&byte, 1};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
  if (recvmsg(STDIN_FILENO, &message, MSG_CMSG_CLOEXEC) != 1 || !CMSG_FIRSTHDR(&message))
    cgfuzz_fail("no descriptors came from cgfuzz");
  memcpy(descriptors, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof descriptors);
  if (dup2(descriptors[0], CGFUZZ_CHANNEL_FD) < 0 || dup2(descriptors[1], CGFUZZ_MEMORY_FD) < 0 ||
      dup2(STDERR_FILENO, CGFUZZ_REPORT_FD) < 0)
    cgfuzz_fail("cannot place the descriptors; raise `ulimit -n`");
  close(descriptors[0]);
  close(descriptors[1]);
}

void cgfuzz_apply_preload(void) {
  const char *preload = getenv("CGFUZZ_PRELOAD");
  if (preload) setenv("LD_PRELOAD", preload, 1);
  unsetenv("CGFUZZ_PRELOAD");
  const char *probe = getenv("CGFUZZ_PROBE");
  if (probe) setenv("LD_AUDIT", probe, 1);
}

void cgfuzz_exit_like(int status) {
  if (WIFSIGNALED(status)) {
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
  }
  cgfuzz_exit(WEXITSTATUS(status));
}

/* A wrapper script may check that the input file is there before it starts the fork server. */
static void make_input_file(void) {
  const char *path = getenv("CGFUZZ_INPUT_FILE");
  FILE *file = path && getenv("CGFUZZ_PROGRAM") ? fopen(path, "we") : NULL;
  if (file && (fputc('\n', file) == EOF || fclose(file) != 0)) cgfuzz_fail("cannot write the input file");
}

/* The names in CGFUZZ_UNSET are separated by `=`, which no name can hold. */
static void unset_variables(void) {
  char *names = getenv("CGFUZZ_UNSET");
  if (!names) return;
  unsetenv("CGFUZZ_UNSET");
  for (const char *name; (name = strsep(&names, "="));) unsetenv(name);
}

static _Noreturn void start_target(const char *mode, const char *program, char **argv) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* if the keeper is killed, nothing else would end the target */
  /* Older sanitizers die at start-up under high-entropy ASLR. Containers may refuse this. */
  personality(ADDR_NO_RANDOMIZE);
  /* The limit 1 also keeps the kernel from piping a core to a handler, which 0 does not. */
  if (setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}) != 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  int input = memfd_create("input", 0);
  if (input < 0 || dup2(input, STDIN_FILENO) < 0) cgfuzz_fail("cannot make the target's stdin");
  close(input);
  const char *chosen = getenv("CGFUZZ_WORKING_FOLDER");
  if (chdir(chosen ? chosen : "work") != 0) cgfuzz_fail("cannot enter the target's working folder");
  unsetenv("CGFUZZ_WORKING_FOLDER");
  unset_variables();
  make_input_file();
  if (getenv("CGFUZZ_SOCKET")) cgfuzz_confine();

  if (strcmp(mode, "children") == 0) cgfuzz_serve_children(program, argv);
  if (strcmp(mode, "spawn") == 0) cgfuzz_serve_by_spawning(program, argv);
  if (strcmp(mode, "afl") == 0) cgfuzz_serve_afl(program, argv);
  cgfuzz_apply_preload();
  execv(program, argv);
  cgfuzz_fail("cannot execute the target");
}

static int list_children_quickly(pid_t *children) {
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%d/children", getpid());
  FILE *list = fopen(path, "re");
  if (!list) return -1;
  int count = 0;
  while (count < MAX_LISTED && fscanf(list, "%d", &children[count]) == 1) count++;
  fclose(list);
  return count;
}

static pid_t parent_of(pid_t process) {
  char text[512];
  snprintf(text, sizeof text, "/proc/%d/stat", process);
  FILE *stat = fopen(text, "re");
  if (!stat) return 0;
  text[fread(text, 1, sizeof text - 1, stat)] = 0;
  fclose(stat);
  const char *after_name = strrchr(text, ')');
  return after_name && strlen(after_name) > 4 ? atoi(after_name + 4) : 0;
}

/* For kernels built without the list of children. */
static int list_children_slowly(pid_t *children) {
  DIR *processes = opendir("/proc");
  int count = 0;
  for (struct dirent *entry; processes && count < MAX_LISTED && (entry = readdir(processes));) {
    pid_t process = atoi(entry->d_name);
    if (process > 0 && parent_of(process) == getpid()) children[count++] = process;
  }
  if (processes) closedir(processes);
  return count;
}

static void end_children(int tolerated, pid_t spared) {
  static pid_t children[MAX_LISTED];
  int count = list_children_quickly(children);
  if (count < 0) count = list_children_slowly(children);
  for (int i = 0; count > tolerated && i < count; i++) {
    if (children[i] == spared) continue;
    kill(-children[i], SIGKILL);
    kill(children[i], SIGKILL);
  }
}

/* Returns when the target has ended, cgfuzz has gone, or a signal says to stop. */
static void watch(pid_t target, int signals) {
  for (;;) {
    struct pollfd events[] = {{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}};
    if (poll(events, 2, 250) == 0) end_children(TOLERATED_ORPHANS, target);
    if (events[0].revents) return;
    struct signalfd_siginfo signal;
    if (events[1].revents && read(signals, &signal, sizeof signal) > 0 && signal.ssi_signo != SIGCHLD) return;
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != target) continue;
      send(STDIN_FILENO, &status, sizeof status, MSG_NOSIGNAL);
      return;
    }
  }
}

static bool was_locked_out;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)place;
  if (remove(path) == 0) return 0;
  /* The target took our permissions away: give them back for the next pass. */
  if (type == FTW_DP || type == FTW_DNR) was_locked_out |= chmod(path, 0700) == 0;
  return 0;
}

static void remove_folder(const char *path) {
  int passes = 0;
  do {
    was_locked_out = false;
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
  } while (was_locked_out && ++passes < 16);
}

static pid_t launch(char **argv) {
  if (mkdir(argv[1], 0700) != 0) cgfuzz_fail("cannot make the scratch folder; set TMPDIR to a writable folder");
  if (chdir(argv[1]) != 0 || mkdir("work", 0700) != 0) {
    perror("cgfuzz runtime: cannot use the scratch folder");
    return -1;
  }
  pid_t target;
  for (unsigned tries = 0; (target = fork()) < 0 && cgfuzz_may_retry(&tries);) continue;
  if (target == 0) start_target(argv[2], argv[3], argv + 4);
  if (target < 0) perror("cgfuzz runtime: cannot fork");
  return target;
}

/* The cgfuzz thread that started us may be pinned to one processor, but a target must see them all. */
static void take_processors_of_main_thread(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(getppid(), sizeof allowed, &allowed) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

int main(int argc, char **argv) {
  if (argc < 5) return 2;
  setsid(); /* Ctrl-C is for cgfuzz, which then ends its targets in order */
  take_processors_of_main_thread();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  signal(SIGCHLD, SIG_DFL);
  sigset_t watched;
  sigemptyset(&watched);
  const int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&watched, numbers[i]);
  sigprocmask(SIG_BLOCK, &watched, NULL);
  int signals = signalfd(-1, &watched, SFD_CLOEXEC);
  receive_descriptors();

  pid_t target = launch(argv);
  close(CGFUZZ_CHANNEL_FD);
  close(CGFUZZ_MEMORY_FD);
  if (target > 0) watch(target, signals);

  /* The children of each killed process are reparented to the keeper, so this repeats until none is left. */
  do end_children(0, 0);
  while (wait(NULL) > 0 || errno == EINTR);
  remove_folder(argv[1]);
  return 0;
}
