/* What the parts of the runtime share.

   The runtime is never instrumented, yet runs beside every sanitizer. So it makes system calls
   directly wherever an interceptor would inspect its stack, and each function that can appear in a
   report starts with cgfuzz_, which is how triage tells it from the program's own. */
#ifndef CGFUZZ_RUNTIME_H
#define CGFUZZ_RUNTIME_H

#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <unwind.h>

#include "protocol.h"

#define CGFUZZ_EXPORT __attribute__((visibility("default")))
/* A variable that keeps its value when the process is reset in place. */
#define CGFUZZ_NOT_RESET __attribute__((section("cgfuzz_not_reset")))
#define CGFUZZ_CALLER ((uintptr_t)__builtin_return_address(0))

#pragma GCC visibility push(hidden)

/* Optional functions of the program and its sanitizers. In `cgfuzz_program`, a missing one is NULL. */
#define CGFUZZ_PROGRAM_FUNCTIONS(X)                                                                \
  X(int, LLVMFuzzerTestOneInput, (const uint8_t *, size_t))                                        \
  X(int, LLVMFuzzerInitialize, (int *, char ***))                                                  \
  X(size_t, LLVMFuzzerCustomMutator, (uint8_t *, size_t, size_t, unsigned))                        \
  X(size_t, LLVMFuzzerCustomCrossOver,                                                             \
    (const uint8_t *, size_t, const uint8_t *, size_t, uint8_t *, size_t, unsigned))               \
  X(int, __sanitizer_install_malloc_and_free_hooks,                                                \
    (void (*)(const volatile void *, size_t), void (*)(const volatile void *)))                    \
  X(void, __sanitizer_print_stack_trace, (void))                                                   \
  X(void, __sanitizer_set_report_fd, (void *))                                                     \
  X(void, __sanitizer_set_death_callback, (void (*)(void)))                                        \
  X(int, __lsan_do_recoverable_leak_check, (void))                                                 \
  X(void, __lsan_disable, (void))                                                                  \
  X(void, __lsan_enable, (void))                                                                   \
  X(void, __lsan_ignore_object, (const void *))                                                    \
  X(int, __sanitizer_get_ownership, (const volatile void *))                                       \
  X(size_t, __sanitizer_get_allocated_size, (const volatile void *))                               \
  X(void *, __asan_get_current_fake_stack, (void))                                                 \
  X(void, __tsan_init, (void))                                                                     \
  X(void, __msan_unpoison, (const volatile void *, size_t))                                        \
  X(void, __msan_unpoison_param, (size_t))                                                         \
  X(void, __msan_scoped_disable_interceptor_checks, (void))                                        \
  X(void, __msan_scoped_enable_interceptor_checks, (void))                                         \
  X(const char *, __asan_get_report_description, (void))                                           \
  X(void *, __asan_get_report_address, (void))                                                     \
  X(size_t, __asan_get_alloc_stack, (void *, void **, size_t, int *))                              \
  X(size_t, __asan_get_free_stack, (void *, void **, size_t, int *))                               \
  X(void, __ubsan_get_current_report_data,                                                         \
    (const char **, const char **, const char **, unsigned *, unsigned *, char **))                \
  X(void, __gcov_dump, (void))                                                                     \
  X(void, __gcov_reset, (void))

#define CGFUZZ_FIELD(result, name, parameters) result(*name) parameters;
extern struct cgfuzz_program { CGFUZZ_PROGRAM_FUNCTIONS(CGFUZZ_FIELD) } cgfuzz_program;

typedef int cgfuzz_main_fn(int, char **, char **);

/* Runs one input and returns its cgfuzz_outcome bits. */
typedef uint32_t cgfuzz_input_fn(const uint8_t *data, size_t size);

static inline uint64_t cgfuzz_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 32;
}

static inline size_t cgfuzz_record_size(size_t input_size) { return (input_size + 7) & ~(size_t)3; }

/* role.c: what cgfuzz wants of this process. A child runs inputs itself, and the keeper is its server. A guest
   only reports crashes, because the program has a fork server of its own. */
enum cgfuzz_role { CGFUZZ_NO_ROLE, CGFUZZ_SERVER, CGFUZZ_CHILD, CGFUZZ_GUEST };
bool cgfuzz_is_wrapper(void);
size_t cgfuzz_count_threads(void);
enum cgfuzz_role cgfuzz_role(void);
enum cgfuzz_fork_point { CGFUZZ_BEFORE_MAIN, CGFUZZ_AT_INIT, CGFUZZ_AT_LOOP, CGFUZZ_AT_CLIENT };
enum cgfuzz_fork_point cgfuzz_wanted_fork_point(void);
bool cgfuzz_is_reset_wanted(char **environment);

