/* Reads the sanitizers' options that decide a harness's exit status. The sanitizers offer no way to ask. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULTS(name) CGFUZZ_EXPORT __attribute__((weak)) const char *__##name##_default_options(void);
DEFAULTS(asan) DEFAULTS(lsan) DEFAULTS(msan) DEFAULTS(tsan) DEFAULTS(ubsan)

enum { TSAN_STATUS = 66, ABORTED_STATUS = 128 + SIGABRT };

/* Sets `value` to that of the last `name` in a list of options, if it has one. */
static void find_in(const char *options, const char *name, const char **value) {
  const size_t length = strlen(name);
  for (const char *at = options; at && (at = strstr(at, name)); at += length)
    if ((at == options || strchr(":, \t\n", at[-1])) && at[length] == '=') *value = at + length + 1 + strspn(at + length + 1, "'\"");
}

/* The sanitizers of one program share most options, and read these lists in this order. */
static const char *option(const char *name) {
  const struct cgfuzz_program *program = &cgfuzz_program;
  const struct {
    bool is_linked;
    const char *(*built_in)(void);
    const char *variable;
  } sanitizers[] = {
      {program->__asan_get_report_address, __asan_default_options, "ASAN_OPTIONS"},
      {program->__msan_unpoison, __msan_default_options, "MSAN_OPTIONS"},
      {program->__tsan_init, __tsan_default_options, "TSAN_OPTIONS"},
      {program->__lsan_do_recoverable_leak_check, __lsan_default_options, "LSAN_OPTIONS"},
      {program->__ubsan_get_current_report_data, __ubsan_default_options, "UBSAN_OPTIONS"},
  };
  enum { COUNT = sizeof sanitizers / sizeof *sanitizers };
  const char *value = NULL;
  for (int i = 0; i < COUNT; i++)
    if (sanitizers[i].is_linked && sanitizers[i].built_in) find_in(sanitizers[i].built_in(), name, &value);
  for (int i = 0; i < COUNT; i++)
    if (sanitizers[i].is_linked) find_in(getenv(sanitizers[i].variable), name, &value);
  return value;
}

static bool is_true(const char *value) { return value && *value && strchr("1ty", *value); }

/* The status with which a sanitizer ends the process after a report. */
int cgfuzz_sanitizer_status(void) {
  if (is_true(option("abort_on_error"))) return ABORTED_STATUS;
  const char *chosen = option("exitcode");
  return chosen ? atoi(chosen) : cgfuzz_program.__tsan_init ? TSAN_STATUS : 1;
}

/* UBSan's own default is to go on, but a run with undefined behaviour passes only if the user says so. */
bool cgfuzz_survives_undefined(void) {
  const char *value = NULL;
  if (__ubsan_default_options) find_in(__ubsan_default_options(), "halt_on_error", &value);
  find_in(getenv("UBSAN_OPTIONS"), "halt_on_error", &value);
  return value && !is_true(value);
}

/* Whether a sanitizer, or the harness's start-up, has taken this signal. */
bool cgfuzz_has_handler(int signal) {
  struct sigaction action = {0};
  cgfuzz_system_sigaction(signal, NULL, &action);
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}
