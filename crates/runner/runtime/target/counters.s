/* gcc can only emit a call for each basic block. The assembler reads this file first, and turns each
   of those calls into one increment of a counter of its own, as clang's inline counters are: no call,
   no hash, no collision. Flags are dead there, as they are around any call. x86-64 only. */

.macro __cgfuzz_count instruction:vararg
  /* "?" puts the counter in the function's COMDAT group, so both are discarded together. */
  .pushsection __sancov_cntrs, "aw?", @progbits
  .Lcgfuzz_counter\@: .byte 0
  .popsection
  \instruction .Lcgfuzz_counter\@(%rip)
.endm

/* Blocks are not edges: in `c == ' ' || c == '\t'` a tab and a space lead to one block. So each
   comparison of integers also counts how often its sides are equal. */
.macro __cgfuzz_count_equal left, right
  cmp \left, \right
  sete %al
  __cgfuzz_count addb %al,
.endm

/* A comparison calls out only while operands are being logged. */
.macro __cgfuzz_compare target
  movq cgfuzz_logging@GOTPCREL(%rip), %rax
  cmpb $0, (%rax)
  je .Lcgfuzz_quiet\@
  callq \target
  .Lcgfuzz_quiet\@:
.endm

/* A kind is 1 for a block, 2 for a comparison, and 2 plus its width for one of integers. */
.macro __cgfuzz_recognise target, name, kind
  .ifc "\target", "__sanitizer_cov_trace_\name\()@PLT"
    .set .Lcgfuzz_kind, \kind
  .endif
  .ifc "\target", "__sanitizer_cov_trace_\name"
    .set .Lcgfuzz_kind, \kind
  .endif
.endm

.macro __cgfuzz_intercept_calls
  .macro call target:vararg
    .set .Lcgfuzz_kind, 0
    __cgfuzz_recognise "\target", pc, 1
    .if .Lcgfuzz_kind == 0
      .irp width, 1, 2, 4, 8
        __cgfuzz_recognise "\target", cmp\width, 2+\width
        __cgfuzz_recognise "\target", const_cmp\width, 2+\width
      .endr
      .irp name, cmpf, cmpd, switch
        __cgfuzz_recognise "\target", \name, 2
      .endr
    .endif
    .if .Lcgfuzz_kind == 3
      __cgfuzz_count_equal %sil, %dil
    .elseif .Lcgfuzz_kind == 4
      __cgfuzz_count_equal %si, %di
    .elseif .Lcgfuzz_kind == 6
      __cgfuzz_count_equal %esi, %edi
    .elseif .Lcgfuzz_kind == 10
      __cgfuzz_count_equal %rsi, %rdi
    .endif
    .if .Lcgfuzz_kind == 1
      __cgfuzz_count incb
    .elseif .Lcgfuzz_kind >= 2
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
