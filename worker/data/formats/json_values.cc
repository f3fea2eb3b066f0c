#include "worker/data/formats/json_values.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/numbers.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

// The size of the object or array that `text` starts with, by its brackets.
std::optional<size_t> SizeOfValue(std::string_view text) {
  text = text.substr(0, kMaxRecordBytes);
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (in_string) {
      at += c == '\\';
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if ((c == '}' || c == ']') && --depth == 0) {
      return at + 1;
    }
  }
  return std::nullopt;
}

// Returns true if one of the first few objects is valid and spans several
// lines.
bool HoldsTallObject(std::string_view text) {
  for (int tries = 0; tries < 5 && text.starts_with('{'); ++tries) {
    const std::string_view object =
        text.substr(0, SizeOfValue(text).value_or(0));
    if (object.find_first_of("\r\n") != std::string_view::npos)
      return nlohmann::json::accept(object);
    if (object.empty()) break;
    text = absl::StripLeadingAsciiWhitespace(text.substr(object.size()));
  }
  return false;
}

// Returns true if one of the first few lines is a whole object and is not
// indented. It tries several, because the very first may be a bad record.
bool HoldsLines(std::string_view text) {
  if (text.starts_with('[') || HoldsTallObject(text)) return false;
  int tries = 0;
  for (std::string_view line :
       absl::StrSplit(text, LineEndOf(text), absl::SkipWhitespace())) {
    line = absl::StripTrailingAsciiWhitespace(line);
    if (line.starts_with('{') && SizeOfValue(line) == line.size()) return true;
    if (line == "{" || ++tries == 5) break;
  }
  return !text.starts_with('{');
}

bool IsNumber(std::string_view token) {
  double value;
  return absl::ascii_isdigit(token.back()) && absl::SimpleAtod(token, &value);
}

// Returns true for a number that any reader prints as it was written.
bool IsSmallCount(std::string_view token) {
  return token.size() < 10 && std::ranges::all_of(token, absl::ascii_isdigit) &&
         (token == "0" || token[0] != '0');
}

class ValueSplitter : private Cursor {
 public:
  using Cursor::Cursor;

  absl::Status Run(JsonVisitor visit) {
    bool in_array = false;
    for (SkipGap(); !rest_.empty(); SkipGap()) {
      if (rest_[0] == (in_array ? ']' : '[')) {
        in_array = !in_array;
        Take(1);
        continue;
      }
      const Place start = place();
      if (rest_[0] != '{') {
        return Failure(line_, ": not valid JSON; expected an object");
      }
      const std::optional<size_t> size = SizeOfValue(rest_);
      if (!size) {
        return Failure(line_,
                       ": not valid JSON; the record that starts here does not "
                       "end, or is over ",
                       kMaxRecordBytes >> 20, " MiB");
      }
      RETURN_IF_ERROR(visit(start, Take(*size)));
    }
    if (!in_array) return absl::OkStatus();
    return Failure(line_, ": the array does not end; is the file cut short?");
  }

 private:
  // A comma too many or too few between records changes none of them.
  void SkipGap() {
    do {
      Take(rest_.find_first_not_of(" \t\r\n,"));
    } while (absl::ConsumePrefix(&rest_, kByteOrderMark));
  }
};

}  // namespace

std::string QuoteNumbers(std::string_view json) {
  std::string quoted;
  int64_t depth = 0;
  while (!json.empty()) {
    size_t size = 1;
    if (json[0] == '"') {
      while (size < json.size() && json[size] != '"')
        size += 1 + (json[size] == '\\');
      ++size;
    } else if (absl::ascii_isalnum(json[0]) || json[0] == '-') {
      size = json.find_first_of(",:]} \t\r\n\"");
    }
    const std::string_view token = json.substr(0, size);
    json.remove_prefix(token.size());
    depth += (token == "{" || token == "[") - (token == "}" || token == "]");
    if (token == "NaN" || token == "Infinity" || token == "-Infinity") {
      quoted += "null";
    } else if (depth == 1 && IsNumber(token) && !IsSmallCount(token) &&
               absl::StripTrailingAsciiWhitespace(quoted).ends_with(':')) {
      absl::StrAppend(&quoted, "\"", token, "\"");
    } else {
      quoted += token;
    }
  }
  return quoted;
}

absl::Status SplitJsonValues(std::string_view contents, JsonVisitor visit) {
  if (!HoldsLines(absl::StripLeadingAsciiWhitespace(
          absl::StripPrefix(contents, kByteOrderMark)))) {
    return ValueSplitter(contents).Run(visit);
  }
  return ForEachLine(contents, [&](Place place, std::string_view line) {
    return IsBlank(line) ? absl::OkStatus() : visit(place, line);
  });
}

}  // namespace traind
