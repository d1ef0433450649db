/* libFuzzer's command line, in a harness that cgfuzz linked. The harness runs files by itself, and hands all
   other work to the engine. These files are linked from an archive, so only a harness has them. */
#ifndef CGFUZZ_DRIVER_H
#define CGFUZZ_DRIVER_H

#include "runtime.h"

#include <stdio.h>

/* For a function that can be on a report's stack. The tools that read libFuzzer's reports skip the frames of
   the C++ namespace `fuzzer`, so the function gets the symbol that it would have there. */
#define CGFUZZ_FRAME(length, name) __asm__("_ZN6fuzzer" #length #name "Ev") __attribute__((noinline))

#pragma GCC visibility push(hidden)

typedef int cgfuzz_harness_fn(const uint8_t *data, size_t size);

enum { CGFUZZ_OWN_ERROR = 1, CGFUZZ_OUT_OF_MEMORY_STATUS = 71, CGFUZZ_INTERRUPTED_STATUS = 72 };

/* ---- flags.c ---- */

/* The flags that have a meaning here: name, default (NULL for a text), and help. */
#define CGFUZZ_SHARED_FLAGS(X)                                                                               \
  X(runs, "-1", "Stop after this many inputs; -1 is no limit. With files: run each this often.")             \
  X(max_total_time, "0", "Stop after this many seconds; 0 is no limit.")                                     \
  X(stop_file, NULL, "Stop once this file exists and is not empty.")                                         \
  X(max_len, "0", "The longest input; longer files are cut. 0 takes the longest file, from 4096 to 1 MiB.")  \
  X(seed, "0", "Seed of the random choices; 0 picks one. Timing also steers the search.")                    \
  X(seed_inputs, NULL, "Further starting inputs: files separated by commas, or @FILE for such a list.")      \
  X(dict, NULL, "A dictionary of tokens.")                                                                   \
  X(only_ascii, "0", "Make only inputs of printable ASCII and white space.")                                 \
  X(use_value_profile, "1", "Keep inputs that come nearer to passing a comparison, in memory.")              \
  X(reload, "1", "Every so many seconds, run the files that others have added to the first folder.")         \
  X(timeout, "1200", "The limit for one input in seconds; 0 is none.")                                       \
  X(rss_limit_mb, "2048", "The limit for resident memory; 0 is none.")                                       \
  X(malloc_limit_mb, "0", "The limit for one allocation under a sanitizer; 0 takes -rss_limit_mb.")          \
  X(jobs, "0", "Run this many searches, each with its log in fuzz-N.log.")                                   \
  X(workers, "0", "How many of -jobs run at once; 0 takes half of the processors.")                          \
  X(fork, "0", "Search with this many workers, and go on after the failures that -ignore_* name.")           \
  X(ignore_crashes, "0", "With -fork: go on after a crash or a leak.")                                       \
  X(ignore_timeouts, "1", "With -fork: go on after a timeout.")                                              \
  X(ignore_ooms, "1", "With -fork: go on after running out of memory.")                                      \
  X(merge, "0", "Copy to the first folder a small set of the others' files that has all their coverage.")    \
  X(set_cover_merge, "0", "The same as -merge.")                                                             \
  X(merge_control_file, NULL, "Where -merge keeps each file's coverage, so that a later one runs less.")     \
  X(minimize_crash, "0", "Shrink the one file given while it shows the same bug.")                           \
  X(cleanse_crash, "0", "Overwrite the bytes of the one file given that its bug does not need.")             \
  X(artifact_prefix, NULL, "Put this before the name of each failing input that is written.")                \
  X(exact_artifact_path, NULL, "Write the failing input to this path.")                                      \
  X(error_exitcode, "77", "The status after a failure that no sanitizer ended, and after a leak.")           \
  X(timeout_exitcode, "70", "The status after a timeout.")                                                   \
  X(print_final_stats, "0", "End with the stat:: lines.")                                                    \
  X(verbosity, "1", "0 leaves out the progress lines.")

