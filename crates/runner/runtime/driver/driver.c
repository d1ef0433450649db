/* Decides what a command line asks for, and who is to do it. */
#include "driver.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A pipe counts, such as /dev/stdin. */
static bool is_file(const char *path) { return access(path, F_OK) == 0 && !is_folder(path); }

/* Of `path`, only the first `length` bytes count. */
static void require_folder(const char *path, size_t length) {
  char *folder = memcpy(cgfuzz_reserve(length + 1), path, length);
  for (size_t end = 1; CGFUZZ_NUMBER(create_missing_dirs) && end <= length; end++) {
    if (end < length && path[end] != '/') continue;
    folder[end] = 0;
    mkdir(folder, 0777);
    folder[end] = end < length ? '/' : 0;
  }
  if (is_folder(folder)) return;
  if (CGFUZZ_NUMBER(create_missing_dirs)) cgfuzz_refuse("Failed to create directory \"%s\"", folder);
  cgfuzz_refuse("The required directory \"%s\" does not exist\nINFO: check the name, or give -create_missing_dirs=1", folder);
}

static void require_folder_of(const char *path) {
  const char *last_slash = path ? strrchr(path, '/') : NULL;
  if (last_slash && last_slash > path) require_folder(path, (size_t)(last_slash - path));
}

static void check_paths(struct cgfuzz_paths paths) {
  if (paths.count && !is_file(paths.list[0])) require_folder(paths.list[0], strlen(paths.list[0]));
  for (size_t i = 1; i < paths.count; i++)
    if (access(paths.list[i], F_OK) != 0) cgfuzz_refuse("%s: %s", strerror(errno), paths.list[i]);
  require_folder_of(CGFUZZ_TEXT(artifact_prefix));
  require_folder_of(CGFUZZ_TEXT(exact_artifact_path));
}

static void count_module(uint8_t *counters, uint32_t size, uint32_t first_edge, void *totals) {
  (void)counters, (void)first_edge;
  ((unsigned long *)totals)[0]++;
  ((unsigned long *)totals)[1] += size;
}

static void print_start(void) {
  if (!CGFUZZ_NUMBER(seed)) CGFUZZ_NUMBER(seed) = (uint32_t)cgfuzz_mix(cgfuzz_now_us(), (uint64_t)getpid()) | 1;
  if (!CGFUZZ_NUMBER(verbosity)) return;
  unsigned long totals[2] = {0};
  cgfuzz_visit_counters(count_module, totals);
  cgfuzz_log("INFO: Running with cgfuzz in place of libFuzzer\nINFO: Seed: %ld\n", CGFUZZ_NUMBER(seed));
  if (totals[0]) cgfuzz_log("INFO: Loaded %lu modules   (%lu inline 8-bit counters): %lu\n", totals[0], totals[1], totals[1]);
}

int cgfuzz_drive(int *argc, char ***argv, cgfuzz_harness_fn *harness) {
  static char working_folder[PATH_MAX];
  const struct cgfuzz_program *program = &cgfuzz_program;
  cgfuzz_program.LLVMFuzzerTestOneInput = harness;
  cgfuzz_tally.started_us = cgfuzz_now_us();
  /* The harness may change its folder and its flags here. Each of the engine's processes does so again. */
  if (!getcwd(working_folder, sizeof working_folder)) strcpy(working_folder, "/");
  if (program->__msan_unpoison_param) program->__msan_unpoison_param(2);
  if (program->LLVMFuzzerInitialize) program->LLVMFuzzerInitialize(argc, argv);
  if (program->__msan_scoped_disable_interceptor_checks) program->__msan_scoped_disable_interceptor_checks();

  cgfuzz_sanitizer_reported = false; /* what start-up has reported is no input's fault */

  const struct cgfuzz_paths paths = cgfuzz_read_flags(*argc, *argv);
  if (CGFUZZ_NUMBER(help)) {
    cgfuzz_print_help((*argv)[0]);
    return 0;
  }
  check_paths(paths);
  /* A job is started with the command line that asked for it. */
  if (getenv("CGFUZZ_IS_JOB")) CGFUZZ_NUMBER(jobs) = 0;
  if (CGFUZZ_NUMBER(jobs) > 0) cgfuzz_start_engine(paths, working_folder);

  cgfuzz_find_extra_counters();
  print_start();
  bool are_files = paths.count > 0;
  for (size_t i = 0; i < paths.count; i++) are_files &= is_file(paths.list[i]);
  const bool changes_crash = CGFUZZ_NUMBER(minimize_crash) || CGFUZZ_NUMBER(cleanse_crash);
  const bool merges = CGFUZZ_NUMBER(merge) || CGFUZZ_NUMBER(set_cover_merge);
  const bool only_runs_corpus = CGFUZZ_NUMBER(runs) == 0 && !merges && !CGFUZZ_NUMBER(fork) && !CGFUZZ_TEXT(seed_inputs);
  if (changes_crash || !(are_files || only_runs_corpus)) cgfuzz_start_engine(paths, working_folder);

  cgfuzz_start_guard(!are_files);
  if (are_files) cgfuzz_run_files((*argv)[0], paths);
  else cgfuzz_run_corpus(paths);
  cgfuzz_print_final_stats();
  exit(0);
}
