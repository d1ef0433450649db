int count_words(const char *text);

static inline int is_vowel(char letter) {
  if (letter == 'a' || letter == 'e')
    return 1;
  return 0;
}
