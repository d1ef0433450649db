/* Reports what no sanitizer reports, in the sanitizers' format, and skips the report of a known crash.

   Printing a report costs several times as much as the fork that follows it. So a fatal error first
   hashes its raw stack, and if cgfuzz already has a report under that key, the process just exits. */
#include "runtime.h"

#include <errno.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

enum {
  REPORT_FRAMES = 200,
  KEY_FRAMES = 32, /* a Rust panic is some 20 frames above the code that raised it */
  KEPT_PANICS = 4,
};

volatile bool cgfuzz_sanitizer_reported;

static const struct {
  int number;
  const char *name;
} fatal_signals[] = {{SIGSEGV, "SEGV"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"}, {SIGILL, "ILL"},
                     {SIGTRAP, "TRAP"}, {SIGABRT, "ABRT"}, {SIGSYS, "SYS"}};
enum { FATAL_SIGNALS = sizeof fatal_signals / sizeof *fatal_signals };
static struct sigaction earlier_actions[FATAL_SIGNALS];

static char program_path[4096];
static uintptr_t frames[REPORT_FRAMES];
static int frame_count, frame_limit;
static bool keeps_frames; /* the next report prints `frames` as they are */

/* The latest Rust panics. A panic that is caught may be resumed, or passed on by `join().unwrap()`. */
static struct cgfuzz_stack panics[KEPT_PANICS];
static unsigned panic_count;

/* ---- Stacks ---- */

static _Unwind_Reason_Code cgfuzz_take_frame(struct _Unwind_Context *context, void *unused) {
  (void)unused;
  int interrupted = 0;
  uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
  if (interrupted) frame_count = 0; /* what came before is the signal handler */
  if (address) frames[frame_count++] = address - !interrupted;
  return frame_count < frame_limit ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void cgfuzz_unwind(int limit) {
  if (keeps_frames) return;
  frame_count = 0;
  frame_limit = limit;
  _Unwind_Backtrace(cgfuzz_take_frame, NULL);
}

/* The Rust panic that came `age` panics before the latest, or NULL. */
static const struct cgfuzz_stack *past_panic(unsigned age) {
  return age < panic_count && age < KEPT_PANICS ? &panics[(panic_count - 1 - age) % KEPT_PANICS] : NULL;
}

/* Whether `frames` ends in `stack`, as it does when an exception finds no handler and nothing is unwound. */
static bool is_still_on_stack(const struct cgfuzz_stack *stack) {
  for (int start = 0; start < frame_count; start++) {
    int same = 1; /* the first frame is __cxa_throw, which has moved on to another call */
    while (same < stack->count && start + same <= frame_count && frames[start + same - 1] == stack->frames[same]) same++;
    if (same == stack->count || (same > 2 && start + same > frame_count)) return true;
  }
  return false;
}

/* Whether an exception or a panic began somewhere that the present stack does not show. */
static bool cgfuzz_has_lost_origin(void) {
  const struct cgfuzz_handled handled = cgfuzz_handled_exception();
  if (handled.cause || past_panic(0)) return true;
  if (!handled.thrown) return false;
  cgfuzz_unwind(REPORT_FRAMES);
  return !is_still_on_stack(handled.thrown);
}

/* ---- Output, safe in a signal handler ---- */

static char line[4608];
static size_t line_length;

static void put(const volatile char *text) {
  while (*text && line_length < sizeof line - 1) line[line_length++] = *text++;
}

static void put_number(uint64_t number, unsigned base) {
  if (number >= base) put_number(number / base, base);
  put((char[]){"0123456789abcdef"[number % base], 0});
}

static void end_line(void) {
  line[line_length++] = '\n';
  syscall(SYS_write, CGFUZZ_REPORT_FD, line, line_length);
  line_length = 0;
}

static void begin_line(const char *text) {
  put("==");
  put_number((uint64_t)syscall(SYS_getpid), 10);
  put("==");
  put(text);
}

static int put_module(struct dl_phdr_info *module, size_t size, void *address) {
  (void)size;
  uintptr_t offset = (uintptr_t)address - module->dlpi_addr;
  for (int i = 0; i < module->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || offset - segment->p_vaddr >= segment->p_memsz) continue;
    put(*module->dlpi_name ? module->dlpi_name : program_path);
    put("+0x");
    put_number(offset, 16);
    return 1;
  }
  return 0;
}

static void put_frames(const uintptr_t *addresses, int count) {
  for (int i = 0; i < count; i++) {
    put("    #");
    put_number((uint64_t)i, 10);
    put(" 0x");
    put_number(addresses[i], 16);
    put("  (");
    if (!dl_iterate_phdr(put_module, (void *)addresses[i])) put("<unknown module>");
    put(")");
    end_line();
  }
  end_line();
}

/* report/sanitizer.rs knows these stacks by their titles. */
static void put_stack(const char *title, const struct cgfuzz_stack *stack) {
  if (!stack || !stack->count) return;
  put(title);
  end_line();
  put_frames(stack->frames, stack->count);
}

static void cgfuzz_finish_report(const char *kind, bool shows_origins) {
  cgfuzz_unwind(REPORT_FRAMES);
  put_frames(frames, frame_count);
  if (shows_origins) {
    const struct cgfuzz_handled handled = cgfuzz_handled_exception();
    if (handled.thrown && !is_still_on_stack(handled.thrown)) put_stack("The exception was thrown here:", handled.thrown);
    put_stack("It was thrown while handling one from here:", handled.cause);
    for (unsigned age = keeps_frames; past_panic(age); age++) put_stack("An earlier panic began here:", past_panic(age));
  }
  put("SUMMARY: cgfuzz: ");
  for (; *kind && *kind != ' '; kind++) put((char[]){*kind, 0});
  end_line();
}

static void begin_report(const char *kind) {
  cgfuzz_flush_stdout();
  line_length = 0;
  end_line(); /* the program's own output may have stopped in mid-line */
  begin_line("ERROR: cgfuzz: ");
  put(kind);
}

/* ---- Repeats ---- */

static uint64_t mix_stack(uint64_t key, const struct cgfuzz_stack *stack) {
  for (int i = 0; stack && i < stack->count && i < KEY_FRAMES; i++) key = cgfuzz_mix(key, stack->frames[i]);
  return key;
}

static void cgfuzz_exit_if_known(uint64_t key) {
  volatile struct cgfuzz_control *control = cgfuzz_control;
  if (!control || control->crash_key) return;
  /* The child of AFL's fork server can crash before its id is stored in `control->child`. */
  if (control->child && control->child != (uint32_t)syscall(SYS_getpid)) return;
  control->crash_key = 1; /* unwinding a smashed stack can fault, and must not be tried twice */
  cgfuzz_unwind(KEY_FRAMES);
  for (int i = 0; i < frame_count; i++) key = cgfuzz_mix(key, frames[i]);
  const struct cgfuzz_handled handled = cgfuzz_handled_exception();
  key = mix_stack(mix_stack(key, handled.thrown), handled.cause);
  for (unsigned age = 0; past_panic(age); age++) key = mix_stack(key, past_panic(age));
  uint32_t short_key = (uint32_t)key | 1u << 31;
  control->crash_key = short_key;
  if (control->known_crashes[short_key % CGFUZZ_KNOWN_SLOTS] != short_key) return;
  control->crash_known = 1;
  cgfuzz_exit(CGFUZZ_REPORT_STATUS);
}

static uint64_t mix_heap_stack(uint64_t key, size_t (*get)(void *, void **, size_t, int *)) {
  void *stack[8];
  int thread;
  size_t count = get ? get(cgfuzz_program.__asan_get_report_address(), stack, 8, &thread) : 0;
  for (size_t i = 0; i < count; i++) key = cgfuzz_mix(key, (uintptr_t)stack[i]);
  return key;
}

/* Only a bad access is identified well enough by its stacks to be silenced. Other errors are always
   printed. */
CGFUZZ_EXPORT void cgfuzz_on_asan_error(void) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  cgfuzz_trace_crash();
  cgfuzz_flush_stdout();
  if (!program->__asan_get_report_address || !program->__asan_get_report_address()) return;
  uint64_t key = (uintptr_t)program->__asan_get_report_description();
  key = mix_heap_stack(key, program->__asan_get_alloc_stack);
  cgfuzz_exit_if_known(mix_heap_stack(key, program->__asan_get_free_stack));
}

