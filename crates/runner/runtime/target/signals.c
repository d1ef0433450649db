/* Decides which signals are crashes.

   The runtime's handler stays in place for the fatal signals, whatever the program asks for, and calls the
   program's handler itself. If that one mends the fault or jumps away, as a garbage collector or a probe of the
   processor does, the program goes on. If it ends the process instead, the fault is reported. */
#include "runtime.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum {
  FUTILE_RETURNS = 16, /* a handler that returns to the same unmended fault this often never stops */
  SEARCHED_FRAMES = 256,
};

static const char *const fatal_signals[] = {[SIGSEGV] = "SEGV", [SIGBUS] = "BUS",   [SIGFPE] = "FPE", [SIGILL] = "ILL",
                                            [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT", [SIGSYS] = "SYS"};
/* The other signals that end a process by default. The real-time ones do too, and go by their numbers. */
static const char *const ending_signals[] = {
    [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGQUIT] = "SIGQUIT",     [SIGUSR1] = "SIGUSR1",
    [SIGUSR2] = "SIGUSR2", [SIGPIPE] = "SIGPIPE", [SIGALRM] = "SIGALRM",     [SIGTERM] = "SIGTERM",
    [SIGXCPU] = "SIGXCPU", [SIGXFSZ] = "SIGXFSZ", [SIGVTALRM] = "SIGVTALRM", [SIGPROF] = "SIGPROF",
    [SIGIO] = "SIGIO",     [SIGPWR] = "SIGPWR",   [SIGSTKFLT] = "SIGSTKFLT"};
enum {
  FATAL_SIGNALS = sizeof fatal_signals / sizeof *fatal_signals,
  NAMED_SIGNALS = sizeof ending_signals / sizeof *ending_signals,
};

typedef void handler_fn(int, siginfo_t *, void *);

/* By fatal signal: the action that the program believes to be in place, and the sanitizer's handler or NULL. */
static struct sigaction program_actions[FATAL_SIGNALS];
static handler_fn *sanitizer_handlers[FATAL_SIGNALS];
static bool stands_in; /* the program's calls of `sigaction` cannot displace the runtime's handlers */
static pid_t first_process;

/* What a signal handler is given. */
struct delivery {
  int number;
  siginfo_t *info;
  ucontext_t *context;
};

/* The signal for which this thread last entered a handler of the program's, unless that has returned. */
static __thread __attribute__((tls_model("initial-exec"))) const struct delivery *handled;

bool cgfuzz_has_unmended_fault;

const char *cgfuzz_fatal_signal_name(int number) { return number > 0 && number < FATAL_SIGNALS ? fatal_signals[number] : NULL; }

static bool is_ending(int number) {
  return number < NAMED_SIGNALS ? number > 0 && ending_signals[number] : number >= SIGRTMIN && number < CGFUZZ_CALLER_SIGNAL;
}

struct cgfuzz_fault cgfuzz_describe_fault(const void *context) {
  const mcontext_t *machine = &((const ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
  const greg_t *registers = machine->gregs;
  return (struct cgfuzz_fault){(uintptr_t)registers[REG_RIP], (uintptr_t)registers[REG_RSP],
                               registers[REG_ERR] & 2 ? "WRITE" : "READ", registers[REG_RAX] == -EINTR};
#elif defined(__aarch64__)
  return (struct cgfuzz_fault){machine->pc, machine->sp, NULL, (long)machine->regs[0] == -EINTR};
#endif
}

/* A signal set's first word is all that the kernel has of it. Sanitizers intercept the usual functions. */
static uint64_t bit_of(int number) { return (uint64_t)1 << (number - 1); }

static uint64_t bits_of(const sigset_t *set) { return *(const uint64_t *)set; }

static void change_mask(int how, uint64_t bits) {
  if (how != SIG_UNBLOCK && cgfuzz_has_breakpoints()) bits &= ~bit_of(SIGTRAP);
  syscall(SYS_rt_sigprocmask, how, &bits, NULL, sizeof bits);
}

static void die_of(int number) {
  static const struct sigaction default_action = {.sa_handler = SIG_DFL};
  cgfuzz_system_sigaction(number, &default_action, NULL);
  change_mask(SIG_UNBLOCK, bit_of(number));
  raise(number);
}

/* ---- The program's handlers ---- */

__attribute__((noinline, noclone)) static void cgfuzz_run_program_handler(handler_fn *handler, struct delivery signal) {
  handler(signal.number, signal.info, signal.context);
  __asm__ volatile(""); /* not a tail call, since this frame must stay on the stack */
}

struct frame_search {
  uintptr_t function;
  int frames_left;
  bool is_found;
};

static _Unwind_Reason_Code cgfuzz_match_frame(struct _Unwind_Context *context, void *argument) {
  struct frame_search *search = argument;
  search->is_found = _Unwind_GetRegionStart(context) == search->function;
  return search->is_found || !--search->frames_left ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static bool cgfuzz_is_on_stack(uintptr_t function) {
  struct frame_search search = {.function = function, .frames_left = SEARCHED_FRAMES};
  _Unwind_Backtrace(cgfuzz_match_frame, &search);
  return search.is_found;
}

/* A handler that has jumped away has left `handled` behind, so only the stack can tell. */
static bool cgfuzz_is_in_program_handler(void) { return handled && cgfuzz_is_on_stack((uintptr_t)cgfuzz_run_program_handler); }

/* After a call through a wild pointer there is no code to unwind from. This steps back into the caller, so that the
   report has its stack. */
static void undo_wild_call(struct delivery signal) {
  mcontext_t *machine = &signal.context->uc_mcontext;
  const bool is_fetch = signal.number == SIGSEGV && signal.info->si_code > 0 && signal.info->si_code != SI_KERNEL &&
                        (uintptr_t)signal.info->si_addr == cgfuzz_describe_fault(signal.context).instruction;
  if (!is_fetch) return;
#if defined(__x86_64__)
  const greg_t caller = *(const greg_t *)machine->gregs[REG_RSP] - 1;
  if (!_Unwind_FindEnclosingFunction((void *)caller)) return;
  machine->gregs[REG_RIP] = caller;
  machine->gregs[REG_RSP] += 8;
#elif defined(__aarch64__)
  machine->pc = machine->regs[30] - 4;
#endif
}

static void cgfuzz_report_fatal(struct delivery signal) {
  change_mask(SIG_BLOCK, bit_of(CGFUZZ_INTERRUPT_SIGNAL));
  /* The program's handler has failed or given up, and the bug is the fault that it was called for. */
  if (cgfuzz_is_in_program_handler()) signal = *handled;
  handled = NULL;
  cgfuzz_has_unmended_fault = false;
  const int number = signal.number;
  if (!sanitizer_handlers[number]) undo_wild_call(signal);
  /* A signal that was sent has the sender's process id in place of an address, and a small id would pass for null. */
  if ((number == SIGSEGV || number == SIGBUS) && signal.info->si_code <= 0) signal.info->si_addr = (void *)UINTPTR_MAX;
  const bool near_null = signal.info->si_code != SI_KERNEL && (uintptr_t)signal.info->si_addr < 4096;
  cgfuzz_begin_crash((uint64_t)number * 2 + (number == SIGSEGV && near_null));
  cgfuzz_flush_stdout();
  /* A sanitizer's report says more, except about where an exception came from. */
  if (sanitizer_handlers[number] && !(number == SIGABRT && cgfuzz_has_lost_origin()))
    sanitizer_handlers[number](number, signal.info, signal.context);
  else cgfuzz_report_signal(number, signal.info, signal.context);
  die_of(number);
}

/* Called when an input or its process ends. It returns only if no handler of the program's has hidden a crash. */
void cgfuzz_report_handled_fault(void) {
  if (cgfuzz_is_in_program_handler()) cgfuzz_report_fatal(*handled);
  if (cgfuzz_has_unmended_fault) cgfuzz_report_kept_fault();
}

static void cgfuzz_check_at_exit(int status, void *unused) {
  (void)status, (void)unused;
  cgfuzz_report_handled_fault();
}

static bool is_unmapped(struct delivery signal) {
  const uintptr_t page = (uintptr_t)signal.info->si_addr & -(uintptr_t)getpagesize();
  unsigned char is_resident;
  return signal.info->si_code == SI_KERNEL || (syscall(SYS_mincore, page, (size_t)1, &is_resident) != 0 && errno == ENOMEM);
}

/* Whether the instruction is sure to fault again, now that the program's handler has returned. */
static bool will_fault_again(struct delivery signal, uintptr_t instruction) {
  if (signal.info->si_code <= 0 || cgfuzz_describe_fault(signal.context).instruction != instruction) return false;
  return signal.number == SIGFPE || signal.number == SIGILL || (signal.number == SIGSEGV && is_unmapped(signal));
}

static bool is_pending(int number) {
  uint64_t pending = 0;
  syscall(SYS_rt_sigpending, &pending, sizeof pending);
  return pending & bit_of(number);
}

static bool is_handled_by_program(int number) {
  const struct sigaction *action = &program_actions[number];
  return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && action->sa_sigaction != sanitizer_handlers[number];
}

/* Calls the program's handler as the kernel would have. Returns whether the program can go on. */
static bool cgfuzz_offer_to_program(struct delivery signal) {
  static unsigned futile_returns;
  const int number = signal.number;
  struct sigaction *action = &program_actions[number];
  handler_fn *const handler = action->sa_sigaction;
  const struct cgfuzz_fault fault = cgfuzz_describe_fault(signal.context);
  const bool is_outermost = !cgfuzz_is_in_program_handler();
  /* A program may read where nothing is mapped, to see whether it can. It writes there only by mistake,
     unless its handler maps the page and returns. */
  const bool is_wild_write = number == SIGSEGV && signal.info->si_code == SEGV_MAPERR && fault.access &&
                             fault.access[0] == 'W' && !cgfuzz_has_unmended_fault;
  if (is_wild_write) cgfuzz_keep_fault(number, signal.info, signal.context);
  cgfuzz_has_unmended_fault |= is_wild_write;
  if (is_outermost) handled = &signal;
  const uint64_t own_bit = action->sa_flags & SA_NODEFER ? 0 : bit_of(number);
  change_mask(SIG_SETMASK, bits_of(&signal.context->uc_sigmask) | bits_of(&action->sa_mask) | own_bit);
  if (action->sa_flags & SA_RESETHAND) action->sa_handler = SIG_DFL;

  cgfuzz_run_program_handler(handler, signal);

  if (is_outermost) handled = NULL;
  if (is_wild_write) cgfuzz_has_unmended_fault = false;
  const int saved_errno = errno;
  futile_returns = will_fault_again(signal, fault.instruction) ? futile_returns + 1 : 0;
  /* A handler that raises its signal again means to die of it, and the new signal has lost the address. */
  const bool is_raised_again = !is_handled_by_program(number) && is_pending(number);
  errno = saved_errno;
  return futile_returns < FUTILE_RETURNS && !is_raised_again;
}

static void cgfuzz_on_fatal_signal(int number, siginfo_t *info, void *context) {
  const struct delivery signal = {number, info, context};
  if (number == SIGSEGV || number == SIGBUS) cgfuzz_leave_failed_unwinding();
  /* No handler can make `abort` return. */
  const bool is_abort = number == SIGABRT && program_actions[number].sa_handler != SIG_DFL &&
                        program_actions[number].sa_sigaction != sanitizer_handlers[number] &&
                        cgfuzz_is_on_stack((uintptr_t)abort);
  if (!is_abort && program_actions[number].sa_handler == SIG_IGN && info->si_code <= 0) return;
  if (!is_abort && is_handled_by_program(number) && cgfuzz_offer_to_program(signal)) return;
  cgfuzz_report_fatal(signal);
}

/* ---- Signals that end a process quietly ---- */

static void cgfuzz_on_ending_signal(int number, siginfo_t *info, void *context) {
  const pid_t self = (pid_t)syscall(SYS_getpid);
  /* A process that the program has forked may be meant to end by a signal. */
  const bool runs_input = cgfuzz_control ? !cgfuzz_control->child || cgfuzz_control->child == (uint32_t)self : self == first_process;
  const bool was_sent = info->si_code == SI_USER || info->si_code == SI_TKILL || info->si_code == SI_QUEUE;
  if (runs_input && (!was_sent || info->si_pid == self)) {
    cgfuzz_report_handled_fault();
    const char numbered[] = {'S', 'I', 'G', (char)('0' + number / 10), (char)('0' + number % 10), 0};
    const char *name = number < NAMED_SIGNALS ? ending_signals[number] : numbered;
    cgfuzz_report_ending_signal(number, name, !was_sent && !cgfuzz_describe_fault(context).was_waiting);
  }
  die_of(number);
}

static struct sigaction ending_action = {.sa_sigaction = cgfuzz_on_ending_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};

/* ---- Actions ---- */

/* What the program's `sigaction` does. It shows the program the actions that it would have without cgfuzz. */
int cgfuzz_sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
  if (stands_in && cgfuzz_fatal_signal_name(number)) {
    const struct sigaction before = program_actions[number];
    if (action) program_actions[number] = *action;
    if (earlier) *earlier = before;
    return 0;
  }
  const bool is_default = stands_in && action && action->sa_handler == SIG_DFL && is_ending(number);
  const int result = cgfuzz_system_sigaction(number, is_default ? &ending_action : action, earlier);
  if (result == 0 && earlier && earlier->sa_sigaction == cgfuzz_on_ending_signal) *earlier = (struct sigaction){0};
  return result;
}

/* Called once the program has blocked `set`. The kernel ends a process that faults while the signal is blocked, and
   calls no handler, so all such crashes would look alike. So would all hangs. */
void cgfuzz_unblock_faults(const sigset_t *set) {
  const uint64_t needed = bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) | bit_of(SIGILL) | bit_of(SIGTRAP) | bit_of(CGFUZZ_INTERRUPT_SIGNAL);
  if (stands_in && bits_of(set) & needed) change_mask(SIG_UNBLOCK, needed);
}

void cgfuzz_use_alternate_stack(void) {
  static char handler_stack[256 << 10];
  static stack_t alternate;
  sigaltstack(NULL, &alternate);
  if (!(alternate.ss_flags & SS_DISABLE)) return;
  alternate = (stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack};
  sigaltstack(&alternate, NULL);
}

static void catch_fatal_signals(void) {
  static struct sigaction fatal = {.sa_sigaction = cgfuzz_on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
  sigaddset(&fatal.sa_mask, CGFUZZ_INTERRUPT_SIGNAL);
  for (int number = 1; number < FATAL_SIGNALS; number++)
    if (fatal_signals[number]) cgfuzz_system_sigaction(number, &fatal, &program_actions[number]);
  /* A constructor may have set a handler too. A sanitizer's is the same for all these signals, and has these flags. */
  const int flags = SA_SIGINFO | SA_NODEFER;
  for (int number = 1; cgfuzz_program.__sanitizer_print_stack_trace && number < FATAL_SIGNALS; number++) {
    const struct sigaction *action = &program_actions[number];
    if ((action->sa_flags & flags) == flags && action->sa_sigaction == program_actions[SIGTRAP].sa_sigaction)
      sanitizer_handlers[number] = action->sa_sigaction;
  }
}

void cgfuzz_catch_signals(void) {
  static struct sigaction current;
  if (first_process) return;
  first_process = getpid();
  cgfuzz_interpose();
  cgfuzz_use_alternate_stack();
  catch_fatal_signals();
  /* Python raises KeyboardInterrupt only if it finds SIGINT untouched, and its runtime takes its own stacks. */
  if (getenv("CGFUZZ_PYTHON_MODE")) return;
  sigfillset(&ending_action.sa_mask);
  /* A signal that the program ignores or handles is left as it is. */
  for (int number = 1; number < NSIG; number++)
    if (is_ending(number) && cgfuzz_system_sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_DFL)
      cgfuzz_system_sigaction(number, &ending_action, NULL);
  on_exit(cgfuzz_check_at_exit, NULL);
  stands_in = true;
}
