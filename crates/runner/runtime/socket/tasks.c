/* Tells from /proc whether any thread or process of the server still has work. This sees a server that waits in
   stdio, on a condition variable or for a child, none of which goes through a function of ours. */
#include "socket.h"

#include <fcntl.h>
#include <linux/futex.h>

enum {
  MAX_TASKS = 1024,
  BUSY_POLL_LOOKS = 256, /* a running thread that has found nothing this often is only polling */
  CONTENDED = 2,         /* the value of a mutex for which a thread waits */
  BYSTANDER_US = 50000,
};

static struct task {
  pid_t process, thread;
  char state;
  bool takes_signal;
} tasks[MAX_TASKS];
static size_t task_count, process_count;
static uint64_t fingerprint; /* changes whenever a task has run */
static pid_t server;

/* The threads that were there before the client, and those of them that were sleeping, as a timer's thread does. */
static struct {
  pid_t thread;
  bool sleeps;
} elders[MAX_TASKS];
static size_t elder_count;
static uint64_t bystander_deadline;

static bool read_about(pid_t process, pid_t thread, const char *name, char *text, size_t size) {
  char path[96], *end = cgfuzz_put_number(cgfuzz_put_text(path, "/proc/"), (uint64_t)process);
  end = cgfuzz_put_number(cgfuzz_put_text(end, "/task/"), (uint64_t)thread);
  cgfuzz_put_text(cgfuzz_put_text(end, "/"), name);
  return cgfuzz_read_text(path, text, size);
}

/* The field that follows `name`. The fields are looked for in their order, so `text` moves on. */
static uint64_t take_field(const char **text, const char *name, unsigned base) {
  const char *value = cgfuzz_after_text(*text, name);
  if (value) *text = value;
  return cgfuzz_take_number(&value, base);
}

/* Returns how many threads its process has, or 0 if it is gone. */
static unsigned add_task(pid_t process, pid_t thread) {
  static char status[8192];
  if (task_count == MAX_TASKS || !read_about(process, thread, "status", status, sizeof status)) return 0;
  const char *text = cgfuzz_after_text(status, "\nState:\t");
  if (!text) return 0;
  const char state = *text;
  const unsigned threads = (unsigned)take_field(&text, "\nThreads:", 10);
  const uint64_t blocked = take_field(&text, "\nSigBlk:", 16), caught = take_field(&text, "\nSigCgt:", 16);
  const uint64_t switches = take_field(&text, "\nvoluntary_ctxt_switches:", 10);
  const bool has_ended = state == 'Z' || state == 'X';
  tasks[task_count++] = (struct task){process, thread, has_ended ? 'Z' : state, !has_ended && (caught & ~blocked) >> (CGFUZZ_FINISH_SIGNAL - 1) & 1};
  if (!has_ended) fingerprint += cgfuzz_mix(cgfuzz_mix((uint64_t)thread, switches), take_field(&text, "\nnonvoluntary_ctxt_switches:", 10));
  return threads;
}

static void add_other_thread(int thread, void *process) {
  if (thread != *(pid_t *)process) add_task(*(pid_t *)process, thread);
}

static void add_process(pid_t process) {
  char path[48];
  const unsigned threads = add_task(process, process);
  process_count += threads > 0;
  if (threads < 2) return;
  cgfuzz_put_text(cgfuzz_put_number(cgfuzz_put_text(path, "/proc/"), (uint64_t)process), "/task");
  cgfuzz_for_each_number_in(path, add_other_thread, &process);
}

/* Lists the server's tasks, parents first. Returns false if the server has ended. */
static bool list_tasks(void) {
  static char children[4096];
  const size_t earlier_count = task_count, earlier_processes = process_count;
  task_count = process_count = fingerprint = 0;
  add_process(server);
  if (!task_count || (task_count == 1 && tasks[0].state == 'Z')) {
    /* The descendants of the last list are still to be killed. */
    task_count = earlier_count;
    process_count = earlier_processes;
    return false;
  }
  for (size_t i = 0; i < task_count; i++) {
    if (tasks[i].state == 'Z' || !read_about(tasks[i].process, tasks[i].thread, "children", children, sizeof children)) continue;
    const char *text = children;
    for (pid_t child; (child = (pid_t)cgfuzz_take_number(&text, 10));)
      if (child != cgfuzz_meeting->client_process) add_process(child);
  }
  return true;
}

/* ---- Why a thread is asleep ---- */

enum wait { FOR_SOCKET, FOR_TIME, FOR_LOCK, FOR_OUTPUT, FOR_OTHER };

