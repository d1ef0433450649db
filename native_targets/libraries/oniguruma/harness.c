/* The first line is a pattern, which is searched for in the rest. */
#include <oniguruma.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void search(const uint8_t *pattern, const uint8_t *pattern_end, const uint8_t *text, const uint8_t *end) {
  regex_t *regex;
  OnigErrorInfo error;
  if (onig_new(&regex, pattern, pattern_end, ONIG_OPTION_NONE, ONIG_ENCODING_UTF8, ONIG_SYNTAX_DEFAULT, &error)) return;
  OnigRegion *region = onig_region_new();
  onig_search(regex, text, end, text, end, region, ONIG_OPTION_NONE);
  onig_region_free(region, 1);
  onig_free(regex);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static int is_ready;
  if (!is_ready++) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    onig_set_retry_limit_in_search(5000);
    onig_set_subexp_call_limit_in_search(500);
    onig_set_parse_depth_limit(16);
  }
  /* Oniguruma requires valid UTF-8 of its callers. */
  if (!onigenc_is_valid_mbc_string(ONIG_ENCODING_UTF8, data, data + size)) return 0;
  const uint8_t *newline = memchr(data, '\n', size), *end = data + size;
  search(data, newline ? newline : end, newline ? newline + 1 : end, end);
  return 0;
}
