/* A harness with one failure for each word that an input can start with. The variable PLANTED lists the words
   that are to fail, so that a search can be given just one to find. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *planted = "";
static volatile int sink;
static char *volatile block;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  if (getenv("PLANTED")) planted = getenv("PLANTED");
  for (int i = 1; i < *argc; i++)
    if (strncmp((*argv)[i], "--plant=", 8) == 0) planted = (*argv)[i] + 8;
  return 0;
}

static int is_planted(const char *word) { return strstr(planted, word) != NULL; }

static int has(const char *word, const uint8_t *data, size_t size) {
  return is_planted(word) && size >= 4 && memcmp(data, word, 4) == 0;
}

__attribute__((noinline)) static void overflow(void) {
  block = malloc(4);
  block[4] = 1;
}

__attribute__((noinline)) static void give_up(void) { abort(); }

__attribute__((noinline)) static void spin(void) {
  for (;;) sink = 1;
}

static void fill_memory(void) {
  for (int i = 0; i < 400; i++) memset(block = malloc(1 << 20), 1, 1 << 20);
  sleep(20);
}

static void fail_on_a_word(const uint8_t *data, size_t size) {
  if (has("heap", data, size)) overflow();
  if (has("abrt", data, size)) give_up();
  if (has("asrt", data, size)) assert(size == 0);
  if (has("trap", data, size)) __builtin_trap();
  if (has("segv", data, size)) *(volatile int *)(uintptr_t)(sink + 16) = 1;
  if (has("exit", data, size)) exit(3);
  if (has("hang", data, size)) spin();
  if (has("huge", data, size)) free(block = malloc(300 << 20));
  if (has("fill", data, size)) fill_memory();
  if (has("leak", data, size)) block = malloc(9), block = NULL;
  if (has("edit", data, size)) *(volatile uint8_t *)data = 0;
  if (has("wrap", data, size)) sink = data[0] + 0x7fffffff;
}

static void fail_on_any_input(const uint8_t *data, size_t size) {
  if (is_planted("long") && size > 10) give_up();
  if (is_planted("none") && size == 0) give_up();
  if (is_planted("file") && access("beside", F_OK) != 0) give_up();
  for (size_t i = 0; is_planted("high") && i < size; i++)
    if (data[i] > 126) give_up();
}

/* No comparison and no constant gives this word away, so only a dictionary leads here. */
static void fail_on_a_token(const uint8_t *data, size_t size) {
  uint32_t hash = 0;
  for (size_t i = 0; i < size && i < 12; i++) hash = hash * 31 + data[i];
  volatile uint32_t difference = hash ^ 0x2e43993u;
  if (is_planted("dict") && difference * 2654435761u == 0) give_up();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (is_planted("talk")) dprintf(1, "said on stdout\n"), dprintf(2, "said on stderr\n");
  if (size && data[0] == 'R') return -1;
  if (is_planted("path") && size && data[0] == 'a') sink = 1;
  else if (is_planted("path") && size && data[0] == 'b') block = NULL;
  fail_on_a_word(data, size);
  if (!is_planted("path")) fail_on_any_input(data, size), fail_on_a_token(data, size);
  return 0;
}
