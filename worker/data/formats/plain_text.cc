#include "worker/data/formats/plain_text.h"

#include <simdjson.h>

#include <string>
#include <utility>
#include <vector>

#include "worker/data/formats/lines.h"
#include "worker/data/formats/table.h"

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

// Returns a warning if the text seems to be records of some kind.
std::vector<std::string> RemarksOn(std::string_view contents) {
  contents = absl::StripLeadingAsciiWhitespace(
      absl::StripPrefix(contents, kByteOrderMark));
  if (contents.starts_with("{'") || contents.starts_with("[{'")) {
    return {
        "is read as plain text, but looks like records as Python prints them; "
        "to read those, save it as JSON Lines"};
  }
  if (!HasTabbedRows(contents)) return {};
  return {
      "is read as plain text, but looks like a table; to read its rows, name "
      "it .tsv, and set `columns` if need be"};
}

}  // namespace

absl::Status ReadPlainText(std::string_view contents, bool by_paragraph,
                           RecordVisitor visit) {
  Record pending{.remarks = RemarksOn(contents)};
  // Line 0 while no text has begun.
  Place start{};
  const auto emit = [&](bool last) {
    pending.last_piece = last;
    Record piece = std::exchange(pending, {.first_piece = last});
    const Place place = start;
    if (last) start.line = 0;
    if (!IsBlank(piece.text)) return visit(place, std::move(piece));
    pending.remarks = std::move(piece.remarks);
    return absl::OkStatus();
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
