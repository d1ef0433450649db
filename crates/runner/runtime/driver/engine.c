/* Replaces this process by the engine, which starts the harness again as its target.
   The engine's side is fuzzer/src/front/libfuzzer/options.rs. */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Where the engine may be, from the harness's folder. Tools take any program in the folder itself for a harness
   if it has the harness function's name in it, and the engine has; they pass over the second place. */
static const char *const places[] = {"cgfuzz", "lib/cgfuzz.bin"};

static char **words;
static size_t word_count;

__attribute__((format(printf, 1, 2))) static char *formatted(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&text, format, arguments) < 0) cgfuzz_refuse("cannot start the engine: %m");
  va_end(arguments);
  return text;
}

static void add(char *word) { words[word_count++] = word; }

static void add_flags(void) {
#define INDEX(name, preset, help) CGFUZZ_FLAG_##name,
  static const int shared[] = {CGFUZZ_SHARED_FLAGS(INDEX)};
  for (size_t i = 0; i < sizeof shared / sizeof *shared; i++) {
    const struct cgfuzz_flag_value *flag = &cgfuzz_flags[shared[i]];
    if (flag->preset) add(formatted("--%s=%ld", flag->name, flag->number));
    else if (flag->text && *flag->text) add(formatted("--%s=%s", flag->name, flag->text));
  }
  for (int i = CGFUZZ_FLAG_handle_segv; i <= CGFUZZ_FLAG_handle_trap; i++)
    if (!cgfuzz_flags[i].number) cgfuzz_log("WARNING: '-%s=0' has no effect: it is for running files\n", cgfuzz_flags[i].name);
}

/* The engine's sessions override these settings, so it has to imitate them. */
static void add_sanitizer_settings(void) {
  static const struct {
    int number;
    const char *name;
  } signals[] = {{SIGABRT, "ABRT"}, {SIGILL, "ILL"}, {SIGTRAP, "TRAP"}};
  add(formatted("--sanitizer_status=%d", cgfuzz_sanitizer_status()));
  if (cgfuzz_survives_undefined()) add("--survives_undefined");
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    if (cgfuzz_has_handler(signals[i].number)) add(formatted("--sanitizer_signal=%s", signals[i].name));
}

static void prepare_environment(void) {
  /* LSAN_OPTIONS is read after ASAN_OPTIONS, and so wins. */
  const char *users = getenv("LSAN_OPTIONS");
  if (!CGFUZZ_NUMBER(detect_leaks)) setenv("LSAN_OPTIONS", formatted("%s:detect_leaks=0", users ? users : ""), 1);
  /* These descriptors pass through the engine to the processes that run inputs; see target/stdout.c. */
  setenv("CGFUZZ_SHOWS_OUTPUT", "1", 1);
  CGFUZZ_NUMBER(close_fd_mask) & 1 ? close(CGFUZZ_USER_STDOUT_FD) : dup2(STDOUT_FILENO, CGFUZZ_USER_STDOUT_FD);
  CGFUZZ_NUMBER(close_fd_mask) & 2 ? close(CGFUZZ_USER_STDERR_FD) : dup2(STDERR_FILENO, CGFUZZ_USER_STDERR_FD);
}

static void try_beside(const char *harness) {
  const char *last_slash = strrchr(harness, '/');
  for (size_t i = 0; last_slash && i < sizeof places / sizeof *places; i++) {
    char *engine = formatted("%.*s/%s", (int)(last_slash - harness), harness, places[i]);
    /* A folder has the name too, where the sources of cgfuzz are checked out. */
    if (access(engine, F_OK) != 0 || access(formatted("%s/.", engine), F_OK) == 0) continue;
    execv(engine, words);
    cgfuzz_refuse("cannot start the engine %s: %m", engine);
  }
}

void cgfuzz_start_engine(struct cgfuzz_paths paths, const char *working_folder) {
  static char program[PATH_MAX];
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) cgfuzz_refuse("cannot find this program's file: %m");
  words = cgfuzz_reserve((2 * CGFUZZ_FLAG_COUNT + (size_t)cgfuzz_first_arguments.count + paths.count) * sizeof *words);
  add("cgfuzz");
  add("libfuzzer");
  add(formatted("--program=%s", program));
  add(formatted("--working_folder=%s", working_folder));
  add_flags();
  add_sanitizer_settings();
  /* The harness may have shuffled `argv`, but the kernel has put the words themselves one after another. */
  const char *argument = cgfuzz_first_arguments.words;
  for (int i = 1; i < cgfuzz_first_arguments.count; i++) add(formatted("--argument=%s", argument += strlen(argument) + 1));
  add("--");
  for (size_t i = 0; i < paths.count; i++) add(paths.list[i]);

  prepare_environment();
  fflush(NULL);
  try_beside(program);
  try_beside(cgfuzz_first_arguments.words); /* a link's own folder, as in Bazel's runfiles */
  execvp("cgfuzz", words);
  if (errno != ENOENT) cgfuzz_refuse("cannot start cgfuzz from the PATH: %m");
  cgfuzz_refuse("nothing was fuzzed: this needs the engine, and there is no `cgfuzz` beside %s or on the PATH. Copy it there. "
                "Running files, or folders with -runs=0, needs none.",
                program);
}
