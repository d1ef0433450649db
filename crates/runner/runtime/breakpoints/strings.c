/* Gives the search the operands of the C library's string comparisons, from whichever module calls them.

   Unless a run asks for them, each function only jumps to the one that it stands in front of. So it leaves no frame
   in a report, and a sanitizer still sees the program as the caller. */
#include "breakpoints.h"

#include <dlfcn.h>

bool logs_strings;

#define ARGUMENTS(...) __VA_ARGS__
#define STAND_IN(type, name, parameters, arguments, left_size, right_size, is_string)              \
  static type(*next_##name) parameters;                                                            \
  __attribute__((noinline)) static type cgfuzz_log_##name(ARGUMENTS parameters, uintptr_t caller) { \
    if (!next_##name) next_##name = dlsym(RTLD_NEXT, #name);                                       \
    if (!logs_strings) return next_##name arguments;                                               \
    type result = next_##name arguments;                                                           \
    search->log_bytes(caller, left, left_size, right, right_size, is_string);                      \
    return result;                                                                                 \
  }                                                                                                \
  CGFUZZ_EXPORT type name parameters {                                                             \
    if (__builtin_expect(next_##name && !logs_strings, 1)) return next_##name arguments;           \
    return cgfuzz_log_##name(ARGUMENTS arguments, CGFUZZ_CALLER);                                  \
  }                                                                                                \
  /* Otherwise each child of the fork server would look it up again. */                            \
  __attribute__((constructor)) static void find_##name(void) { next_##name = dlsym(RTLD_NEXT, #name); }

#define OF_BYTES(name) \
  STAND_IN(int, name, (const void *left, const void *right, size_t size), (left, right, size), size, size, false)
#define OF_PREFIXES(name) \
  STAND_IN(int, name, (const char *left, const char *right, size_t size), (left, right, size), size, size, true)
#define OF_STRINGS(type, name) \
  STAND_IN(type, name, (const char *left, const char *right), (left, right), SIZE_MAX, SIZE_MAX, true)

OF_BYTES(memcmp)
OF_BYTES(bcmp)
OF_PREFIXES(strncmp)
OF_PREFIXES(strncasecmp)
OF_STRINGS(int, strcmp)
OF_STRINGS(int, strcasecmp)
OF_STRINGS(char *, strstr)
OF_STRINGS(char *, strcasestr)
STAND_IN(void *, memmem, (const void *left, size_t left_size, const void *right, size_t right_size),
         (left, left_size, right, right_size), left_size, right_size, false)
