/* Decodes a URL's query string, as a CGI program does. The example for `cgfuzz lines`:

     gcc --coverage -o cgi_decode cgi_decode.c
     cgfuzz lines ./cgi_decode

   Every line can be reached through the first argument, except the two that print the usage. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum status { DECODED, CUT_ESCAPE, BAD_DIGIT, ESCAPED_NUL };

static int digit_value(char digit) {
  if (digit >= '0' && digit <= '9')
    return digit - '0';
  if (digit >= 'a' && digit <= 'f')
    return digit - 'a' + 10;
  if (digit >= 'A' && digit <= 'F')
    return digit - 'A' + 10;
  return -1;
}

/* `decoded` has room for `encoded`, which never grows. */
static enum status cgi_decode(const char *encoded, char *decoded) {
  for (; *encoded; encoded++) {
    if (*encoded == '+') {
      *decoded++ = ' ';
    } else if (*encoded == '%') {
      if (!encoded[1] || !encoded[2])
        return CUT_ESCAPE;
      int high = digit_value(encoded[1]);
      int low = digit_value(encoded[2]);
      if (high < 0 || low < 0)
        return BAD_DIGIT;
      if (high == 0 && low == 0)
        return ESCAPED_NUL;
      *decoded++ = (char)(16 * high + low);
      encoded += 2;
    } else {
      *decoded++ = *encoded;
    }
  }
  *decoded = '\0';
  return DECODED;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: cgi_decode TEXT\n", stderr);
    return 2;
  }
  char *decoded = malloc(strlen(argv[1]) + 1);
  enum status status = cgi_decode(argv[1], decoded);
  if (status == DECODED)
    puts(decoded);
  else
    fprintf(stderr, "cgi_decode: invalid escape (error %d)\n", status);
  free(decoded);
  return status != DECODED;
}
