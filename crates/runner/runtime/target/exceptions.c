/* Remembers where each C++ exception was thrown. After a rethrow, or at a `noexcept`, that stack is gone by
   the time the program terminates.

   Every throw calls _Unwind_RaiseException. Sanitizers and static libraries define that name too, so the
   runtime cannot. It puts its own function into each module's table of imported addresses instead. */
#include "elf_file.h"

#include <dlfcn.h>
#include <unwind.h>

enum {
  KEPT_THROWS = 128, /* an exception that is held while more are thrown loses its stack */
  THROW_FRAMES = 32,
  CACHE_SETS = 64,
  CACHE_WAYS = 32,
};

/* What precedes a thrown object, by the Itanium C++ ABI. libc++abi puts two more words in front. */
struct exception {
  void *type; /* in libstdc++'s header for std::rethrow_exception, the object that is thrown again */
  void *destructor, *unexpected_handler, *terminate_handler, *next;
  int handler_count; /* negative during `throw;` */
  int handler_switch;
  void *action, *language_data, *landing_pad;
  void *caught_object; /* NULL until a handler has been found for it */
  struct _Unwind_Exception unwind;
};

/* Its first field points to the header of the exception that this thread is handling. */
CGFUZZ_EXPORT __attribute__((weak)) char **__cxa_get_globals(void);

static bool is_watching; /* false outside cgfuzz, and in a program without C++ */
static _Unwind_Reason_Code (*raise_exception)(struct _Unwind_Exception *);

static struct throw {
  const struct exception *exception;
  uint64_t number;       /* counted from 1 */
  uint64_t cause_number; /* the first throw of the chain that was being handled at this one, or 0 */
  struct cgfuzz_stack stack;
} throws[KEPT_THROWS];
static uint64_t throw_count;

/* ---- Stacks ---- */

/* Unwinding for a stack would add half to the cost of a throw, and a parser may throw on most inputs. So
   this remembers where on the stack each return address was, and only checks that they are there again. */
static struct cached_stack {
  uintptr_t top;
  int count;
  struct {
    const uintptr_t *slot;
    uintptr_t address;
  } frames[THROW_FRAMES];
} cache[CACHE_SETS][CACHE_WAYS];

struct walk {
  uintptr_t first_address; /* the frames before this one are the runtime's */
  struct cgfuzz_stack *stack;
  struct cached_stack *cached; /* or NULL */
};

