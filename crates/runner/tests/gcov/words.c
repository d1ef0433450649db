#include "words.h"

int never_called(int value) {
  return value * 3;
}

int count_words(const char *text) {
  int words = 0;
  while (*text) {
    while (*text == ' ')
      text++;
    if (!*text)
      break;
    words += 1 + is_vowel(*text);
    do text++; while (*text && *text != ' ');
  }
  return words;
}
