#include "worker/data/formats/table.h"

#include <simdjson.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "absl/strings/str_replace.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

// A title may come first.
constexpr int kRowsBeforeHeader = 20;

// These bound the look at a file that may be a table.
constexpr size_t kSampleBytes = 1 << 20;
constexpr int kSampleRows = 20;

using Cells = std::vector<std::string>;

// Reads RFC 4180 rows. A copy reads on from the same place.
class RowReader : public Cursor {
 public:
  RowReader(std::string_view contents, char delimiter)
      : Cursor(contents), delimiter_(delimiter) {}

  // Blank cells at the row's end are left out.
  absl::StatusOr<Cells> Next() {
    absl::ConsumePrefix(&rest_, kByteOrderMark);
    const Place start = place();
    Cells cells;
    do {
      if (spaced_ && !cells.empty()) absl::ConsumePrefix(&rest_, " ");
      ASSIGN_OR_RETURN(cells.emplace_back(), NextCell());
      if (static_cast<size_t>(place().byte - start.byte) > kMaxRecordBytes) {
        return Failure(start.line, ": the row is over ", kMaxRecordBytes >> 20,
                       " MiB");
      }
    } while (absl::ConsumePrefix(&rest_, {&delimiter_, 1}));
    Take(rest_.find(line_end_));
    Take(1);
    width_ = cells.size();
    while (!cells.empty() && IsBlank(cells.back())) cells.pop_back();
    return cells;
  }

  // From here on, a space after a delimiter belongs to it.
  void ExpectSpaces() { spaced_ = true; }

  // Returns the number of cells in the last row, including blank ones.
  size_t width() const { return width_; }

 private:
  // Returns the distance to the next delimiter or line ending.
  size_t BareSize(size_t from) const {
    const char stops[] = {delimiter_, line_end_};
    return std::min(rest_.find_first_of({stops, 2}, from), rest_.size());
  }

  // Returns the position of the closing quote of the cell that opens at `open`,
  // if only spaces follow that quote.
  std::optional<size_t> FindClose(size_t open) const {
    size_t at = rest_.find('"', open + 1);
    while (at != std::string_view::npos &&
           rest_.substr(at).starts_with("\"\"")) {
      at = rest_.find('"', at + 2);
    }
    if (at == std::string_view::npos ||
        !IsBlank(rest_.substr(at + 1, BareSize(at) - at - 1))) {
      return std::nullopt;
    }
    return at;
  }

  absl::StatusOr<std::string> NextCell() {
    const int64_t line = line_;
    const size_t open = rest_.find_first_not_of(' ');
    if (open != std::string_view::npos && rest_[open] == '"') {
      if (const std::optional<size_t> close = FindClose(open)) {
        const std::string_view inside =
            Take(BareSize(*close)).substr(open + 1, *close - open - 1);
        if (delimiter_ == '\t' && absl::StrContains(inside, '\t') &&
            absl::StrContains(inside, line_end_)) {
          return Failure(
              line,
              ": a quote opens here and closes some rows on; if the quotes are "
              "part of the text, save the table as CSV or JSON");
        }
        return absl::StrReplaceAll(
            inside, {{"\"\"", "\""}, {"\r\n", "\n"}, {{&line_end_, 1}, "\n"}});
      }
      // Tab-separated files are often written without any quoting.
      if (delimiter_ != '\t') {
        return Failure(line,
                       ": a quoted cell does not end properly; double the "
                       "quotes inside it");
      }
    }
    std::string_view cell = Take(BareSize(0));
    while (cell.ends_with('\r')) cell.remove_suffix(1);
    return std::string(cell);
  }

  char delimiter_;
  size_t width_ = 0;
  bool spaced_ = false;
};

struct Header {
  Cells names;
  // Stands at the row after it.
  RowReader reader;
};

absl::StatusOr<Header> FindHeader(std::string_view contents, char usual,
                                  HeaderTest is_header) {
  std::vector<RowReader> readers;
  for (const char delimiter : {usual, '\t', ',', ';', '|'}) {
    readers.emplace_back(contents, delimiter);
  }
  absl::Status first_fault;
  int64_t fault_line = 0;
  int fault_cells = 0;
  std::string hint;
  // A row with the cell "text" must not pass for the header. So one that is
  // known by a single name must be wider than the rows above it.
  std::vector<int> widest(readers.size());
  for (int row = 0; row <= kRowsBeforeHeader; ++row) {
    for (RowReader& reader : readers) {
      if (reader.done()) continue;
      const int64_t line = reader.place().line;
      const absl::StatusOr<Cells> names = reader.Next();
      first_fault.Update(names.status());
      if (!names.ok() || names->empty()) continue;
      const int filled = names->size() - std::ranges::count_if(*names, IsBlank);
      int& above = widest[&reader - readers.data()];
      const absl::Status verdict = is_header(*names);
      if (filled <= above) {
        if (filled < above || !verdict.ok()) continue;
        const auto suffices = [&](const std::string& name) {
          return is_header({name}).ok();
        };
        if (std::ranges::none_of(*names, suffices))
          return Header{*names, reader};
        if (hint.empty())
          hint = absl::StrCat("; or, if line ", line,
                              " is the header, remove the title above it");
        continue;
      }
      above = filled;
      if (verdict.ok()) return Header{*names, reader};
      // The delimiter that splits the line best shows what is wrong with it.
      if (first_fault.ok() || (line == fault_line && filled > fault_cells)) {
        first_fault = Annotate(verdict, absl::StrCat(line, ": in the header"));
        fault_line = line;
        fault_cells = filled;
      }
    }
  }
  return first_fault.ok() ? Failure("1: there is no header")
                          : Failure(first_fault.message(), hint);
}

