/* Overwrites the start of a function in the executable. Calls within an executable are bound when it
   is linked, so a preloaded library cannot take them over by name. */
#include "preload.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct code {
  uint8_t bytes[32];
  size_t size;
};

static void emit(struct code *code, uint64_t little_endian, size_t size) {
  for (size_t i = 0; i < size; i++) code->bytes[code->size++] = (uint8_t)(little_endian >> 8 * i);
}

#if defined(__x86_64__)

enum { NEAR_JUMP = 5, FUNCTION_ALIGNMENT = 16 };
static const intptr_t reach = INT32_MAX;

static void emit_near_jump(struct code *code, intptr_t distance) {
  emit(code, 0xe9, 1);
  emit(code, (uint64_t)(distance - NEAR_JUMP), 4);
}

static void emit_far_jump(struct code *code, void *destination) {
  emit(code, 0x25ff, 6); /* jmp *0(%rip) */
  emit(code, (uintptr_t)destination, 8);
}

/* Emits code that returns at once while `*gate` is false. */
static void emit_gate(struct code *code, const bool *gate) {
  emit(code, 0xa0, 1); /* movabs gate, %al */
  emit(code, (uintptr_t)gate, 8);
  emit(code, 0xc084, 2); /* test %al, %al */
  emit(code, 0x0175, 2); /* jne past the ret */
  emit(code, 0xc3, 1);
}

#elif defined(__aarch64__)

enum { NEAR_JUMP = 4, FUNCTION_ALIGNMENT = 4 };
static const intptr_t reach = (1 << 27) - 4;

static void emit_near_jump(struct code *code, intptr_t distance) {
  emit(code, 0x14000000 | ((uint64_t)distance >> 2 & 0x3ffffff), 4); /* b */
}

static void emit_far_jump(struct code *code, void *destination) {
  emit(code, 0x58000050, 4); /* ldr x16, .+8 */
  emit(code, 0xd61f0200, 4); /* br x16 */
  emit(code, (uintptr_t)destination, 8);
}

static void emit_gate(struct code *code, const bool *gate) { (void)code, (void)gate; }

#endif

static void write_code(uint8_t *address, const struct code *code) {
  const uintptr_t first = (uintptr_t)address & -getauxval(AT_PAGESZ), length = (uintptr_t)address + code->size - first;
  if (syscall(SYS_mprotect, first, length, PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
    for (size_t i = 0; i < code->size; i++) ((volatile uint8_t *)address)[i] = code->bytes[i];
    syscall(SYS_mprotect, first, length, PROT_READ | PROT_EXEC);
  } else {
    /* A policy that forbids writable code may still allow what a debugger does. */
    const long memory = syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (syscall(SYS_pwrite64, memory, code->bytes, code->size, address) != (long)code->size)
      cgfuzz_fail("this system forbids changing a program's code; build the target with `cgfuzz build` or `cgfuzz cc`");
    syscall(SYS_close, memory);
  }
  __builtin___clear_cache((char *)address, (char *)address + code->size);
}

/* Room for a far jump, in a page below the executable that a near jump from `from` reaches. */
static uint8_t *landing_near(const uint8_t *from) {
  enum { SLOT = 16, STEP = 1 << 16 };
  static uint8_t *next;
  if (!next) {
    uintptr_t wanted = getauxval(AT_PHDR) & -(uintptr_t)STEP;
    for (int tries = 0; !next && tries < 256 && (wanted -= STEP) >= STEP; tries++) {
      const long page = syscall(SYS_mmap, wanted, (size_t)4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
      if (page == (long)wanted) next = (uint8_t *)page;
      else if (page != -1) syscall(SYS_munmap, page, (size_t)4096);
    }
  }
  return next && from - next < reach ? (next += SLOT) - SLOT : NULL;
}

bool cgfuzz_redirect(const struct cgfuzz_elf *program, const struct cgfuzz_symbol *function, void *ours,
                     const bool *gate) {
  struct code gated = {0}, far = {0}, near = {0};
  if (gate) emit_gate(&gated, gate);
  emit_far_jump(&gated, ours);
  emit_far_jump(&far, ours);
  if (function->size >= far.size) {
    write_code(function->address, function->size >= gated.size ? &gated : &far);
    return true;
  }
  /* A sanitizer's empty hook is one instruction and some padding. It is left alone if it has no
     padding, or if the linker folded other empty functions into it. binary/elf.rs has the same rule. */
  if (function->size < NEAR_JUMP && (uintptr_t)function->address % FUNCTION_ALIGNMENT) return false;
  if (cgfuzz_count_symbols(program, function->address, NEAR_JUMP) != 1) return false;
  uint8_t *landing = landing_near(function->address);
  if (!landing) cgfuzz_fail("no memory is free near the program's code; build it with `cgfuzz build` or `cgfuzz cc`");
  write_code(landing, &far);
  emit_near_jump(&near, landing - function->address);
  write_code(function->address, &near);
  return true;
}
