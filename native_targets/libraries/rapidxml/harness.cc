// Parse an XML document in two modes, and look up a node and an attribute.
#include <cstddef>
#include <cstdint>
#include <rapidxml/rapidxml.hpp>
#include <vector>

template <int flags>
static void parse(const uint8_t *data, size_t size) {
  std::vector<char> text(data, data + size);
  text.push_back('\0');
  rapidxml::xml_document<> document;
  try {
    document.parse<flags>(text.data());
  } catch (const rapidxml::parse_error &) {
    return;
  }
  if (auto *root = document.first_node("catalog")) root->last_attribute("version", 0, false);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  parse<rapidxml::parse_default>(data, size);
  parse<rapidxml::parse_full | rapidxml::parse_trim_whitespace | rapidxml::parse_normalize_whitespace>(data, size);
  return 0;
}
