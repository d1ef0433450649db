/* Text for paths and for the files of /proc, without the C library's heap or a sanitizer's interceptors. */
#include "runtime.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each `put` returns the new end, where it has left a zero. */
char *cgfuzz_put_text(char *end, const volatile char *text) {
  while ((*end = *text++)) end++;
  return end;
}

char *cgfuzz_put_number(char *end, uint64_t number) {
  if (number >= 10) end = cgfuzz_put_number(end, number / 10);
  return cgfuzz_put_text(end, (char[]){(char)('0' + number % 10), 0});
}

const char *cgfuzz_after_prefix(const char *text, const char *prefix) {
  for (; *prefix; text++, prefix++)
    if (*text != *prefix) return NULL;
  return text;
}

const char *cgfuzz_after_text(const char *text, const char *wanted) {
  for (const char *after; *text; text++)
    if (*text == *wanted && (after = cgfuzz_after_prefix(text, wanted))) return after;
  return NULL;
}

bool cgfuzz_is_same_text(const char *one, const char *other) {
  const char *rest = cgfuzz_after_prefix(one, other);
  return rest && !*rest;
}

/* Reads a number after any blanks, and moves `text` past it. A null text gives 0. */
uint64_t cgfuzz_take_number(const char **text, unsigned base) {
  const char *at = *text;
  uint64_t number = 0;
  if (!at) return 0;
  while (*at == ' ' || *at == '\t') at++;
  if (base == 16 && at[0] == '0' && at[1] == 'x') at += 2;
  for (;; at++) {
    const unsigned digit = *at >= 'a' ? (unsigned)(*at - 'a' + 10) : *at <= '9' ? (unsigned)(*at - '0') : base;
    if (digit >= base) break;
    number = number * base + digit;
  }
  *text = at;
  return number;
}

/* One read gives all that fits of the small files that this is for. */
bool cgfuzz_read_text(const char *path, char *text, size_t size) {
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  const long got = file < 0 ? -1 : syscall(SYS_read, file, text, size - 1);
  if (file >= 0) syscall(SYS_close, file);
  text[got < 0 ? 0 : got] = 0;
  return got >= 0;
}

bool cgfuzz_for_each_number_in(const char *folder, void (*visit)(int, void *), void *argument) {
  const long listing = syscall(SYS_openat, AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (listing < 0) return false;
  char records[2048] __attribute__((aligned(8)));
  for (long size; (size = syscall(SYS_getdents64, listing, records, sizeof records)) > 0;)
    for (long at = 0; at < size; at += ((const struct dirent64 *)(records + at))->d_reclen) {
      const char *name = ((const struct dirent64 *)(records + at))->d_name;
      if (*name != '.') visit((int)cgfuzz_take_number(&name, 10), argument);
    }
  syscall(SYS_close, listing);
  return true;
}
