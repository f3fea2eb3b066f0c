// Text for people.
#ifndef COMMON_BASE_TEXT_H_
#define COMMON_BASE_TEXT_H_

#include <cstdint>
#include <optional>
#include <string>

#include <string_view>
#include <vector>

namespace traind {

// Spells out invalid UTF-8 and every control character but the newline as
// \xNN, so that the result is safe for a terminal and for a proto string.
std::string Printable(std::string_view text);

bool IsUtf8(std::string_view text);

// Whether it is printable as it is, and has no newline.
bool IsOneLine(std::string_view text);

// "did you mean 'NEAR'?" if a choice is close to `word`; else lists them all.
std::string SuggestFrom(std::string_view word,
                        const std::vector<std::string>& choices);

// Such as "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// The reverse, for B, KiB to TiB, and kB to TB, which count in thousands. A
// number without a unit is bytes.
std::optional<int64_t> ParseBytes(std::string_view text);

// A share of 0.125 gives "12.5%".
std::string FormatShare(double share);

// Left-aligned columns, two spaces apart, a line a row.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace traind

#endif  // COMMON_BASE_TEXT_H_
