/* Finds an instruction's operands, from the registers that a trap has saved. x86-64 only. */
#include "breakpoints.h"

#if defined(__x86_64__)

/* `number` is that of the machine's encoding. */
greg_t *register_of(ucontext_t *context, unsigned number) {
  static const int by_number[REGISTERS] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                           REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  return &context->uc_mcontext.gregs[by_number[number]];
}

uintptr_t address_of(const struct read *read, uintptr_t module_base, ucontext_t *context) {
  uintptr_t address = read->offset + (read->is_in_module ? module_base : 0);
  if (read->base < REGISTERS) address += (uintptr_t)*register_of(context, read->base);
  if (read->index < REGISTERS) address += (uintptr_t)*register_of(context, read->index) * read->scale;
  return read->is_indirect ? *(const uintptr_t *)address : address;
}

#endif
