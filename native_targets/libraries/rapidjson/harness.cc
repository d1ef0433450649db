// Read an array of a JSON Schema and the values to check against it.
#include <cstddef>
#include <cstdint>
#include <rapidjson/document.h>
#include <rapidjson/schema.h>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  rapidjson::Document document;
  document.Parse(reinterpret_cast<const char *>(data), size);
  if (document.HasParseError() || !document.IsArray() || document.Empty()) return 0;
  rapidjson::SchemaDocument schema(document[0]);
  for (rapidjson::SizeType i = 1; i < document.Size(); i++) {
    rapidjson::SchemaValidator validator(schema);
    document[i].Accept(validator);
  }
  return 0;
}
