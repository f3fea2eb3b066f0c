#include "common/base/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/escape.h"

namespace traind {
namespace {

// Two swapped neighbours count as one edit.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row, two_above = row;
  for (size_t i = 0; i < a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min(
          {above[j] + (a[i] == b[j] ? 0 : 1), row[j] + 1, above[j + 1] + 1});
      if (i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j])
        row[j + 1] = std::min(row[j + 1], two_above[j - 1] + 1);
    }
  }
  return row.back();
}

// Another number is another thing, and no slip: fp16 is not fp32.
bool HaveOtherNumbers(std::string a, std::string b) {
  for (std::string* text : {&a, &b})
    std::erase_if(*text, [](char c) { return !absl::ascii_isdigit(c); });
  return !a.empty() && !b.empty() && a != b;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const uint8_t*>(text.data()), text.size(), &code);
    if (length > 0 &&
        (code == '\n' || utf8proc_category(code) != UTF8PROC_CATEGORY_CC)) {
      result.append(text.substr(0, length));
      text.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(text[0]));
      text.remove_prefix(1);
    }
  }
  return result;
}

bool IsUtf8(std::string_view text) {
  return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()),
                            text.size(), nullptr, 0, UTF8PROC_STABLE) >= 0;
}

bool IsOneLine(std::string_view text) {
  return text.find('\n') == std::string_view::npos && Printable(text) == text;
}

std::string SuggestFrom(std::string_view word,
                        const std::vector<std::string>& choices) {
  // Underscores do not count: "adamw8bit" is adamw_8bit, and not adam_8bit.
  const auto letters = [](std::string_view text) {
    std::string lower = absl::AsciiStrToLower(text);
    std::erase(lower, '_');
    return lower;
  };
  const std::string lower = letters(word);
  std::string all =
      absl::StrCat("expected one of ", absl::StrJoin(choices, ", "));
  if (word.find_first_of("*|\\^$") != std::string_view::npos)
    return "a pattern does not work here; " + all;
  std::vector<std::string_view> nearest;
  // Two edits turn a short word into many others.
  size_t least = lower.size() > 5 ? 2 : 1;
  for (const std::string& choice : choices) {
    const size_t distance = EditDistance(lower, letters(choice));
    if (distance > least || distance >= lower.size() ||
        HaveOtherNumbers(lower, choice))
      continue;
    if (distance < least) nearest.clear();
    least = distance;
    nearest.push_back(choice);
  }
  // To name one of several that are as near would be a guess.
  if (nearest.size() != 1) return all;
  return absl::StrCat("did you mean '", nearest[0], "'?");
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double amount = bytes / 1024.0;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) return absl::StrFormat("%.1f %s", amount, unit);
    amount /= 1024;
  }
  return absl::StrFormat("%.1f TiB", amount);
}

std::optional<int64_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view rest = absl::StripSuffix(lower, "b");
  const bool binary = absl::ConsumeSuffix(&rest, "i");
  const size_t power =
      rest.empty() ? 0 : std::string_view("kmgt").find(rest.back()) + 1;
  if (power > 0) rest.remove_suffix(1);
  double amount;
  if ((binary && power == 0) || !absl::SimpleAtod(rest, &amount)) {
    return std::nullopt;
  }
  amount *= std::pow(binary ? 1024 : 1000, power);
  if (!(amount >= 0 && amount < 0x1p62)) return std::nullopt;
  return std::llround(amount);
}

std::string FormatShare(double share) {
  return absl::StrFormat("%.1f%%", 100 * share);
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::vector<std::string>> escaped = rows;
  std::vector<int> widths;
  for (auto& row : escaped) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      // A cell may hold users' text.
      row[i] = EscapeLine(row[i]);
      widths[i] = std::max<int>(widths[i], row[i].size());
    }
  }
  std::string table;
  for (const auto& row : escaped) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s", widths[i] + 2, row[i]);
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

}  // namespace traind