/* The engine is not told of these. */
#define CGFUZZ_OWN_FLAGS(X)                                                                                  \
  X(detect_leaks, "1", "0 turns off all leak checks.")                                                       \
  X(close_fd_mask, "0", "Discard what the harness prints: 1 for stdout, 2 for stderr, 3 for both.")          \
  X(create_missing_dirs, "0", "Make the first folder and that of the artifacts if they do not exist.")       \
  X(ignore_remaining_args, "0", "Leave all later arguments to the harness.")                                 \
  X(handle_segv, "1", "With files: 0 leaves SIGSEGV unreported, as for a core dump.")                        \
  X(handle_bus, "1", "The same for SIGBUS.")                                                                 \
  X(handle_abrt, "1", "The same for SIGABRT.")                                                               \
  X(handle_ill, "1", "The same for SIGILL.")                                                                 \
  X(handle_fpe, "1", "The same for SIGFPE.")                                                                 \
  X(handle_trap, "1", "The same for SIGTRAP.")                                                               \
  X(help, "0", "Print this list.")

#define CGFUZZ_FLAG_INDEX(name, preset, help) CGFUZZ_FLAG_##name,
enum { CGFUZZ_SHARED_FLAGS(CGFUZZ_FLAG_INDEX) CGFUZZ_OWN_FLAGS(CGFUZZ_FLAG_INDEX) CGFUZZ_FLAG_COUNT };

extern struct cgfuzz_flag_value {
  const char *name, *preset, *help;
  const char *text; /* NULL if the flag was not given */
  long number;
} cgfuzz_flags[CGFUZZ_FLAG_COUNT];

#define CGFUZZ_NUMBER(name) cgfuzz_flags[CGFUZZ_FLAG_##name].number
#define CGFUZZ_TEXT(name) cgfuzz_flags[CGFUZZ_FLAG_##name].text

struct cgfuzz_paths {
  char **list;
  size_t count;
};

/* Fills in `cgfuzz_flags`, and returns the other arguments. */
struct cgfuzz_paths cgfuzz_read_flags(int argc, char **argv);
void cgfuzz_print_help(const char *program);

/* ---- log.c ---- */

void cgfuzz_log_to(int descriptor);
__attribute__((format(printf, 1, 2))) void cgfuzz_log(const char *format, ...);
__attribute__((format(printf, 1, 2))) _Noreturn void cgfuzz_refuse(const char *format, ...);
/* Memory that is never freed, and that no sanitizer takes for the harness's. */
void *cgfuzz_reserve(size_t size);

/* ---- settings.c: what the user has told the sanitizers ---- */

int cgfuzz_sanitizer_status(void);
bool cgfuzz_survives_undefined(void);
bool cgfuzz_has_handler(int signal);

/* ---- artifact.c ---- */

void cgfuzz_write_artifact(const char *kind, const uint8_t *data, size_t size);

/* ---- guard.c: runs inputs in this process, and ends it as libFuzzer would if one fails ---- */

extern struct cgfuzz_tally {
  unsigned long runs, slowest_seconds, peak_megabytes;
  uint64_t started_us;
} cgfuzz_tally;

void cgfuzz_start_guard(bool writes_artifacts);
/* `origin` is the input's path. Returns false if the harness has rejected it. */
bool cgfuzz_run_guarded(const uint8_t *data, size_t size, const char *origin) CGFUZZ_FRAME(18, cgfuzz_run_guarded);
void cgfuzz_print_final_stats(void);
unsigned long cgfuzz_seconds(void);
unsigned long cgfuzz_peak_megabytes(void);

/* ---- files.c ---- */

void cgfuzz_run_files(const char *program, struct cgfuzz_paths files) CGFUZZ_FRAME(16, cgfuzz_run_files);
void cgfuzz_run_corpus(struct cgfuzz_paths folders) CGFUZZ_FRAME(17, cgfuzz_run_corpus);

/* ---- engine.c ---- */

_Noreturn void cgfuzz_start_engine(struct cgfuzz_paths paths, const char *working_folder);

/* ---- driver.c ---- */

int cgfuzz_drive(int *argc, char ***argv, cgfuzz_harness_fn *harness) CGFUZZ_FRAME(12, cgfuzz_drive);

#pragma GCC visibility pop

#endif
