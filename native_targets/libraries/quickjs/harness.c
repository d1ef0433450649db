/* Runs a JavaScript program in a new runtime, with limits on its steps, its memory and its stack. */
#include <quickjs.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_JOBS = 32 };

/* QuickJS asks every 10,000 steps, and once before the first. */
static int must_stop(JSContext *context, void *times) {
  (void)context;
  return ++*(int *)times > 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *program = memcpy(calloc(size + 1, 1), data, size);
  int times_asked = 0;
  JSRuntime *runtime = JS_NewRuntime();
  JSContext *context = JS_NewContext(runtime), *of_job;
  JS_SetMemoryLimit(runtime, 8 << 20);
  JS_SetMaxStackSize(runtime, 256 << 10);
  JS_SetInterruptHandler(runtime, must_stop, &times_asked);
  JS_FreeValue(context, JS_Eval(context, program, size, "input", JS_EVAL_TYPE_GLOBAL));
  for (int job = 0; job < MOST_JOBS && JS_ExecutePendingJob(runtime, &of_job) > 0; job++) continue;
  JS_FreeContext(context);
  JS_FreeRuntime(runtime);
  free(program);
  return 0;
}
