#include "common/base/escape.h"

#include <utf8proc.h>

#include <cstdint>

#include "absl/strings/str_format.h"

namespace traind {
namespace {

// These are the line and paragraph separators, and the embeddings, overrides
// and isolates of Unicode's bidirectional algorithm.
bool BreaksOrReorders(int32_t code) {
  return (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

bool IsDirectionMark(int32_t code) {
  return code == 0x061c || code == 0x200e || code == 0x200f;
}

std::string Escape(std::string_view text, bool one_line) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const uint8_t*>(text.data()), text.size(), &code);
    if (text[0] == '\n') {
      result += one_line ? "\\n" : "\n";
    } else if (length <= 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(text[0]));
      length = 1;
    } else if (BreaksOrReorders(code) || (one_line && IsDirectionMark(code))) {
      absl::StrAppendFormat(&result, "\\u%04x", code);
    } else {
      result.append(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace

std::string EscapeLine(std::string_view text) {
  return Escape(text, /*one_line=*/true);
}

std::string EscapeText(std::string_view text) {
  return Escape(text, /*one_line=*/false);
}

}  // namespace traind
