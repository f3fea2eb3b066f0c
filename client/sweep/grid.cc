#include "client/sweep/grid.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"

namespace traind {
namespace {

// Returns the position of the quote that closes the one at `start`, or npos.
size_t EndOfQuote(std::string_view text, size_t start) {
  const char quote = text[start];
  for (size_t i = start + 1; i < text.size(); ++i) {
    if (quote == '"' ? text[i] == '\\' : text.substr(i, 2) == "''") {
      ++i;
    } else if (text[i] == quote) {
      return i;
    }
  }
  return std::string_view::npos;
}

absl::StatusOr<std::vector<std::string>> SplitValues(std::string_view text) {
  std::vector<std::string> values;
  size_t start = 0;
  int depth = 0;
  char last = ',';
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ',';
    // As in YAML, a quote within a word is an ordinary character.
    if ((c == '"' || c == '\'') && absl::StrContains(",[{:", last)) {
      i = EndOfQuote(text, i);
      if (i == std::string_view::npos) return BadSpec("a quote is not closed");
    }
    if (c == '[' || c == '{') ++depth;
    if ((c == ']' || c == '}') && depth > 0) --depth;
    if (c != ' ') last = c;
    if (c != ',' || depth > 0) continue;
    values.emplace_back(
        absl::StripAsciiWhitespace(text.substr(start, i - start)));
    if (values.back().empty())
      return BadSpec("a value is empty; write null for a key's default");
    start = i + 1;
  }
  if (depth > 0) return BadSpec("a bracket is not closed");
  return values;
}

std::string_view ShortKey(std::string_view key, const GridPoint& point) {
  for (size_t dot = key.rfind('.'); dot != std::string_view::npos && dot > 0;
       dot = key.rfind('.', dot - 1)) {
    const std::string_view end = key.substr(dot);
    const auto shares = [&](const Setting& other) {
      return other.key.ends_with(end);
    };
    if (end.size() > 1 && !absl::ascii_isdigit(end[1]) &&
        std::ranges::count_if(point, shares) == 1)
      return end.substr(1);
  }
  return key;
}

}  // namespace

absl::StatusOr<std::vector<GridPoint>> ExpandGrid(
    const std::vector<std::string>& axes) {
  std::vector<GridPoint> points(1);
  std::set<std::string> keys;
  for (const std::string& axis : axes) {
    const size_t equals = axis.find('=');
    if (equals == std::string::npos || equals == 0 || !IsOneLine(axis))
      return BadSpec("--grid ", axis, ": expected dotted.key=value,value");
    const std::string key = axis.substr(0, equals);
    if (!keys.insert(key).second)
      return BadSpec("--grid ", key, ": the key is given twice");
    ASSIGN_OR_RETURN(
        const std::vector<std::string> values,
        Annotate(SplitValues(axis.substr(equals + 1)), "--grid " + key));
    if (points.size() * values.size() > kMaxGridPoints) {
      return BadSpec("--grid ", key, ": a sweep may have at most ",
                     kMaxGridPoints, " jobs");
    }
    std::vector<GridPoint> grown;
    for (const GridPoint& point : points) {
      for (const std::string& value : values)
        grown.emplace_back(point).push_back({key, value});
    }
    points = std::move(grown);
  }
  return points;
}

std::string Describe(const GridPoint& point) {
  return absl::StrJoin(point, " ", [&](std::string* out, const Setting& one) {
    absl::StrAppend(out, ShortKey(one.key, point), "=", one.value);
  });
}

}  // namespace traind
