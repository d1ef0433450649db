/* A line server that reads with stdio, on a port that the kernel chooses. Its bug needs LOGIN, and then a long NAME. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void set_name(const char *text) {
  char *name = malloc(8);
  strcpy(name, text);
  puts(name);
  free(name);
}

static void serve(int fd) {
  FILE *in = fdopen(fd, "r");
  char line[256];
  int is_logged_in = 0;
  while (fgets(line, sizeof line, in)) {
    if (!strncmp(line, "LOGIN", 5)) is_logged_in = 1;
    else if (is_logged_in && !strncmp(line, "NAME ", 5)) set_name(line + 5);
  }
  fclose(in);
}

int main(void) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  if (bind(listener, (void *)&address, sizeof address) || listen(listener, 4)) return 1;
  for (;;) {
    const int fd = accept(listener, 0, 0);
    if (fd >= 0) serve(fd);
  }
}
