/* Makes the streams on stdin forget the last input, for a loop that reads each input there. They would otherwise
   keep its unread bytes, and stay at its end for good. */
#include "runtime.h"

#include <stdio.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CXX_LIBRARY(symbol) __asm__(symbol) __attribute__((weak, visibility("default")))

/* std::cin, basic_ios::clear and istream::seekg of libstdc++, and the first two of libc++. */
extern char gnu_cin[] CXX_LIBRARY("_ZSt3cin");
void gnu_clear(void *ios, int state) CXX_LIBRARY("_ZNSt9basic_iosIcSt11char_traitsIcEE5clearESt12_Ios_Iostate");
void *gnu_seek(void *stream, long offset, int origin) CXX_LIBRARY("_ZNSi5seekgElSt12_Ios_Seekdir");
extern char llvm_cin[] CXX_LIBRARY("_ZNSt3__13cinE");
void llvm_clear(void *ios, unsigned state) CXX_LIBRARY("_ZNSt3__18ios_base5clearEj");

/* The virtual base that holds a stream's state, or NULL if the stream has not been constructed. The C++ ABI puts
   its offset three words before the table of virtual functions. */
static void *state_of(char *stream) {
  const ptrdiff_t *table = stream ? *(const ptrdiff_t **)stream : NULL;
  return table ? stream + table[-3] : NULL;
}

void cgfuzz_reset_stdin(void) {
  __fpurge(stdin);
  fflush(stdin); /* drops the position that the stream remembers */
  clearerr(stdin);
  if (llvm_clear && state_of(llvm_cin)) llvm_clear(state_of(llvm_cin), 0);
  if (gnu_clear && state_of(gnu_cin)) {
    gnu_clear(state_of(gnu_cin), 0);
    if (gnu_seek) gnu_seek(gnu_cin, 0, SEEK_SET); /* without sync_with_stdio it has a buffer of its own */
  }
}

static struct stat original;

void cgfuzz_note_stdin(void) { syscall(SYS_fstat, STDIN_FILENO, &original); }

/* Whether the program has closed stdin, or put a file of its own there, which an input must not overwrite. */
bool cgfuzz_has_lost_stdin(void) {
  static struct stat present;
  if (cgfuzz_control->delivery != CGFUZZ_STDIN) return false;
  return syscall(SYS_fstat, STDIN_FILENO, &present) != 0 || present.st_ino != original.st_ino || present.st_dev != original.st_dev;
}
