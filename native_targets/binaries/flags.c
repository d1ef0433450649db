/* Runs each kind of instruction whose work the handler of breakpoints does itself, and aborts unless the result and
   the flags are those of the processor. The one with a breakpoint has a jump after it, and the other has none. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { ARITHMETIC_FLAGS = 0x8d5, ADJUST = 0x10 };

#define RUN(instruction, jump, result, flags)                                                      \
  __asm__ volatile("lea -128(%%rsp), %%rsp\n" instruction "\n" jump "\n1: pushfq\npop %1\nlea 128(%%rsp), %%rsp" \
                   : "+a"(result), "=&d"(flags) : "c"(right), "S"(&right) : "cc", "memory")

/* `sub` without a jump takes no breakpoint, and has the flags of `cmp`. */
#define CHECK(operation, reference, operands, keeps_left, defined)                                 \
  do {                                                                                             \
    uint64_t one = left, other = left, flags, expected;                                            \
    RUN(operation operands, "je 1f", one, flags);                                                  \
    RUN(reference operands, "", other, expected);                                                  \
    if (one != (keeps_left ? left : other) || (flags ^ expected) & (defined)) abort();             \
  } while (0)

#define CHECK_ALL(operands)                                                                        \
  CHECK("cmp ", "sub ", operands, 1, ARITHMETIC_FLAGS);                                            \
  CHECK("sub ", "sub ", operands, 0, ARITHMETIC_FLAGS);                                            \
  CHECK("xor ", "xor ", operands, 0, ARITHMETIC_FLAGS & ~ADJUST)

__attribute__((noinline)) static void check(uint64_t left, uint64_t right) {
  CHECK_ALL("%%cl, %%al");
  CHECK_ALL("%%ch, %%ah");
  CHECK_ALL("%%cx, %%ax");
  CHECK_ALL("%%ecx, %%eax");
  CHECK_ALL("%%rcx, %%rax");
  CHECK_ALL("2(%%rsi), %%ax");
  CHECK_ALL("(%%rsi), %%rax");
  CHECK_ALL("$-2, %%eax");
  CHECK_ALL("$-70000, %%rax");
}

int main(void) {
  static const uint64_t pairs[][2] = {{0, 0},
                                      {1, 2},
                                      {0x8000000080008080, 1},
                                      {0x7fffffff7fff7f7f, UINT64_MAX},
                                      {0xfedcba9876543210, 0x0123456789abcdef},
                                      {UINT64_MAX - 1, 0x8000000080008080},
                                      {0x1111111100000010, 0x2222222200000010}};
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) check(pairs[i][0], pairs[i][1]);
  return getchar() == 'x' ? puts("x") < 0 : 0;
}
