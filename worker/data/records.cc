#include "worker/data/records.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

namespace dom = simdjson::dom;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kNotUtf8 = "not valid UTF-8; save the file as UTF-8";
constexpr size_t kPieceBytes = 1 << 20;

bool IsBlank(std::string_view text) {
  return absl::StripAsciiWhitespace(text).empty();
}

// Visits each line, without its end (LF, CRLF or CR) or a byte-order mark,
// which files that were joined have in their middle too.
absl::Status ForEachLine(
    std::string_view contents,
    absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit) {
  const char separator = absl::StrContains(contents, '\n') ? '\n' : '\r';
  int64_t number = 0;
  for (std::string_view line : absl::StrSplit(contents, separator)) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    RETURN_IF_ERROR(visit(++number, absl::StripPrefix(line, kByteOrderMark)));
  }
  return absl::OkStatus();
}

std::string_view GuessFault(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if (line.starts_with("```")) return "remove the Markdown fence";
  if (line.starts_with('#') || line.starts_with("//"))
    return "JSON has no comments";
  if (line.ends_with(',') || line.ends_with(",}"))
    return "remove the last comma";
  return "each line must hold one whole object";
}

class JsonLineParser {
 public:
  explicit JsonLineParser(const v1::Columns& columns) : columns_(columns) {}

  absl::StatusOr<Record> Parse(std::string_view line) {
    dom::element root;
    if (const auto error = parser_.parse(line.data(), line.size()).get(root)) {
      if (error == simdjson::UTF8_ERROR) return Failure(kNotUtf8);
      return Failure("not valid JSON; ", GuessFault(line));
    }
    if (root.get(object_)) return Failure("expected a JSON object");
    if (columns_.ByteSizeLong() == 0) RETURN_IF_ERROR(DetectColumns());

    Record record{.has_prompt = columns_.text().empty()};
    if (record.has_prompt) {
      ASSIGN_OR_RETURN(record.prompt, Text(columns_.prompt(), numbers_[0]));
    }
    const std::string& key =
        record.has_prompt ? columns_.response() : columns_.text();
    ASSIGN_OR_RETURN(record.text, Text(key, numbers_[1]));
    if (record.text.empty()) return Failure("'", key, "' is empty");
    return record;
  }

  const v1::Columns& columns() const { return columns_; }

 private:
  absl::Status DetectColumns() {
    for (const auto& [prompt, response] :
         {std::pair("prompt", "response"), std::pair("prompt", "completion"),
          std::pair("question", "answer")}) {
      if (Find(prompt) && Find(response)) {
        columns_.set_prompt(prompt);
        columns_.set_response(response);
        return absl::OkStatus();
      }
    }
    if (!Find("text")) {
      return Failure(
          "expected prompt and response, prompt and completion, question and "
          "answer, or text, but ",
          DescribeKeys(), "; name the right ones under `columns`");
    }
    columns_.set_text("text");
    return absl::OkStatus();
  }

  // The last exact match, as most JSON readers take; else one that differs in
  // letter case or in spaces around it.
  std::optional<dom::element> Find(std::string_view key) const {
    std::optional<dom::element> exact, loose;
    for (const auto [name, value] : object_) {
      if (name == key) exact = value;
      if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(name), key)) {
        loose = value;
      }
    }
    return exact ? exact : loose;
  }

  // A number is written to `storage`.
  absl::StatusOr<std::string_view> Text(const std::string& key,
                                        std::string& storage) const {
    const std::optional<dom::element> value = Find(key);
    if (!value) return Failure("'", key, "' is missing; ", DescribeKeys());
    if (value->is_string()) return value->get_string().value_unsafe();
    if (!value->is_number()) return Failure("'", key, "' is not text");
    return storage = simdjson::to_string(*value);
  }

  std::string DescribeKeys() const {
    std::vector<std::string_view> keys;
    for (const auto [name, value] : object_) {
      if (keys.size() < 12) keys.push_back(name.substr(0, 40));
    }
    return absl::StrCat("the keys are [", absl::StrJoin(keys, ", "), "]");
  }

  v1::Columns columns_;
  dom::parser parser_;
  dom::object object_;
  std::string numbers_[2];
};

