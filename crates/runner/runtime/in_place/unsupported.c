/* Takes the place of this folder's other files on processors that they are not written for, and in the library for
   AFL++'s programs. cgfuzz never asks for the mode there. */
#include "runtime.h"

bool cgfuzz_runs_in_place;

static _Noreturn void unsupported(void) { cgfuzz_give_up("this runtime cannot reset a program in place"); }

void cgfuzz_list_blocks(void) { unsupported(); }
void cgfuzz_serve_in_place(void) { unsupported(); }
void cgfuzz_leave_failure_to_fork(void) { unsupported(); }
void cgfuzz_leave_undefined_to_fork(void) { unsupported(); }
void cgfuzz_leave_leak_check_to_fork(void) { unsupported(); }
bool cgfuzz_may_have_new_leak(void) { unsupported(); }
