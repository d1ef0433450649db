// Code of the shapes that could mislead a disassembler. The first byte of the input chooses one. Behind each lies a
// test of four bytes, which takes the operands of comparisons, and then a crash of its own.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <signal.h>
#include <stdexcept>
#include <sys/wait.h>
#include <unistd.h>

static unsigned char data[32];
static int *volatile nowhere;
static volatile int sink;
static volatile uint32_t scramble = 0x01010101;

static inline uint32_t word() {
  uint32_t value;
  memcpy(&value, data + 4, sizeof value);
  return value;
}

// The wanted value is computed, so it is nowhere in the file.
#define CRASH_IF(number) \
  if (word() == (number) * scramble + 0x13579bdf) *nowhere = (number)
#define APART extern "C" __attribute__((noinline))

// A table lies between the instructions of this function, and most of it could pass for jumps.
extern "C" int look_up(unsigned index);
asm(R"(
  .text
  .type look_up, @function
look_up:
  .cfi_startproc
  lea 1f(%rip), %rax
  and $7, %edi
  movzbl (%rax,%rdi), %eax
  jmp 2f
1:.byte 0x74, 0x02, 0x75, 0x02, 0xeb, 0x00, 0x90, 0x90
2:ret
  .cfi_endproc
  .size look_up, .-look_up
)");

APART void in_a_case() {
  switch (data[1]) {
  case 'a': sink += 3; break;
  case 'b': sink *= 5; break;
  case 'c': sink ^= 7; break;
  case 'd': sink -= 9; [[fallthrough]];
  case 'e': sink |= 2; break;
  case 'f': CRASH_IF(1); break;
  case 'g': sink <<= 1; break;
  }
}

APART void fail() { throw std::runtime_error("no"); }

APART void in_a_handler() {
  try {
    fail();
  } catch (const std::exception &) {
    CRASH_IF(2);
  }
}

APART void *in_a_thread(void *) {
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  CRASH_IF(3);
  return nullptr;
}

APART void in_a_child() {
  if (fork() == 0) {
    CRASH_IF(4);
    _exit(0);
  }
  wait(nullptr);
}

static volatile bool is_wanted;

APART void on_trap(int) { is_wanted = word() == 5 * scramble + 0x13579bdf; }

APART void in_a_handler_of_traps() {
  signal(SIGTRAP, on_trap);
  asm volatile("int3");
  if (is_wanted) *nowhere = 5;
}

APART void behind_a_string() {
  char wanted[9] = {0};
  for (int i = 0; i < 8; i++) wanted[i] = (char)('k' + i * (scramble & 1));
  if (strncmp((const char *)data + 4, wanted, 8 * (scramble & 1)) == 0) *nowhere = 6;
}

int main() {
  int sum = 0;
  for (unsigned i = 0; i < 8; i++) sum += look_up(i);
  if (sum != 0x74 + 2 + 0x75 + 2 + 0xeb + 0x90 + 0x90) abort();
  if (fread(data, 1, sizeof data - 1, stdin) < 12) return 0;
  pthread_t thread;
  if (data[0] == 's') in_a_case();
  if (data[0] == 'e') in_a_handler();
  if (data[0] == 't' && pthread_create(&thread, nullptr, in_a_thread, nullptr) == 0) pthread_join(thread, nullptr);
  if (data[0] == 'f') in_a_child();
  if (data[0] == 'h') in_a_handler_of_traps();
  if (data[0] == 'w') behind_a_string();
  if (data[0] == 'x') execlp("true", "true", nullptr);
  return 0;
}