/* channel.c: the mapping, the socket and the loop over a batch. */
extern volatile struct cgfuzz_control *cgfuzz_control;
#define CGFUZZ_AREA(type, offset) ((type *)((char *)cgfuzz_control + (offset)))
extern bool cgfuzz_is_child;
void cgfuzz_attach(void);
void cgfuzz_announce(void);
bool cgfuzz_wake_peer(void);
bool cgfuzz_await_request(void);
void cgfuzz_accept(void);
void cgfuzz_answer(void);
void cgfuzz_run_batch(cgfuzz_input_fn *run);
_Noreturn void cgfuzz_serve(cgfuzz_input_fn *run);
_Noreturn void cgfuzz_exit(int status);
_Noreturn void cgfuzz_give_up(const char *why);
_Noreturn void cgfuzz_fail(const char *what); /* gives up, with the cause in errno */
bool cgfuzz_may_retry(unsigned *tries);
pid_t cgfuzz_fork_retrying(pid_t (*fork_function)(void));
uint64_t cgfuzz_now_us(void);

/* child.c: one process per input. */
void cgfuzz_deliver(const uint8_t *data, size_t size);
void cgfuzz_deliver_placeholder(void);
char *cgfuzz_argument(const uint8_t *data, size_t size);
int cgfuzz_reap(pid_t child);
uint32_t cgfuzz_judge_status(int status);
uint32_t cgfuzz_outcome_of_death(void);
uint32_t cgfuzz_judge_main(int status);
uint32_t cgfuzz_await_main(pid_t child);
void cgfuzz_await_harness(pid_t child);
bool cgfuzz_accept_for_new_child(void);

/* coverage.c */
void cgfuzz_add_counters(uint8_t *start, uint8_t *end);
void cgfuzz_add_module_counters(uint8_t *start, uint8_t *end);
uint32_t cgfuzz_count_edges(void);
void cgfuzz_save_library_counters(void);
void cgfuzz_forget_unloaded_counters(void);
void cgfuzz_start_coverage(void);
void cgfuzz_clear_coverage(void);
void cgfuzz_save_coverage(void);
void cgfuzz_restore_coverage(void);
void cgfuzz_copy_trace(void);
void cgfuzz_prepare_watch(void);
uint32_t cgfuzz_judge_coverage(size_t input_size);
void cgfuzz_visit_counters(void (*visit)(uint8_t *counters, uint32_t size, uint32_t first_edge, void *argument), void *argument);

/* hits.c: coverage by breakpoints. Returns what is to run each input in the place of `run`. */
cgfuzz_input_fn *cgfuzz_add_breakpoints(cgfuzz_input_fn *run);

/* leftovers.c: the files that one process leaves in the scratch folder must not meet the next. */
void cgfuzz_note_own_files(void);
void cgfuzz_remove_leftovers(void);

/* scan.c: clears counters, appends their non-zero blocks to the trace, and says if any is new. */
struct cgfuzz_trace {
  uint32_t *starts;
  uint8_t *blocks;
  const uint8_t *seen;
  uint32_t count;
};
typedef bool cgfuzz_scan_fn(struct cgfuzz_trace *, uint8_t *counters, uint32_t size, uint32_t first_edge);
cgfuzz_scan_fn *cgfuzz_choose_scan(void);
uint8_t cgfuzz_bucket(uint8_t count);

/* arming.c. The struct is what the runtime hands to the library of breakpoints. */
struct cgfuzz_search {
  volatile struct cgfuzz_control *control;
  volatile struct cgfuzz_hits *hits;
  const volatile uint8_t *seen;
  void (*log_integers)(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size, bool left_is_constant);
  void (*log_bytes)(uintptr_t caller, const void *left, size_t left_size, const void *right, size_t right_size, bool is_string);
  void (*score_streak)(uintptr_t caller, uint8_t streak);
};
void cgfuzz_update_breakpoints(void);
void cgfuzz_arm_breakpoints(void);
void cgfuzz_disarm_leak_checker(void);
bool cgfuzz_has_breakpoints(void);

/* buffer.c: AFL++'s test-case buffer. */
extern uint32_t cgfuzz_buffer_size;
uint8_t *cgfuzz_buffer(void);
void cgfuzz_fill_buffer(const uint8_t *data, size_t size);
uint32_t cgfuzz_take_buffer(void);

/* compare.c */
void cgfuzz_start_comparisons(void);
void cgfuzz_score_comparisons(const uint8_t *input, size_t size);
void cgfuzz_stop_comparisons(void);
void cgfuzz_note_integers(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size, bool left_is_constant);
void cgfuzz_note_bytes(uintptr_t caller, const void *left, size_t left_size, const void *right, size_t right_size, bool is_string);