// The widths count blank cells too.
absl::StatusOr<std::string> AsObject(const Cells& names, size_t header_width,
                                     const Cells& cells, size_t width) {
  if (cells.size() > names.size() || width > header_width ||
      width < names.size()) {
    return Failure("the row has ", width < names.size() ? "fewer" : "more",
                   " cells than the header's ", names.size(),
                   "; quote a cell that holds the delimiter or a line end");
  }
  nlohmann::json object = nlohmann::json::object();
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string_view cell =
        i < cells.size() ? std::string_view(cells[i]) : "";
    if (!simdjson::validate_utf8(names[i]) || !simdjson::validate_utf8(cell)) {
      return Failure(kNotUtf8);
    }
    object[names[i]] = cell;
  }
  return object.dump();
}

}  // namespace

absl::Status SplitTable(std::string_view contents, char usual,
                        HeaderTest is_header, JsonVisitor visit) {
  ASSIGN_OR_RETURN(Header header, FindHeader(contents, usual, is_header));
  const std::span later = std::span(header.names).subspan(1);
  const auto spaced = [](const std::string& name) {
    return name.starts_with(' ');
  };
  if (!later.empty() && std::ranges::all_of(later, spaced)) {
    header.reader.ExpectSpaces();
    for (std::string& name : later) name.erase(0, 1);
  }
  for (const std::string& name : header.names) {
    if (!IsBlank(name) && std::ranges::count(header.names, name) > 1) {
      return Failure(header.reader.place().line - 1,
                     ": two columns are named '", name, "'");
    }
  }
  const size_t header_width = header.reader.width();

  while (!header.reader.done()) {
    const Place place = header.reader.place();
    ASSIGN_OR_RETURN(const Cells cells, header.reader.Next());
    // pandas writes a blank text in quotes if it is the row's only cell.
    if (cells.empty() && header_width == 1 &&
        contents.substr(place.byte).starts_with('"')) {
      RETURN_IF_ERROR(visit(place, std::string_view()));
    }
    // Files that were joined repeat their header.
    if (cells.empty() || std::ranges::equal(cells, header.names, SameKey)) {
      continue;
    }
    if (std::ranges::is_permutation(cells, header.names, SameKey)) {
      return Failure(place.line,
                     ": a second header has the columns in another order");
    }
    const absl::StatusOr<std::string> object =
        AsObject(header.names, header_width, cells, header.reader.width());
    RETURN_IF_ERROR(object.ok() ? visit(place, std::string_view(*object))
                                : visit(place, object.status()));
  }
  return absl::OkStatus();
}

bool StartsWithTable(std::string_view contents, HeaderTest is_header) {
  const auto is_name = [](const std::string& cell) {
    return cell.size() <= 40 && std::ranges::count(cell, ' ') <= 3;
  };
  for (const char delimiter : {'\t', ',', ';', '|'}) {
    RowReader reader(contents.substr(0, kSampleBytes), delimiter);
    const absl::StatusOr<Cells> names = reader.Next();
    if (!names.ok() || names->size() < 2 ||
        !std::ranges::all_of(*names, is_name) || !is_header(*names).ok()) {
      continue;
    }
    const size_t width = reader.width();
    int rows = 0, fitting = 0;
    while (rows < kSampleRows && !reader.done()) {
      const absl::StatusOr<Cells> cells = reader.Next();
      if (!cells.ok()) break;
      if (cells->empty()) continue;
      ++rows;
      fitting += reader.width() == width;
    }
    if (2 * fitting > rows) return true;
  }
  return false;
}

bool HasTabbedRows(std::string_view contents) {
  contents = contents.substr(0, kSampleBytes);
  std::vector<int64_t> tabs;
  for (const std::string_view line :
       absl::StrSplit(contents, LineEndOf(contents), absl::SkipWhitespace())) {
    tabs.push_back(std::ranges::count(absl::StripAsciiWhitespace(line), '\t'));
    if (tabs.size() == kSampleRows) break;
  }
  return std::ranges::any_of(tabs, [&](int64_t count) {
    const int64_t rows = std::ranges::count(tabs, count);
    return count > 0 && rows > 1 && 3 * rows >= 2 * std::ssize(tabs);
  });
}

}  // namespace traind
