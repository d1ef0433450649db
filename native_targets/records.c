/* A reader of "KEY=VALUE" lines with four planted bugs: a heap overflow, a use after free, a signed
   overflow and a null dereference. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct record {
  char *name;
  const char *parent;
  int total;
};

static volatile int sink;

static void set_name(struct record *record, const char *value) {
  free(record->name);
  record->name = malloc(12);
  for (size_t i = 0; i <= strlen(value); i++) record->name[i] = value[i]; /* bug: no bound */
}

static void add_amount(struct record *record, const char *value) {
  int amount = 0;
  for (int digits = 0; digits < 9 && *value >= '0' && *value <= '9'; digits++) amount = amount * 10 + (*value++ - '0');
  record->total = amount * 100; /* bug: cents do not fit an int */
}

static void inherit(struct record *record) {
  sink = record->parent[0]; /* bug: there may be no parent */
}

static void forget(struct record *record) {
  char *volatile name = record->name;
  free(record->name);
  record->name = NULL;
  if (name) sink = name[0]; /* bug: read after free */
}

static void apply(struct record *record, char *line) {
  char *value = strchr(line, '=');
  if (!value) return;
  *value++ = '\0';
  if (strcmp(line, "name") == 0) set_name(record, value);
  else if (strcmp(line, "amount") == 0) add_amount(record, value);
  else if (strcmp(line, "parent") == 0) record->parent = "root";
  else if (strcmp(line, "inherit") == 0) inherit(record);
  else if (strcmp(line, "forget") == 0) forget(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = calloc(size + 1, 1), *rest = NULL;
  memcpy(text, data, size);
  struct record record = {0};
  for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) apply(&record, line);
  free(record.name);
  free(text);
  return 0;
}
