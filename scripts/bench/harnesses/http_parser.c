// Parses the input as requests, as responses and as either, in two pieces each, and parses every URL.
#include <http_parser.h>
#include <stdint.h>

static int on_event(http_parser *parser) {
  http_should_keep_alive(parser);
  return 0;
}

static int on_data(http_parser *parser, const char *text, size_t size) {
  volatile char byte;
  for (size_t index = 0; index < size; index++) byte = text[index];
  (void)byte;
  http_body_is_final(parser);
  return 0;
}

static int on_url(http_parser *parser, const char *text, size_t size) {
  struct http_parser_url url;
  http_parser_url_init(&url);
  http_parser_parse_url(text, size, parser->method == HTTP_CONNECT, &url);
  http_method_str(parser->method);
  return 0;
}

static const http_parser_settings settings = {
    .on_message_begin = on_event,
    .on_url = on_url,
    .on_status = on_data,
    .on_header_field = on_data,
    .on_header_value = on_data,
    .on_headers_complete = on_event,
    .on_body = on_data,
    .on_message_complete = on_event,
    .on_chunk_header = on_event,
    .on_chunk_complete = on_event,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *text = (const char *)data;
  size_t half = size / 2;
  for (int type = HTTP_REQUEST; type <= HTTP_BOTH; type++) {
    http_parser parser;
    http_parser_init(&parser, type);
    if (http_parser_execute(&parser, &settings, text, half) == half && !parser.upgrade &&
        http_parser_execute(&parser, &settings, text + half, size - half) == size - half) {
      // No bytes stand for the end of the connection.
      http_parser_execute(&parser, &settings, text + size, 0);
    }
    http_errno_description(HTTP_PARSER_ERRNO(&parser));
  }
  return 0;
}