/* crash.c */
extern volatile bool cgfuzz_sanitizer_reported;
extern volatile long cgfuzz_crashing_thread; /* in this process, or 0 */
void cgfuzz_catch_crashes(void);
void cgfuzz_leave_failed_unwinding(void);
void cgfuzz_report(const char *before, uint64_t number, const char *after);
void cgfuzz_note_panic(uint64_t exception_class);
void cgfuzz_print_stack(void);
bool cgfuzz_report_panic(void);
void cgfuzz_on_sanitizer_death(void);
void cgfuzz_report_signal(int number, const siginfo_t *info, const void *context);
void cgfuzz_begin_crash(uint64_t key);
bool cgfuzz_has_lost_origin(void);
void cgfuzz_keep_fault(int number, const siginfo_t *info, const void *context);
void cgfuzz_report_kept_fault(void);
void cgfuzz_report_ending_signal(int number, const char *name, bool is_arbitrary);

/* signals.c: which signals are crashes, also in a program that has handlers of its own. */
struct cgfuzz_fault {
  uintptr_t instruction, stack_pointer;
  const char *access; /* "READ", "WRITE" or NULL */
  bool was_waiting;   /* the signal has interrupted a system call */
};
struct cgfuzz_fault cgfuzz_describe_fault(const void *context);
const char *cgfuzz_fatal_signal_name(int number);
extern bool cgfuzz_has_unmended_fault;
void cgfuzz_unblock_faults(const sigset_t *set);
void cgfuzz_use_alternate_stack(void);
void cgfuzz_catch_signals(void);
void cgfuzz_report_handled_fault(void);
int cgfuzz_sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

/* in_place/: a `main` without a fork. In the process that is reset, a fork takes over at each of these events. */
extern bool cgfuzz_runs_in_place;
void cgfuzz_list_blocks(void);
_Noreturn void cgfuzz_serve_in_place(void);
_Noreturn void cgfuzz_leave_failure_to_fork(void);
_Noreturn void cgfuzz_leave_undefined_to_fork(void);
_Noreturn void cgfuzz_leave_leak_check_to_fork(void);
bool cgfuzz_may_have_new_leak(void);

/* interpose.c: the functions of the C library that the runtime stands in front of. */
void cgfuzz_interpose(void);
int cgfuzz_system_sigaction(int number, const struct sigaction *action, struct sigaction *earlier);

/* deferred.c. cgfuzz_fork_at returns true in each child, and false if the point is not this process's fork point. */
extern enum cgfuzz_fork_point cgfuzz_fork_point;
_Noreturn void cgfuzz_run_to_fork_point(cgfuzz_main_fn *main_function, int argc, char **argv);
bool cgfuzz_fork_at(enum cgfuzz_fork_point point);
_Noreturn void cgfuzz_resume_program(void);

/* descriptors.c */
extern bool cgfuzz_guards_descriptors;
void cgfuzz_keep_descriptors(void);
void cgfuzz_direct_reports(void);

/* exceptions.c: where C++ exceptions were thrown. */
enum { CGFUZZ_STACK_FRAMES = 64 };
struct cgfuzz_stack {
  int count;
  uintptr_t frames[CGFUZZ_STACK_FRAMES];
};
/* The first throws of the exception that this thread is handling, and of the one that led to it. Or NULL. */
struct cgfuzz_handled {
  const struct cgfuzz_stack *thrown, *cause;
};
void cgfuzz_watch_exceptions(void);
void cgfuzz_note_throw(const struct _Unwind_Exception *unwind, uintptr_t caller);
struct cgfuzz_handled cgfuzz_handled_exception(void);

/* failure_trace.c: the trace of an input that does not return. */
void cgfuzz_begin_failure_trace(void);
uint32_t cgfuzz_end_failure_trace(size_t input_size);
void cgfuzz_trace_report(void);
void cgfuzz_trace_crash(void);

/* leaks.c. The checks return cgfuzz_outcome bits. */
extern bool cgfuzz_has_leaked;
extern bool cgfuzz_must_check_leaks; /* the process that is reset in place has found a check to be due */
void cgfuzz_prepare_leak_checks(void);
void cgfuzz_wipe_stack(void);
uint32_t cgfuzz_check_leaks(void);
uint32_t cgfuzz_check_leaks_if_due(bool is_suspect, bool is_urgent);
uint32_t cgfuzz_check_leaks_at_end(void);
void cgfuzz_list_startup_blocks(void);
void cgfuzz_excuse_startup_blocks(void);

/* linked.c: the arguments with which the program was started. Each word follows the zero that ends the last. */
extern struct cgfuzz_arguments {
  int count;
  const char *words;
} cgfuzz_first_arguments;
/* The runtime's first variable of each kind in the executable. All are NULL if the runtime is preloaded. */
struct cgfuzz_first_variables {
  const void *data, *bss, *thread_bss;
} cgfuzz_find_first_variables(void);

/* memory.c: what an input does to the heap and the fake stack. */
void cgfuzz_watch_memory(void);
void cgfuzz_begin_input(void);
uint32_t cgfuzz_judge_memory(uint32_t outcome);