static _Unwind_Reason_Code cgfuzz_take_thrower(struct _Unwind_Context *context, void *argument) {
  struct walk *walk = argument;
  struct cgfuzz_stack *stack = walk->stack;
  const uintptr_t address = _Unwind_GetIP(context);
  if (!address || (!stack->count && address != walk->first_address)) return _URC_NO_REASON;
  if (walk->cached) {
    walk->cached->frames[stack->count].slot = (const uintptr_t *)_Unwind_GetCFA(context) - 1;
    walk->cached->frames[stack->count].address = address;
    walk->cached->count = stack->count + 1;
  }
  stack->frames[stack->count++] = address - 1;
  return stack->count < THROW_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static bool recall(const struct cached_stack *cached, uintptr_t top, struct cgfuzz_stack *stack) {
  if (cached->top != top) return false;
  for (int i = 0; i < cached->count; i++) {
    if (*cached->frames[i].slot != cached->frames[i].address) return false;
    stack->frames[i] = cached->frames[i].address - 1;
  }
  stack->count = cached->count;
  return true;
}

static void cgfuzz_take_stack(struct cgfuzz_stack *stack, uintptr_t caller) {
  static bool is_cache_busy;
  static unsigned evictions;
  struct walk walk = {caller, stack, NULL};
  stack->count = 0;
#ifdef __x86_64__ /* elsewhere a return address has no fixed place in its frame */
  const bool uses_cache = !__atomic_exchange_n(&is_cache_busy, true, __ATOMIC_ACQUIRE);
#else
  const bool uses_cache = false;
#endif
  if (!uses_cache) {
    _Unwind_Backtrace(cgfuzz_take_thrower, &walk);
    return;
  }
  const uintptr_t top = (uintptr_t)__builtin_frame_address(0);
  struct cached_stack *set = cache[cgfuzz_mix(0, top) % CACHE_SETS];
  int way = 0;
  while (way < CACHE_WAYS && set[way].top && !recall(&set[way], top, stack)) way++;
  if (!stack->count) {
    walk.cached = &set[way < CACHE_WAYS ? (unsigned)way : evictions++ % CACHE_WAYS];
    walk.cached->top = top;
    walk.cached->count = 0;
    _Unwind_Backtrace(cgfuzz_take_thrower, &walk);
  }
  __atomic_store_n(&is_cache_busy, false, __ATOMIC_RELEASE);
}

/* ---- Throws ---- */

static const struct throw *find_number(uint64_t number) {
  const struct throw *throw = &throws[number % KEPT_THROWS];
  return number && throw->number == number ? throw : NULL;
}

/* The latest throw of the exception whose header starts at `header`, in either library's layout. */
static const struct throw *find_header(const void *header) {
  const struct throw *throw;
  for (uint64_t number = throw_count; header && (throw = find_number(number)); number--)
    if ((uintptr_t)throw->exception - (uintptr_t)header <= 2 * sizeof(void *)) return throw;
  return NULL;
}

static const struct throw *find_handled(void) { return throw_count ? find_header(*__cxa_get_globals()) : NULL; }

/* std::rethrow_exception gives the object a second header. Returns its first throw, if it has had one. */
static const struct throw *find_first_throw(const struct exception *second, bool is_gnu) {
  const struct exception *first = (const struct exception *)((void *const *)second)[is_gnu ? 0 : -1] - 1;
  return first->caught_object ? find_header(first) : NULL;
}

void cgfuzz_note_throw(const struct _Unwind_Exception *unwind, uintptr_t caller) {
  if (!is_watching) return;
  const uint64_t vendor = unwind->exception_class >> 8;
  const bool is_gnu = vendor == 0x474e5543432b2b; /* "GNUCC++" */
  if (!is_gnu && vendor != 0x434c4e47432b2b) return; /* "CLNGC++" */
  const struct exception *exception = (const struct exception *)(unwind + 1) - 1;
  if (exception->handler_count) return;
  const struct throw *first = unwind->exception_class & 1 ? find_first_throw(exception, is_gnu) : NULL;
  const struct throw *handled = first ? NULL : find_handled();
  const uint64_t cause = first ? first->cause_number : !handled ? 0 : handled->cause_number ?: handled->number;
  const uint64_t number = __atomic_add_fetch(&throw_count, 1, __ATOMIC_RELAXED);
  struct throw *throw = &throws[number % KEPT_THROWS];
  throw->number = number;
  throw->exception = exception;
  throw->cause_number = cause;
  if (!first) {
    cgfuzz_take_stack(&throw->stack, caller);
    return;
  }
  /* Volatile, so that this does not become a call of memcpy, which sanitizers intercept. */
  for (int i = 0; i < first->stack.count; i++) ((volatile uintptr_t *)throw->stack.frames)[i] = first->stack.frames[i];
  throw->stack.count = first->stack.count;
}

static _Unwind_Reason_Code cgfuzz_raise_exception(struct _Unwind_Exception *unwind) {
  cgfuzz_note_throw(unwind, CGFUZZ_CALLER);
  return raise_exception(unwind);
}

struct cgfuzz_handled cgfuzz_handled_exception(void) {
  const struct throw *throw = find_handled(), *cause = throw ? find_number(throw->cause_number) : NULL;
  return (struct cgfuzz_handled){throw ? &throw->stack : NULL, cause ? &cause->stack : NULL};
}

/* ---- Imports ---- */

/* linked.c defines this, since it sees the executable's own throws. */
__attribute__((weak, visibility("hidden"))) extern const bool cgfuzz_wraps_throws;

static const char raise_name[] = "_Unwind_RaiseException";

static void replace_raise(const struct cgfuzz_import *import, void *unused) {
  (void)unused;
  if (import->symbol->st_shndx == SHN_UNDEF && cgfuzz_is_import_of(import, raise_name)) cgfuzz_replace_import(import, cgfuzz_raise_exception);
}

static int replace_imports(struct dl_phdr_info *module, size_t size, void *unused) {
  (void)size, (void)unused;
  if (*module->dlpi_name || !&cgfuzz_wraps_throws) cgfuzz_visit_imports(module, replace_raise, NULL);
  return 0;
}

/* It may be called again, for the modules that have been loaded since. */
void cgfuzz_watch_exceptions(void) {
  is_watching = __cxa_get_globals;
  if (!is_watching) return;
  if (!raise_exception) raise_exception = dlsym(RTLD_DEFAULT, raise_name);
  if (raise_exception) dl_iterate_phdr(replace_imports, NULL);
  else dlerror(); /* the unwinder is linked statically, and the program must not see the error */
}
