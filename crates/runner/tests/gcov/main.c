/* With words.c: loops, a switch, jumps, an exit from a callee, a constructor and a shared header. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "words.h"

static int calls;

__attribute__((constructor)) static void prepare(void) {
  calls = 1;
}

static void give_up(const char *why) {
  fprintf(stderr, "%s\n", why);
  exit(3);
}

static int depth(const char *text) {
  calls++;
  return *text == '(' ? 1 + depth(text + 1)
                      : 0;
}

int main(int argc, char **argv) {
  const char *text = argv[argc - 1];
  int total = 0;
  for (const char *at = text; *at; at++) total += is_vowel(*at);
  switch (text[0]) {
  case 'a':
    total += count_words(text);
    /* fall through */
  case 'b':
    total *= 2;
    break;
  case 'x':
    give_up("x");
    total = -1;
    break;
  case 'g':
    goto done;
  case '!':
    abort();
  default:
    total = depth(text);
  }
  if (total > 3 &&
      strlen(text) > 8)
    printf("%d %d\n",
           total,
           count_words(text + 1));
done:
  return 0;
}