static bool is_socket(const struct task *task, uint64_t fd) {
  char path[64], link[8] = "";
  cgfuzz_put_number(cgfuzz_put_text(cgfuzz_put_number(cgfuzz_put_text(path, "/proc/"), (uint64_t)task->thread), "/fd/"), fd);
  return syscall(SYS_readlinkat, AT_FDCWD, path, link, sizeof link - 1) < 0 || cgfuzz_after_prefix(link, "socket:");
}

/* Where the kernel does not tell, the thread is taken to wait for the client, so that no hang is made up. */
static enum wait wait_of(const struct task *task) {
  char call[256];
  const char *text = call;
  if (task->state != 'S' || cgfuzz_meeting->waiters[task->thread % CGFUZZ_LOOK_SLOTS] == task->thread) return FOR_SOCKET;
  if (!read_about(task->process, task->thread, "syscall", call, sizeof call)) return FOR_SOCKET;
  if (*call == 'r') return FOR_OUTPUT; /* it is running again, which counts the same */
  const uint64_t number = cgfuzz_take_number(&text, 10), first = cgfuzz_take_number(&text, 16);
  const uint64_t second = cgfuzz_take_number(&text, 16), third = cgfuzz_take_number(&text, 16), fourth = cgfuzz_take_number(&text, 16);
  switch (number) {
#ifdef SYS_pause
  case SYS_pause:
#endif
  case SYS_nanosleep:
  case SYS_clock_nanosleep: return FOR_TIME;
#ifdef SYS_poll
  case SYS_poll:
#endif
  case SYS_ppoll: return (uint32_t)second ? FOR_SOCKET : FOR_TIME;
#ifdef SYS_select
  case SYS_select:
#endif
  case SYS_pselect6: return (uint32_t)first ? FOR_SOCKET : FOR_TIME;
  case SYS_futex: return (second & FUTEX_CMD_MASK) == FUTEX_WAIT && (uint32_t)third == CONTENDED && !fourth ? FOR_LOCK : FOR_OTHER;
  case SYS_read:
  case SYS_readv: return is_socket(task, (uint32_t)first) ? FOR_SOCKET : FOR_OTHER;
  case SYS_write:
  case SYS_writev: return is_socket(task, (uint32_t)first) ? FOR_SOCKET : FOR_OUTPUT;
  case SYS_wait4:
  case SYS_waitid:
  case SYS_flock:
  case SYS_fcntl:
  case SYS_openat:
  case SYS_rt_sigsuspend:
  case SYS_rt_sigtimedwait: return FOR_OTHER;
  default: return FOR_SOCKET;
  }
}

static uint32_t looks_of(const struct task *task) { return cgfuzz_meeting->looks[task->thread % CGFUZZ_LOOK_SLOTS]; }

/* Called when the client has done something, which a polling thread has yet to find. */
void cgfuzz_forget_looks(void) {
  for (size_t i = 0; i < CGFUZZ_LOOK_SLOTS; i++) cgfuzz_meeting->looks[i] = 0;
}

static bool is_elder(const struct task *task, bool only_if_it_slept) {
  for (size_t i = 0; i < elder_count; i++)
    if (elders[i].thread == task->thread) return elders[i].sleeps || !only_if_it_slept;
  return false;
}

/* A thread that sleeps beside the one that reads may be doing a part of the work, or be a timer that never stops. It is
   waited for a little. Once one has outlasted that, the server is known to have such a timer. */
static bool is_worth_waiting_for(void) {
  static bool has_timer_thread;
  if (!bystander_deadline) bystander_deadline = cgfuzz_now_us() + BYSTANDER_US;
  has_timer_thread |= cgfuzz_now_us() > bystander_deadline;
  return !has_timer_thread;
}

static bool is_stuck(const struct task *task, enum wait wait, enum cgfuzz_scrutiny scrutiny) {
  const bool is_reader = task->thread == cgfuzz_meeting->reader;
  switch (wait) {
  case FOR_OUTPUT: return true;
  case FOR_LOCK: return scrutiny >= CGFUZZ_AFTER_CLOSE && !is_elder(task, true);
  case FOR_TIME:
    if (scrutiny < CGFUZZ_AFTER_CLOSE || is_elder(task, true)) return false;
    if (scrutiny == CGFUZZ_AFTER_CLOSE) return task->thread != server && is_worth_waiting_for();
    /* No reader is known if stdio reads, and then this may be the one. */
    return is_reader || (scrutiny == CGFUZZ_WHILE_OPEN && (!cgfuzz_meeting->reader || is_worth_waiting_for()));
  /* A thread of a pool may rightly go back to waiting for work. One that was made for this client may not. */
  case FOR_OTHER: return scrutiny == CGFUZZ_WHILE_OPEN && is_reader && task->thread != server && !is_elder(task, false);
  default: return false;
  }
}

