/* With no sanitizer to intercept the string comparisons, the linker's --wrap sends them here. */
#include "runtime.h"

#define WRAP(result_type, name, hook, parameters, ...)                                             \
  result_type __real_##name parameters;                                                            \
  void __sanitizer_weak_hook_##hook(void *, ARGUMENTS parameters, result_type);                    \
  __attribute__((visibility("hidden"))) result_type __wrap_##name parameters {                     \
    result_type result = __real_##name(__VA_ARGS__);                                               \
    __sanitizer_weak_hook_##hook(__builtin_return_address(0), __VA_ARGS__, result);                \
    return result;                                                                                 \
  }
#define ARGUMENTS(...) __VA_ARGS__

WRAP(int, memcmp, memcmp, (const void *left, const void *right, size_t size), left, right, size)
WRAP(int, bcmp, memcmp, (const void *left, const void *right, size_t size), left, right, size)
WRAP(int, strncmp, strncmp, (const char *left, const char *right, size_t size), left, right, size)
WRAP(int, strncasecmp, strncasecmp, (const char *left, const char *right, size_t size), left, right, size)
WRAP(int, strcmp, strcmp, (const char *left, const char *right), left, right)
WRAP(int, strcasecmp, strcasecmp, (const char *left, const char *right), left, right)
WRAP(char *, strstr, strstr, (const char *left, const char *right), left, right)
WRAP(char *, strcasestr, strcasestr, (const char *left, const char *right), left, right)
WRAP(void *, memmem, memmem, (const void *left, size_t left_size, const void *right, size_t right_size), left,
     left_size, right, right_size)
