#ifndef COMMON_SPEC_CHECKER_H_
#define COMMON_SPEC_CHECKER_H_

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/base/text.h"

namespace traind {

// Returns the fewest digits that give the number back. A whole number that an
// integer could hold has no exponent.
inline std::string ExactNumber(double value) {
  if (value == std::floor(value) && std::abs(value) < 0x1p63)
    return absl::StrCat(static_cast<int64_t>(value));
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), value).ptr};
}

// Checks a spec's values and keeps every error that does not follow from an
// earlier one. The comparisons are written so that NaN fails them.
class Checker {
 public:
  absl::Status status() const;

  // Takes over the errors of another check, each of which starts with its key.
  void Include(const absl::Status& status);

  void Require(bool holds, std::string_view key, std::string_view message) {
    if (!holds) Fail(key, message);
  }

  void Between(std::string_view key, double value, double low, double high) {
    Require(value >= low && value <= high, key,
            absl::StrCat("must be from ", ExactNumber(low), " to ",
                         ExactNumber(high), ", not ", ExactNumber(value)));
  }

  void OneLine(std::string_view key, const std::string& text) {
    Require(IsOneLine(text), key,
            "must be one line, without control characters");
  }

  void Positive(std::string_view key, double value) {
    Require(value > 0 && std::isfinite(value), key,
            absl::StrCat("must be above 0, not ", ExactNumber(value)));
  }

  void BelowOne(std::string_view key, double value) {
    Require(value >= 0 && value < 1, key,
            absl::StrCat("must be at least 0 and below 1, not ",
                         ExactNumber(value)));
  }

  void OneOf(std::string_view key, const std::string& value,
             const std::vector<std::string>& choices);

  void OneOfOrUnset(std::string_view key, const std::string& value,
                    const std::vector<std::string>& choices) {
    if (!value.empty()) OneOf(key, value, choices);
  }

 private:
  void Fail(std::string_view key, std::string_view message);

  // Holds the key and the message of each error.
  std::vector<std::pair<std::string, std::string>> errors_;
};

}  // namespace traind

#endif  // COMMON_SPEC_CHECKER_H_
