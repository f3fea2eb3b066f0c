// Formats and parses the text that people read and write.
#ifndef COMMON_BASE_TEXT_H_
#define COMMON_BASE_TEXT_H_

#include <cstdint>
#include <optional>
#include <string>

#include <string_view>
#include <vector>

namespace traind {

// Writes invalid UTF-8 and every control character but the newline as \xNN. The
// result is safe for a terminal and for a proto string.
std::string Printable(std::string_view text);

bool IsUtf8(std::string_view text);

// Returns true if Printable would leave the text unchanged and the text has no
// newline.
bool IsOneLine(std::string_view text);

// Returns "did you mean 'NEAR'?" if one of the choices is close to `word`.
// Otherwise it returns a list of all the choices.
std::string SuggestFrom(std::string_view word,
                        const std::vector<std::string>& choices);

// Returns a size such as "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Parses a size. The units are B, KiB to TiB, and kB to TB, of which the last
// count in thousands. A number without a unit counts bytes.
std::optional<int64_t> ParseBytes(std::string_view text);

// Returns a share as a percentage, so 0.125 gives "12.5%".
std::string FormatShare(double share);

// Returns one line for each row. The columns are left-aligned and two spaces
// apart.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace traind

#endif  // COMMON_BASE_TEXT_H_