/* Weak, so that a program that defines this hook still links. cgfuzz's --defsym then selects ours. */
CGFUZZ_EXPORT __attribute__((weak, alias("cgfuzz_on_asan_error"))) void __asan_on_error(void);

void cgfuzz_report(const char *before, uint64_t number, const char *after) {
  cgfuzz_trace_crash();
  cgfuzz_exit_if_known((uintptr_t)before);
  begin_report(before);
  put_number(number, 10);
  put(after);
  end_line();
  cgfuzz_finish_report(before, true);
}

/* ---- Rust panics, which may yet be caught ---- */

void cgfuzz_note_panic(void) {
  static bool is_busy; /* several threads can panic at once */
  if (__atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
  cgfuzz_unwind(CGFUZZ_STACK_FRAMES);
  struct cgfuzz_stack *panic = &panics[panic_count++ % KEPT_PANICS];
  for (panic->count = 0; panic->count < frame_count; panic->count++) panic->frames[panic->count] = frames[panic->count];
  __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

/* Reports the last panic as the abort that it would be in a fuzzing build. */
bool cgfuzz_report_panic(void) {
  const struct cgfuzz_stack *panic = past_panic(0);
  if (!panic) return false;
  for (frame_count = 0; frame_count < panic->count; frame_count++) frames[frame_count] = panic->frames[frame_count];
  keeps_frames = true;
  cgfuzz_report("ABRT on unknown address 0x", 0, "");
  return true;
}

/* ---- Signals ---- */

struct fault {
  uintptr_t instruction, stack_pointer;
  const char *access; /* or NULL */
  bool was_waiting;   /* the signal has interrupted a system call */
};

static struct fault describe_fault(const ucontext_t *context) {
#if defined(__x86_64__)
  const greg_t *registers = context->uc_mcontext.gregs;
  return (struct fault){(uintptr_t)registers[REG_RIP], (uintptr_t)registers[REG_RSP],
                        registers[REG_ERR] & 2 ? "WRITE" : "READ", registers[REG_RAX] == -EINTR};
#elif defined(__aarch64__)
  return (struct fault){context->uc_mcontext.pc, context->uc_mcontext.sp, NULL, (long)context->uc_mcontext.regs[0] == -EINTR};
#endif
}

static void cgfuzz_report_signal(int slot, const siginfo_t *info, struct fault fault) {
  const int number = fatal_signals[slot].number;
  const bool is_access = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
  /* For a non-canonical pointer the kernel gives address 0, which must not look like a null dereference. */
  const uintptr_t address = info->si_code == SI_KERNEL ? UINTPTR_MAX : is_access ? (uintptr_t)info->si_addr : fault.instruction;
  const bool overflowed = is_access && address + 4096 - fault.stack_pointer < 4096 + 0xffff;
  const char *kind = overflowed ? "stack-overflow" : fatal_signals[slot].name;
  begin_report(kind);
  put(overflowed ? " on address 0x" : " on unknown address 0x");
  put_number(address, 16);
  end_line();
  if (is_access && fault.access && !overflowed) {
    begin_line("The signal is caused by a ");
    put(fault.access);
    put(" memory access.");
    end_line();
  }
  cgfuzz_finish_report(kind, number == SIGABRT);
}

static void cgfuzz_on_fatal_signal(int number, siginfo_t *info, void *context) {
  int slot = 0;
  while (fatal_signals[slot].number != number) slot++;
  const struct sigaction *earlier = &earlier_actions[slot];
  const bool near_null = info->si_code != SI_KERNEL && (uintptr_t)info->si_addr < 4096;
  cgfuzz_trace_crash();
  cgfuzz_exit_if_known((uint64_t)number * 2 + (number == SIGSEGV && near_null));
  cgfuzz_flush_stdout();
  /* A sanitizer's report says more, except about where an exception came from. */
  if (cgfuzz_program.__sanitizer_print_stack_trace && earlier->sa_flags & SA_SIGINFO &&
      !(number == SIGABRT && cgfuzz_has_lost_origin())) {
    earlier->sa_sigaction(number, info, context);
    return;
  }
  cgfuzz_report_signal(slot, info, describe_fault(context));
  signal(number, SIG_DFL);
  raise(number);
}

/* The other signals that end a process by default. The real-time ones do too, and go by their numbers. */
static const char *const ending_signals[] = {
    [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGQUIT] = "SIGQUIT",     [SIGUSR1] = "SIGUSR1",
    [SIGUSR2] = "SIGUSR2", [SIGPIPE] = "SIGPIPE", [SIGALRM] = "SIGALRM",     [SIGTERM] = "SIGTERM",
    [SIGXCPU] = "SIGXCPU", [SIGXFSZ] = "SIGXFSZ", [SIGVTALRM] = "SIGVTALRM", [SIGPROF] = "SIGPROF",
    [SIGIO] = "SIGIO",     [SIGPWR] = "SIGPWR",   [SIGSTKFLT] = "SIGSTKFLT"};
enum { NAMED_SIGNALS = sizeof ending_signals / sizeof *ending_signals };
static pid_t first_process;

static void cgfuzz_on_ending_signal(int number, siginfo_t *info, void *context) {
  const pid_t self = (pid_t)syscall(SYS_getpid);
  /* A process that the program has forked may be meant to end by a signal. */
  const bool runs_input = cgfuzz_control ? !cgfuzz_control->child || cgfuzz_control->child == (uint32_t)self : self == first_process;
  const bool was_sent = info->si_code == SI_USER || info->si_code == SI_TKILL || info->si_code == SI_QUEUE;
  if (runs_input && (!was_sent || info->si_pid == self)) {
    const char numbered[] = {'S', 'I', 'G', (char)('0' + number / 10), (char)('0' + number % 10), 0};
    const char *name = number < NAMED_SIGNALS ? ending_signals[number] : numbered;
    cgfuzz_trace_crash();
    cgfuzz_exit_if_known((uint64_t)number * 2);
    begin_report(name);
    if (!was_sent && !describe_fault(context).was_waiting) put(" at an arbitrary point");
    end_line();
    cgfuzz_finish_report(name, false);
  }
  signal(number, SIG_DFL);
  raise(number);
}

/* A signal that the program ignores or handles is left as it is. */
static void catch_ending_signals(void) {
  static struct sigaction ending = {.sa_sigaction = cgfuzz_on_ending_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  static struct sigaction current;
  first_process = getpid();
  sigfillset(&ending.sa_mask);
  for (int number = 1; number < CGFUZZ_CALLER_SIGNAL; number++) {
    const bool ends = number < NAMED_SIGNALS ? ending_signals[number] != NULL : number >= SIGRTMIN;
    if (ends && sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_DFL) sigaction(number, &ending, NULL);
  }
}

static void cgfuzz_on_interrupt(int number) {
  (void)number;
  const int saved = errno;
  const bool is_memory = cgfuzz_control && cgfuzz_control->interrupt == CGFUZZ_OUT_OF_MEMORY;
  const char *kind = is_memory ? "out-of-memory (resident memory over the limit)" : "timeout";
  begin_report(kind);
  end_line();
  cgfuzz_finish_report(kind, false);
  errno = saved;
}

void cgfuzz_catch_crashes(void) {
  syscall(SYS_readlinkat, -100, "/proc/self/exe", program_path, sizeof program_path - 1);
  cgfuzz_unwind(KEY_FRAMES); /* the unwinder sets itself up once here, not in every child */

  static char handler_stack[256 << 10];
  static stack_t alternate;
  sigaltstack(NULL, &alternate);
  if (alternate.ss_flags & SS_DISABLE) {
    alternate = (stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack};
    sigaltstack(&alternate, NULL);
  }

  static struct sigaction fatal = {.sa_sigaction = cgfuzz_on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  static struct sigaction interrupt = {.sa_handler = cgfuzz_on_interrupt, .sa_flags = SA_RESTART | SA_ONSTACK};
  static struct sigaction current;
  sigaddset(&fatal.sa_mask, CGFUZZ_INTERRUPT_SIGNAL);
  for (int slot = 0; slot < FATAL_SIGNALS; slot++) {
    sigaction(fatal_signals[slot].number, NULL, &current);
    if (current.sa_sigaction != cgfuzz_on_fatal_signal)
      sigaction(fatal_signals[slot].number, &fatal, &earlier_actions[slot]);
  }
  sigaction(CGFUZZ_INTERRUPT_SIGNAL, &interrupt, NULL);
  /* Python raises KeyboardInterrupt only if it finds SIGINT untouched, and its runtime takes its own stacks. */
  if (!getenv("CGFUZZ_PYTHON_MODE")) catch_ending_signals();
  cgfuzz_watch_exceptions();
  cgfuzz_watch_stdout();
}
