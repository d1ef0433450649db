// Reads YAML and writes it again, first as events and then as documents. The first byte sets the style.
#include <stddef.h>
#include <stdint.h>
#include <yaml.h>

static int discard(void *context, unsigned char *text, size_t size) {
  (void)context, (void)text, (void)size;
  return 1;
}

// The emitter frees each event and document that it is given, even if it fails.
static void copy_events(yaml_parser_t *parser, yaml_emitter_t *emitter) {
  yaml_event_t event;
  while (yaml_parser_parse(parser, &event)) {
    int is_last = event.type == YAML_STREAM_END_EVENT;
    if (!yaml_emitter_emit(emitter, &event) || is_last) return;
  }
}

static void copy_documents(yaml_parser_t *parser, yaml_emitter_t *emitter) {
  yaml_document_t document;
  if (!yaml_emitter_open(emitter)) return;
  while (yaml_parser_load(parser, &document)) {
    // A document without a root ends the stream, and dumping it closes the emitter.
    int is_last = !yaml_document_get_root_node(&document);
    if (!yaml_emitter_dump(emitter, &document) || is_last) return;
  }
}

static void copy(void (*how)(yaml_parser_t *, yaml_emitter_t *), int style, const uint8_t *text,
                 size_t size) {
  yaml_parser_t parser;
  yaml_emitter_t emitter;
  if (!yaml_parser_initialize(&parser)) return;
  if (yaml_emitter_initialize(&emitter)) {
    yaml_parser_set_input_string(&parser, text, size);
    yaml_emitter_set_output(&emitter, discard, NULL);
    yaml_emitter_set_canonical(&emitter, style & 1);
    yaml_emitter_set_unicode(&emitter, style & 2);
    yaml_emitter_set_width(&emitter, style & 4 ? 20 : 80);
    yaml_emitter_set_break(&emitter, (yaml_break_t)(style >> 3 & 3));
    how(&parser, &emitter);
    yaml_emitter_delete(&emitter);
  }
  yaml_parser_delete(&parser);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 1) return 0;
  copy(copy_events, data[0], data + 1, size - 1);
  copy(copy_documents, data[0], data + 1, size - 1);
  return 0;
}
