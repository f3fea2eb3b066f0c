#ifndef WORKER_DATA_FORMATS_LINES_H_
#define WORKER_DATA_FORMATS_LINES_H_

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/data/formats/record.h"

namespace traind {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
inline constexpr std::string_view kNotUtf8 =
    "not valid UTF-8; save the file as UTF-8, or set the source's `encoding`";

inline bool IsBlank(std::string_view text) {
  return absl::StripLeadingAsciiWhitespace(text).empty();
}

// Compares two keys, ignoring letter case and surrounding whitespace.
inline bool SameKey(std::string_view written, std::string_view key) {
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(written),
                                absl::StripAsciiWhitespace(key));
}

// Returns the character that ends the lines. It is CR if the first line and
// most others end in a bare CR, and LF otherwise.
inline char LineEndOf(std::string_view contents) {
  const size_t first_lf = contents.find('\n');
  if (first_lf == std::string_view::npos) return '\r';
  std::string_view line = contents.substr(0, first_lf);
  while (line.ends_with('\r')) line.remove_suffix(1);
  if (!absl::StrContains(line, '\r') || absl::StrContains(contents, "\r\n"))
    return '\n';
  return std::ranges::count(contents, '\r') > std::ranges::count(contents, '\n')
             ? '\r'
             : '\n';
}

// Reads through a file, and counts its lines.
class Cursor {
 public:
  explicit Cursor(std::string_view contents)
      : rest_(contents),
        line_end_(LineEndOf(contents)),
        start_(contents.data()) {}

  bool done() const { return rest_.empty(); }
  Place place() const { return {line_, rest_.data() - start_}; }

 protected:
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += std::ranges::count(taken, line_end_);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  char line_end_;
  int64_t line_ = 1;

 private:
  const char* start_;
};

// Calls `visit` with each line, without its line ending or a leading byte-order
// mark. Any line may have such a mark if files were concatenated.
inline absl::Status ForEachLine(
    std::string_view contents,
    absl::FunctionRef<absl::Status(Place, std::string_view)> visit) {
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(contents, LineEndOf(contents))) {
    const Place place{++number, line.data() - contents.data()};
    while (line.ends_with('\r')) line.remove_suffix(1);
    RETURN_IF_ERROR(visit(place, absl::StripPrefix(line, kByteOrderMark)));
  }
  return absl::OkStatus();
}

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_LINES_H_