/* forkable.c */
bool cgfuzz_is_single_threaded(void);
bool cgfuzz_has_other_threads(void);
bool cgfuzz_is_forkable(void);

/* mutate.c */
void cgfuzz_mutate_batch(void);

/* persistent.c: __AFL_LOOP. */
extern bool cgfuzz_reads_buffer;
bool cgfuzz_loop(unsigned limit);
uint32_t cgfuzz_judge_loop_exit(void);

/* reads.c: where the program reads its input. `copy` is the block that a harness is given, or NULL. */
extern bool cgfuzz_logs_reads;
uint8_t *cgfuzz_allocate_for_reads(size_t size);
void cgfuzz_start_reads(const uint8_t *data, size_t size, const uint8_t *copy);
void cgfuzz_stop_reads(void);
void cgfuzz_note_block(const volatile void *start, size_t size);
void cgfuzz_forget_block(const volatile void *start);
void cgfuzz_find_copies(void);

/* scores.c. `caller` is the address of the comparison. */
void cgfuzz_start_scores(const uint8_t *input, size_t size);
void cgfuzz_score_integers(uintptr_t caller, uint64_t left, uint64_t right, uint8_t size, bool left_is_constant);
void cgfuzz_score_bytes(uintptr_t caller, const struct cgfuzz_comparison *operands, uint64_t operands_hash,
                        bool has_constant);
void cgfuzz_score_streak(uintptr_t caller, uint8_t streak);
void cgfuzz_score_switch(uintptr_t caller, uint64_t value, const uint64_t *cases);

/* sections.c: the counters in __libfuzzer_extra_counters, of all modules or of one that an input has loaded. */
void cgfuzz_find_extra_counters(void);
void cgfuzz_add_extra_counters(void); /* also tells cgfuzz their numbers */
void cgfuzz_add_late_extra_counters(uint8_t *edge_counters);

/* selective.c. cgfuzz_end_selection leaves the counts that are wanted, and says if the input is to be rejected. */
extern bool cgfuzz_selects_coverage;
void cgfuzz_switch_coverage(bool is_wanted);
void cgfuzz_discard_coverage(void);
void cgfuzz_skip_input(void);
void cgfuzz_start_selection(void);
bool cgfuzz_end_selection(void);

/* socket/: a server, whose input is what a client sends. */
void cgfuzz_confine(void);
void cgfuzz_start_with_sockets(cgfuzz_main_fn *main_function, int argc, char **argv);
void cgfuzz_hand_over_coverage(void);
void cgfuzz_gather_coverage(void);
void cgfuzz_show_epoll_data(void);

/* stdin.c */
void cgfuzz_reset_stdin(void);
void cgfuzz_note_stdin(void);
bool cgfuzz_has_lost_stdin(void);

/* stdout.c */
void cgfuzz_watch_stdout(void);
void cgfuzz_flush_stdout(void);
void cgfuzz_flush_stdout_at_failure(void);
void cgfuzz_show_output(void);

/* text.c */
char *cgfuzz_put_text(char *end, const volatile char *text);
char *cgfuzz_put_number(char *end, uint64_t number);
const char *cgfuzz_after_prefix(const char *text, const char *prefix);
const char *cgfuzz_after_text(const char *text, const char *wanted);
bool cgfuzz_is_same_text(const char *one, const char *other);
uint64_t cgfuzz_take_number(const char **text, unsigned base);
bool cgfuzz_read_text(const char *path, char *text, size_t size);
bool cgfuzz_for_each_number_in(const char *folder, void (*visit)(int number, void *argument), void *argument);

/* undefined.c */
void cgfuzz_watch_undefined(void);
void cgfuzz_silence_known_undefined(void);
void cgfuzz_report_all_undefined_once(void);

/* server.c */
extern bool cgfuzz_may_write_input; /* AFL++ lets a harness change its input, and libFuzzer does not */
extern void (*cgfuzz_after_startup)(void);
void cgfuzz_find_program(void);
_Noreturn void cgfuzz_start_server(cgfuzz_main_fn *main_function, int argc, char **argv);
/* Its steps, for a `main` that has a fork point or a loop of its own. */
_Noreturn void cgfuzz_serve_from_here(void);
void cgfuzz_serve_until_batch(void);
void cgfuzz_next_request(void);
void cgfuzz_start_input(const uint8_t *data, size_t size);
void cgfuzz_check_return(void);
uint32_t cgfuzz_finish_input(void);
/* Those for a `main` that is reset in place. */
pid_t cgfuzz_fork(void);
uint32_t cgfuzz_run_main(const uint8_t *data, size_t size);
_Noreturn void cgfuzz_enter_main(const uint8_t *data, size_t size);

#pragma GCC visibility pop

#endif
