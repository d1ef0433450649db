#define BUILD ""
#define FALLTHROUGH
#define HAVE_BUILTIN_CTZL 1
#define HIDDEN
#define INLINE inline __attribute__((always_inline))
#define PACKAGE_NAME "mozjpeg"
#define SIZEOF_SIZE_T 8
#define THREAD_LOCAL __thread
#define VERSION ""
