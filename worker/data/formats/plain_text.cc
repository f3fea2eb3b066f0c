#include "worker/data/formats/plain_text.h"

#include <simdjson.h>

#include <string>
#include <utility>

#include "worker/data/formats/lines.h"

namespace traind {
namespace {

constexpr size_t kPieceBytes = 1 << 20;

// The first place after `from` where no pre-tokenizer would join the two sides:
// a single space between letters. The size if there is none.
size_t NextSafeCut(std::string_view line, size_t from) {
  for (size_t at = from + 1; at + 1 < line.size(); ++at) {
    if (line[at] == ' ' && absl::ascii_isalpha(line[at - 1]) &&
        absl::ascii_isalpha(line[at + 1])) {
      return at;
    }
  }
  return line.size();
}

}  // namespace

absl::Status ReadPlainText(std::string_view contents, bool by_paragraph,
                           RecordVisitor visit) {
  Record pending;
  // Line 0 while no text has begun.
  Place start{};
  const auto emit = [&](bool last) {
    pending.last_piece = last;
    Record piece = std::exchange(pending, {.first_piece = last});
    const Place place = start;
    if (last) start.line = 0;
    return IsBlank(piece.text) ? absl::OkStatus()
                               : visit(place, std::move(piece));
  };
  const auto add_line = [&](Place place, std::string_view line) {
    if (!simdjson::validate_utf8(line)) return visit(place, Failure(kNotUtf8));
    if (by_paragraph && IsBlank(line)) return emit(/*last=*/true);
    if (start.line == 0) {
      start.line = place.line;
    } else {
      pending.text += '\n';
    }
    for (start.byte = place.byte;;) {
      const size_t room =
          kPieceBytes - std::min(kPieceBytes, pending.text.size());
      const size_t cut = NextSafeCut(line, room);
      pending.text += line.substr(0, cut);
      if (cut == line.size()) return absl::OkStatus();
      RETURN_IF_ERROR(emit(/*last=*/false));
      line.remove_prefix(cut);
      start.byte += cut;
    }
  };
  RETURN_IF_ERROR(ForEachLine(contents, add_line));
  return emit(/*last=*/true);
}

}  // namespace traind
