/* A small tool as most are written: options, a file through stdio, a table on the heap, a global, and exit. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct setting {
  char *key, *value;
  struct setting *next;
};

static struct setting *settings;
static int line_number;

static void fail(const char *why) {
  fprintf(stderr, "line %d: %s\n", line_number, why);
  exit(1);
}

static void add(char *line) {
  char *equals = strchr(line, '=');
  if (!equals) fail("no value");
  *equals = 0;
  for (const char *letter = line; *letter; letter++)
    if (!isalnum((unsigned char)*letter) && *letter != '_') fail("a bad key");
  for (const struct setting *other = settings; other; other = other->next)
    if (strcmp(other->key, line) == 0) fail("a repeated key");
  struct setting *setting = malloc(sizeof *setting);
  *setting = (struct setting){strdup(line), strdup(equals + 1), settings};
  settings = setting;
}

int main(int argc, char **argv) {
  int is_quiet = 0;
  for (int option; (option = getopt(argc, argv, "q")) != -1;) is_quiet |= option == 'q';
  FILE *file = optind < argc ? fopen(argv[optind], "r") : NULL;
  if (!file) fail("no file");
  for (char line[256]; fgets(line, sizeof line, file);) {
    line_number++;
    line[strcspn(line, "\n")] = 0;
    if (line[0] && line[0] != '#') add(line);
  }
  for (const struct setting *setting = settings; setting && !is_quiet; setting = setting->next)
    printf("%s is %s\n", setting->key, setting->value);
  return 0;
}
