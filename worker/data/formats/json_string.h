#ifndef WORKER_DATA_FORMATS_JSON_STRING_H_
#define WORKER_DATA_FORMATS_JSON_STRING_H_

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace traind {

// Returns `text` as a JSON string literal, escaped as Python does it. Jinja can
// read the literal too. Non-ASCII bytes are copied without being checked.
inline std::string Quote(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  std::string out = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
      out += c;
    } else if (const size_t at = kSpecial.find(c); at < kSpecial.size()) {
      out += {'\\', kLetters[at]};
    } else {
      absl::StrAppendFormat(&out, "\\u%04x", c);
    }
  }
  return out + '"';
}

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_JSON_STRING_H_
