/* gcc can only emit a call for each basic block. The assembler reads this file first, and turns each
   of those calls into one increment of a counter of its own, as clang's inline counters are: no call,
   no hash, no collision. Flags are dead there, as they are around any call. x86-64 only. */

.macro __cgfuzz_count_block
  /* "?" puts the counter in the function's COMDAT group, so both are discarded together. */
  .pushsection __sancov_cntrs, "aw?", @progbits
  .Lcgfuzz_counter\@: .byte 0
  .popsection
  incb .Lcgfuzz_counter\@(%rip)
.endm

/* A comparison calls out only while operands are being logged. */
.macro __cgfuzz_compare target
  movq cgfuzz_logging@GOTPCREL(%rip), %rax
  cmpb $0, (%rax)
  je .Lcgfuzz_quiet\@
  callq \target
  .Lcgfuzz_quiet\@:
.endm

.irp name, cmp1, cmp2, cmp4, cmp8, const_cmp1, const_cmp2, const_cmp4, const_cmp8, cmpf, cmpd, switch
  .macro __cgfuzz_is_\name target
    .ifc "\target", "__sanitizer_cov_trace_\name\()@PLT"
      .set .Lcgfuzz_kind, 2
    .endif
    .ifc "\target", "__sanitizer_cov_trace_\name"
      .set .Lcgfuzz_kind, 2
    .endif
  .endm
.endr

.macro __cgfuzz_intercept_calls
  .macro call target:vararg
    .set .Lcgfuzz_kind, 0
    .ifc "\target", "__sanitizer_cov_trace_pc@PLT"
      .set .Lcgfuzz_kind, 1
    .endif
    .ifc "\target", "__sanitizer_cov_trace_pc"
      .set .Lcgfuzz_kind, 1
    .endif
    .if .Lcgfuzz_kind == 0
      .irp name, cmp1, cmp2, cmp4, cmp8, const_cmp1, const_cmp2, const_cmp4, const_cmp8, cmpf, cmpd, switch
        __cgfuzz_is_\name "\target"
      .endr
    .endif
    .if .Lcgfuzz_kind == 1
      __cgfuzz_count_block
    .elseif .Lcgfuzz_kind == 2
      __cgfuzz_compare \target
    .else
      .purgem call
      call \target
      __cgfuzz_intercept_calls
    .endif
  .endm
.endm

/* One constructor for each linked module announces its counters. */
.section __sancov_cntrs, "aw", @progbits
.section .text.cgfuzz_announce_counters, "axG", @progbits, cgfuzz_announce_counters, comdat
.weak cgfuzz_announce_counters, __start___sancov_cntrs, __stop___sancov_cntrs
.hidden cgfuzz_announce_counters, __start___sancov_cntrs, __stop___sancov_cntrs
cgfuzz_announce_counters:
  endbr64
  movq __start___sancov_cntrs@GOTPCREL(%rip), %rdi
  movq __stop___sancov_cntrs@GOTPCREL(%rip), %rsi
  jmp __sanitizer_cov_8bit_counters_init@PLT
.section .init_array.00002, "awG", @init_array, cgfuzz_announce_counters, comdat
.balign 8
.quad cgfuzz_announce_counters
.text

__cgfuzz_intercept_calls