absl::Status ReadJsonLines(const v1::SourceSpec& source,
                           std::string_view contents, RecordVisitor visit) {
  JsonLineParser parser(source.columns());
  return ForEachLine(contents, [&](int64_t number, std::string_view line) {
    if (IsBlank(line)) return absl::OkStatus();
    absl::StatusOr<Record> record = parser.Parse(line);
    if (record.ok()) {
      record->line = number;
      return visit(record);
    }
    return visit(
        Annotate(record.status(), absl::StrCat(source.path(), ":", number)));
  });
}

// The last place at or after `from` where no pre-tokenizer would join the two
// sides: a single space between letters. 0 if there is none.
size_t LastSafeCut(std::string_view text, size_t from) {
  for (size_t at = text.size() - 2; at >= std::max<size_t>(from, 1); --at) {
    if (text[at] == ' ' && absl::ascii_isalpha(text[at - 1]) &&
        absl::ascii_isalpha(text[at + 1])) {
      return at;
    }
  }
  return 0;
}

absl::Status ReadText(const v1::SourceSpec& source, std::string_view contents,
                      RecordVisitor visit) {
  const bool by_paragraph = source.sample() == "document";
  Record record;
  std::string pending;
  const auto emit = [&](size_t size, bool last) {
    record.text = std::string_view(pending).substr(0, size);
    record.last_piece = last;
    absl::Status status =
        IsBlank(record.text) ? absl::OkStatus() : visit(record);
    pending.erase(0, size);
    record.first_piece = last;
    if (last) record.line = 0;
    return status;
  };
  const auto add_line = [&](int64_t number, std::string_view line) {
    if (!simdjson::validate_utf8(line)) {
      return visit(Failure(source.path(), ":", number, ": ", kNotUtf8));
    }
    if (by_paragraph && IsBlank(line)) return emit(pending.size(), true);
    if (record.line == 0) {
      record.line = number;
    } else {
      pending += '\n';
    }
    pending += line;
    if (pending.size() < kPieceBytes) return absl::OkStatus();
    const size_t cut = LastSafeCut(pending, pending.size() - line.size());
    return cut == 0 ? absl::OkStatus() : emit(cut, false);
  };
  RETURN_IF_ERROR(ForEachLine(contents, add_line));
  return emit(pending.size(), true);
}

}  // namespace

v1::Columns ColumnsOf(const v1::SourceSpec& source, std::string_view contents) {
  JsonLineParser parser(source.columns());
  ForEachLine(contents, [&](int64_t, std::string_view line) {
    parser.Parse(line).IgnoreError();
    return parser.columns().ByteSizeLong() == 0 ? absl::OkStatus()
                                                : absl::CancelledError();
  }).IgnoreError();
  return parser.columns();
}

absl::StatusOr<FileFormat> DetectFormat(const Path& path,
                                        std::string_view contents) {
  const std::string extension =
      absl::AsciiStrToLower(path.extension().string());
  const auto is = [&](std::initializer_list<std::string_view> extensions) {
    return std::ranges::find(extensions, extension) != extensions.end();
  };
  if (is({".csv", ".tsv", ".parquet", ".arrow", ".gz", ".zst", ".bin",
          ".idx"})) {
    return Failure(path.string(), ": ", extension,
                   " files are not supported; use JSON Lines or plain text");
  }
  if (absl::StrContains(contents.substr(0, 4096), '\0') ||
      contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) {
    return Failure(path.string(),
                   ": is UTF-16 or binary; save the file as UTF-8");
  }
  const std::string_view start = absl::StripLeadingAsciiWhitespace(
      absl::StripPrefix(contents, kByteOrderMark));
  if (is({".jsonl", ".ndjson", ".json"})) {
    if (!start.starts_with('[')) return FileFormat::kJsonLines;
    return Failure(path.string(),
                   ": holds a JSON array; write one object on each line");
  }
  return start.starts_with("{\"") ? FileFormat::kJsonLines : FileFormat::kText;
}

absl::Status ReadRecords(const v1::SourceSpec& source, FileFormat format,
                         std::string_view contents, RecordVisitor visit) {
  if (format == FileFormat::kJsonLines) {
    return ReadJsonLines(source, contents, visit);
  }
  if (source.has_columns()) {
    return BadSpec("`columns` does not apply to the text file ", source.path());
  }
  return ReadText(source, contents, visit);
}

}  // namespace traind
