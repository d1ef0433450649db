/* A language whose bug needs valid nested syntax. Keywords are known only by their hashes, so no
   comparison gives them away: cgfuzz run --target nested.c --grammar grammars/nested.grammar */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

enum kind { NOTHING, WRAP, PAIR, SEAL };

struct parser {
  const uint8_t *at, *end;
  int has_bug;
};

static int take(struct parser *parser, char sign) {
  if (parser->at == parser->end || *parser->at != sign) return 0;
  parser->at++;
  return 1;
}

static uint32_t keyword_hash(struct parser *parser) {
  uint32_t hash = 2166136261u;
  while (parser->at < parser->end && *parser->at >= 'a' && *parser->at <= 'z')
    hash = (hash ^ *parser->at++) * 16777619u;
  return hash;
}

/* `around` holds the kinds of the four values around this one, the innermost in its lowest bits. */
static int value(struct parser *parser, uint8_t around, int depth) {
  if (depth > 50) return 0;
  if (around == (SEAL << 6 | WRAP << 4 | PAIR << 2 | SEAL)) parser->has_bug = 1;
  const uint8_t outer = (uint8_t)(around << 2);
  switch (keyword_hash(parser)) {
    case 0x527dae8a: return 1;
    case 0xaca4890e: return take(parser, '(') && value(parser, outer | WRAP, depth + 1) && take(parser, ')');
    case 0xc9d809a1: return take(parser, '{') && value(parser, outer | SEAL, depth + 1) && take(parser, '}');
    case 0xd4fa7508:
      return take(parser, '[') && value(parser, outer, depth + 1) && take(parser, ',') &&
             value(parser, outer | PAIR, depth + 1) && take(parser, ']');
    default: return 0;
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct parser parser = {data, data + size, 0};
  if (value(&parser, NOTHING, 0) && parser.at == parser.end && parser.has_bug) abort();
  return 0;
}
