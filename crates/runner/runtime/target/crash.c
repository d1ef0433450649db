/* Reports what no sanitizer reports, in the sanitizers' format, and skips the report of a known crash.

   Printing a report costs several times as much as the fork that follows it. So a fatal error first
   hashes its raw stack, and if cgfuzz already has a report under that key, the process just exits. */
#include "runtime.h"

#include <errno.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

enum {
  REPORT_FRAMES = 200,
  KEY_FRAMES = 32, /* a Rust panic is some 20 frames above the code that raised it */
  KEPT_PANICS = 4,
};

volatile bool cgfuzz_sanitizer_reported;
volatile long cgfuzz_crashing_thread;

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

/* At a return address that is in no code, the unwinder reads the memory there, and may fault. */
static volatile long unwinding_thread;
static void *after_unwinding[5];

/* The handler of faults calls this first. The frames up to the smashed one are then the whole stack. */
void cgfuzz_leave_failed_unwinding(void) {
  if (unwinding_thread == syscall(SYS_gettid)) __builtin_longjmp(after_unwinding, 1);
}

/* A handler of the program's may have raised its signal again. If that one were let in, it would be reported in place
   of the fault. */
static void discard_pending(uint64_t signals) {
  const struct timespec no_wait = {0, 0};
  while (syscall(SYS_rt_sigtimedwait, &signals, NULL, &no_wait, sizeof signals) > 0) {}
}

static void cgfuzz_unwind(int limit) {
  static uint64_t mask;
  const uint64_t faults = 1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1);
  if (keeps_frames) return;
  frame_count = 0;
  frame_limit = limit;
  if (cgfuzz_crashing_thread != syscall(SYS_gettid)) return (void)_Unwind_Backtrace(cgfuzz_take_frame, NULL);
  discard_pending(faults);
  syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &faults, &mask, sizeof mask);
  unwinding_thread = cgfuzz_crashing_thread;
  if (!__builtin_setjmp(after_unwinding)) _Unwind_Backtrace(cgfuzz_take_frame, NULL);
  unwinding_thread = 0;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

/* The Rust panic that came `age` panics before the latest, or NULL. */
static const struct cgfuzz_stack *past_panic(unsigned age) {
  return age < panic_count && age < KEPT_PANICS ? &panics[(panic_count - 1 - age) % KEPT_PANICS] : NULL;
}

static void cgfuzz_take_stack(struct cgfuzz_stack *stack) {
  cgfuzz_unwind(CGFUZZ_STACK_FRAMES);
  for (stack->count = 0; stack->count < frame_count; stack->count++) stack->frames[stack->count] = frames[stack->count];
}

