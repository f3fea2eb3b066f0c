#include "worker/data/formats/python_literal.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "worker/data/formats/record.h"

namespace traind {
namespace {

// Each method that returns a bool returns false if the text is malformed.
class Rewriter {
 public:
  explicit Rewriter(std::string_view text) : rest_(text) {}

  std::optional<std::string> Run() && {
    if (!Value(0) || !(json_.starts_with('[') || json_.starts_with('{')) ||
        !absl::StripAsciiWhitespace(rest_).empty()) {
      return std::nullopt;
    }
    return std::move(json_);
  }

 private:
  bool Eat(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  bool Value(size_t depth) {
    if (depth > kMaxRecordDepth) return false;
    if (Eat("[")) return Entries("]", depth);
    if (Eat("(")) return Entries(")", depth);
    if (Eat("{")) return Entries("}", depth);
    if (Eat("'")) return String('\'');
    if (Eat("\"")) return String('"');
    for (const char* call : {"array(", "list(", "tensor("}) {
      if (Eat(call)) return Argument(depth);
    }
    if (Eat("np.")) {
      rest_.remove_prefix(std::min(rest_.find('('), rest_.size()));
      return Eat("(") && Argument(depth);
    }
    return Word();
  }

  // Reads the first argument of a call, and passes over `dtype=object`.
  bool Argument(size_t depth) {
    if (!Value(depth + 1)) return false;
    if (Eat(",") && Eat("dtype="))
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
    return Eat(")");
  }

  // NumPy prints no commas between an array's entries.
  bool Entries(std::string_view close, size_t depth) {
    const bool is_dict = close == "}";
    json_ += is_dict ? '{' : '[';
    for (bool first = true; !Eat(close); first = false) {
      if (!first) json_ += ',';
      if (!Value(depth + 1)) return false;
      if (is_dict) {
        json_ += ':';
        if (!Eat(":") || !Value(depth + 1)) return false;
      }
      Eat(",");
    }
    json_ += is_dict ? '}' : ']';
    return true;
  }

  bool Word() {
    const std::string_view word =
        rest_.substr(0, rest_.find_first_of(",:)]} \t\r\n"));
    rest_.remove_prefix(word.size());
    double number;
    if (word == "True" || word == "False") {
      json_ += absl::AsciiStrToLower(word);
    } else if (word == "None" || word == "nan") {
      json_ += "null";
    } else if (absl::SimpleAtod(word, &number)) {
      json_ += absl::StripSuffix(word, ".");
    } else {
      return false;
    }
    return true;
  }

  bool String(char quote) {
    json_ += '"';
    while (!rest_.empty()) {
      const char c = rest_[0];
      rest_.remove_prefix(1);
      if (c == quote) {
        json_ += '"';
        return true;
      }
      if (c == '\\') {
        if (!Escape()) return false;
      } else if (absl::ascii_iscntrl(c) || c == '"') {
        CodePoint(c);
      } else {
        json_ += c;
      }
    }
    return false;
  }

  bool Escape() {
    if (rest_.empty()) return false;
    const char letter = rest_[0];
    rest_.remove_prefix(1);
    if (absl::StrContains("'\"\\", letter)) {
      CodePoint(letter);
      return true;
    }
    if (absl::StrContains("bfnrt", letter)) {
      json_ += {'\\', letter};
      return true;
    }
    const size_t kind = std::string_view("xuU").find(letter);
    if (kind == std::string_view::npos) return false;
    const size_t digits = size_t{2} << kind;
    uint32_t code;
    if (rest_.size() < digits ||
        !absl::SimpleHexAtoi(rest_.substr(0, digits), &code) ||
        code > 0x10FFFF) {
      return false;
    }
    rest_.remove_prefix(digits);
    CodePoint(code);
    return true;
  }

  void CodePoint(uint32_t code) {
    if (code > 0xFFFF) {
      CodePoint(0xD800 + ((code - 0x10000) >> 10));
      code = 0xDC00 + (code & 0x3FF);
    }
    absl::StrAppendFormat(&json_, "\\u%04x", code);
  }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

std::optional<std::string> PythonToJson(std::string_view text) {
  return Rewriter(text).Run();
}

}  // namespace traind