/* A thread that is asleep, yet not for want of a client. NULL if there is none. */
static const struct task *find_stuck(enum cgfuzz_scrutiny scrutiny) {
  bool is_anyone_listening = false;
  for (const struct task *task = tasks + task_count; task-- > tasks;) {
    if (task->state == 'Z') continue;
    enum wait wait = wait_of(task);
    if (wait == FOR_TIME && looks_of(task) > 1) wait = FOR_SOCKET; /* it polls on a timer */
    if (is_stuck(task, wait, scrutiny)) return task;
    is_anyone_listening |= wait == FOR_SOCKET;
  }
  return scrutiny >= CGFUZZ_BETWEEN_MESSAGES && !is_anyone_listening ? tasks : NULL;
}

/* ---- For the client ---- */

void cgfuzz_watch_tasks(pid_t process) {
  server = process;
  task_count = process_count = elder_count = bystander_deadline = 0;
  cgfuzz_forget_looks();
}

/* Takes the place of a list, for a server that has said that it has one thread and no children. */
void cgfuzz_assume_lone_server(void) {
  tasks[0] = (struct task){server, server, 'S', true};
  task_count = process_count = 1;
}

static const struct task *find_running(bool *has_poller) {
  for (const struct task *task = tasks + task_count; task-- > tasks;) {
    if (task->state == 'S' || task->state == 'Z') continue;
    if (task->state != 'R' || looks_of(task) < BUSY_POLL_LOOKS) return task;
    *has_poller = true;
  }
  return NULL;
}

enum cgfuzz_activity cgfuzz_examine_tasks(enum cgfuzz_scrutiny scrutiny, pid_t *busy) {
  bool has_poller = false;
  if (!list_tasks()) return CGFUZZ_GONE;
  const struct task *task = find_running(&has_poller);
  if (!task) task = find_stuck(scrutiny);
  if (!task && scrutiny == CGFUZZ_BEFORE_INPUT && task_count > 1)
    for (elder_count = 0; elder_count < task_count; elder_count++) {
      const enum wait wait = wait_of(&tasks[elder_count]);
      elders[elder_count].thread = tasks[elder_count].thread;
      elders[elder_count].sleeps = wait == FOR_TIME || wait == FOR_LOCK;
    }
  /* The list is no snapshot: a task that was seen asleep may have been woken by one that was seen later. */
  if (!task && task_count > 1) {
    const uint64_t before = fingerprint;
    if (!list_tasks()) return CGFUZZ_GONE;
    task = find_running(&has_poller) ?: fingerprint == before || has_poller ? NULL : tasks;
  }
  if (task) *busy = task->thread;
  return task ? CGFUZZ_BUSY : CGFUZZ_IDLE;
}

bool cgfuzz_is_alone(void) { return process_count <= 1; }

bool cgfuzz_is_gone(pid_t process) {
  static char status[8192];
  const char *text = read_about(process, process, "status", status, sizeof status) ? cgfuzz_after_text(status, "\nState:\t") : NULL;
  return !text || ((*text == 'Z' || *text == 'X') && take_field(&text, "\nThreads:", 10) < 2);
}

/* A thread in `sigwait` seems to take the signal, but would hand it to the program. */
static bool is_in_sigwait(const struct task *task) {
  char call[256];
  return task_count > 1 && read_about(task->process, task->thread, "syscall", call, sizeof call) &&
         cgfuzz_take_number(&(const char *){call}, 10) == SYS_rt_sigtimedwait;
}

static bool signal_task(const struct task *task) {
  return task->takes_signal && !is_in_sigwait(task) && syscall(SYS_tgkill, task->process, task->thread, CGFUZZ_FINISH_SIGNAL) == 0;
}

/* Returns whether any has been asked for its coverage. A program that the server has executed has none. */
bool cgfuzz_signal_descendants(void) {
  pid_t last = server;
  for (const struct task *task = tasks; task < tasks + task_count; task++)
    if (task->process != server && task->process != last && signal_task(task)) last = task->process;
  return last != server;
}

bool cgfuzz_signal_server(void) {
  for (const struct task *task = tasks; task < tasks + task_count; task++)
    if (task->process == server && signal_task(task)) return true;
  return false;
}

/* One that has left the server's process group would outlive the input. */
void cgfuzz_kill_descendants(void) {
  for (const struct task *task = tasks; task < tasks + task_count; task++)
    if (task->process != server && task->thread == task->process && task->state != 'Z') syscall(SYS_kill, task->process, SIGKILL);
}