/* Makes the next report show a stack that is gone. */
static void report_at(const struct cgfuzz_stack *stack) {
  for (frame_count = 0; frame_count < stack->count; frame_count++) frames[frame_count] = stack->frames[frame_count];
  keeps_frames = true;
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
bool cgfuzz_has_lost_origin(void) {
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

static void note_crash(void) {
  if (cgfuzz_runs_in_place) cgfuzz_leave_failure_to_fork();
  cgfuzz_crashing_thread = syscall(SYS_gettid);
  if (cgfuzz_control) cgfuzz_control->has_crashed = true;
  cgfuzz_trace_crash();
}

/* Returns only if the crash needs a report. `key` tells its kind from others with the same stack. */
void cgfuzz_begin_crash(uint64_t key) {
  note_crash();
  cgfuzz_exit_if_known(key);
}

/* MSan and TSan have no other hook for a report. */
void cgfuzz_on_sanitizer_death(void) {
  note_crash();
  cgfuzz_flush_stdout();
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
  cgfuzz_on_sanitizer_death();
  if (!program->__asan_get_report_address || !program->__asan_get_report_address()) return;
  uint64_t key = (uintptr_t)program->__asan_get_report_description();
  key = mix_heap_stack(key, program->__asan_get_alloc_stack);
  cgfuzz_exit_if_known(mix_heap_stack(key, program->__asan_get_free_stack));
}

/* Weak, so that a program that defines this hook still links. cgfuzz's --defsym then selects ours. */
CGFUZZ_EXPORT __attribute__((weak, alias("cgfuzz_on_asan_error"))) void __asan_on_error(void);

void cgfuzz_report(const char *before, uint64_t number, const char *after) {
  cgfuzz_begin_crash((uintptr_t)before);
  begin_report(before);
  put_number(number, 10);
  put(after);
  end_line();
  cgfuzz_finish_report(before, true);
}

/* For a harness that runs by itself, and has no sanitizer to print a stack with names. */
void cgfuzz_print_stack(void) {
  syscall(SYS_readlinkat, -100, "/proc/self/exe", program_path, sizeof program_path - 1);
  cgfuzz_unwind(REPORT_FRAMES);
  put_frames(frames, frame_count);
}

/* ---- Rust panics, which may yet be caught ---- */

void cgfuzz_note_panic(uint64_t exception_class) {
  const uint64_t rust = 0x4d4f5a0052555354u; /* "MOZ\0RUST", whose byte order varies with the version */
  if (exception_class != rust && exception_class != __builtin_bswap64(rust)) return;
  static bool is_busy; /* several threads can panic at once */
  if (__atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE)) return;
  cgfuzz_take_stack(&panics[panic_count++ % KEPT_PANICS]);
  __atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
}

/* Reports the last panic as the abort that it would be in a fuzzing build. */
bool cgfuzz_report_panic(void) {
  const struct cgfuzz_stack *panic = past_panic(0);
  if (!panic) return false;
  report_at(panic);
  cgfuzz_report("ABRT on unknown address 0x", 0, "");
  return true;
}

/* ---- Signals ---- */

static void report_fault(int number, const siginfo_t *info, struct cgfuzz_fault fault) {
  const bool is_access = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
  /* For a non-canonical pointer the kernel gives address 0, which must not look like a null dereference. */
  const uintptr_t address = info->si_code == SI_KERNEL ? UINTPTR_MAX : is_access ? (uintptr_t)info->si_addr : fault.instruction;
  const bool overflowed = is_access && address + 4096 - fault.stack_pointer < 4096 + 0xffff;
  const char *kind = overflowed ? "stack-overflow" : cgfuzz_fatal_signal_name(number);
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

void cgfuzz_report_signal(int number, const siginfo_t *info, const void *context) {
  report_fault(number, info, cgfuzz_describe_fault(context));
}

static struct {
  int number;
  siginfo_t info;
  struct cgfuzz_fault fault;
  struct cgfuzz_stack stack;
} kept;

/* Remembers the fault that is being handled, for a report after its stack has gone. */
void cgfuzz_keep_fault(int number, const siginfo_t *info, const void *context) {
  kept.number = number;
  kept.info = *info;
  kept.fault = cgfuzz_describe_fault(context);
  cgfuzz_take_stack(&kept.stack);
}

void cgfuzz_report_kept_fault(void) {
  report_at(&kept.stack);
  cgfuzz_begin_crash((uint64_t)kept.number * 2 + ((uintptr_t)kept.info.si_addr < 4096));
  report_fault(kept.number, &kept.info, kept.fault);
  cgfuzz_exit(CGFUZZ_REPORT_STATUS);
}

void cgfuzz_report_ending_signal(int number, const char *name, bool is_arbitrary) {
  cgfuzz_begin_crash((uint64_t)number * 2);
  begin_report(name);
  if (is_arbitrary) put(" at an arbitrary point");
  end_line();
  cgfuzz_finish_report(name, false);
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

  static struct sigaction interrupt = {.sa_handler = cgfuzz_on_interrupt, .sa_flags = SA_RESTART | SA_ONSTACK};
  cgfuzz_system_sigaction(CGFUZZ_INTERRUPT_SIGNAL, &interrupt, NULL);
  cgfuzz_catch_signals();
  if (cgfuzz_program.__sanitizer_set_death_callback)
    cgfuzz_program.__sanitizer_set_death_callback(cgfuzz_on_sanitizer_death);
  cgfuzz_watch_exceptions();
  cgfuzz_watch_stdout();
}
