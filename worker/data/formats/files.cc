#include "worker/data/formats/files.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/spec/choices.h"
#include "common/spec/spec.h"
#include "worker/data/formats/arrow_file.h"
#include "worker/data/formats/compression.h"
#include "worker/data/formats/json_values.h"
#include "worker/data/formats/keys.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/parquet.h"
#include "worker/data/formats/plain_text.h"
#include "worker/data/formats/row_templates.h"
#include "worker/data/formats/shapes.h"
#include "worker/data/formats/table.h"

namespace traind {
namespace {

bool HasExtension(const Path& path,
                  std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(
             extensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

}  // namespace

absl::Status CheckExtension(const Path& path) {
  const Path inner = WithoutCompression(path);
  if (HasExtension(inner, {".bin", ".idx"})) {
    return Failure(path.string(),
                   ": a .bin file needs its .idx beside it, and neither may be "
                   "compressed");
  }
  if (!HasExtension(inner,
                    {".bz2", ".xz", ".zip", ".tar", ".tgz", ".xlsx", ".pdf"})) {
    return absl::OkStatus();
  }
  return Failure(
      path.string(), ": ", inner.extension().string(),
      " files are not supported; use JSON, CSV, Parquet, Arrow or text, "
      "with gzip or zstd if you like");
}

FileFormat DetectFormat(const Path& name, std::string_view contents) {
  const Path path = WithoutCompression(name);
  if (HasExtension(path, {".parquet", ".pq"}) ||
      (contents.starts_with("PAR1") && contents.ends_with("PAR1"))) {
    return FileFormat::kParquet;
  }
  // A stream starts with four set bytes, and then the small size of its schema.
  if (HasExtension(path, {".arrow"}) || contents.starts_with(kArrowFileMagic) ||
      (contents.starts_with("\xFF\xFF\xFF\xFF") && contents.size() > 8 &&
       contents[7] == 0)) {
    return FileFormat::kArrow;
  }
  if (HasExtension(path, {".jsonl", ".ndjson", ".json"}))
    return FileFormat::kJson;
  if (HasExtension(path, {".csv"})) return FileFormat::kCsv;
  if (HasExtension(path, {".tsv"})) return FileFormat::kTsv;
  std::string start(absl::StripPrefix(contents, kByteOrderMark).substr(0, 256));
  std::erase_if(start, absl::ascii_isspace);
  return start.starts_with("{\"") || start.starts_with("[{\"")
             ? FileFormat::kJson
             : FileFormat::kText;
}

FileFormat FormatForSource(const Path& name, std::string_view contents,
                           const v1::SourceSpec& source, bool first_reader,
                           Purpose purpose) {
  const FileFormat format = DetectFormat(name, contents);
  if (format != FileFormat::kText || first_reader) return format;
  const absl::StatusOr<RecordParser> parser = RecordParser::Create(
      source, first_reader, /*json_answers=*/true, purpose);
  const auto is_header = [&](const std::vector<std::string>& names) {
    return parser.ok() ? parser->CheckHeader(names) : parser.status();
  };
  return StartsWithTable(contents, is_header) ? FileFormat::kTsv : format;
}

absl::StatusOr<DecodedText> OpenDecoded(
    const Path& path, const std::optional<std::string>& encoding,
    const Path& scratch_folder) {
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  if (IsCompressed(file.bytes())) {
    ASSIGN_OR_RETURN(file, Annotate(Decompress(file.bytes(), scratch_folder),
                                    path.string()));
  }
  if (const FileFormat format = DetectFormat(path, file.bytes());
      format == FileFormat::kParquet || format == FileFormat::kArrow) {
    if (!encoding) return DecodedText{file};
    return BadSpec("`encoding` does not apply to the ",
                   format == FileFormat::kArrow ? "Arrow" : "Parquet", " file ",
                   path.string());
  }
  if (!encoding)
    return Annotate(DetectAndDecode(file, scratch_folder), path.string());
  ASSIGN_OR_RETURN(file,
                   Annotate(DecodeAs(file.bytes(), *encoding, scratch_folder),
                            path.string()));
  return DecodedText{file};
}

absl::StatusOr<v1::Columns> ReadRecords(const Path& path,
                                        std::string_view contents,
                                        const v1::SourceSpec& source,
                                        RecordVisitor visit, bool first_reader,
                                        Purpose purpose, bool json_answers) {
  const FileFormat format =
      FormatForSource(path, contents, source, first_reader, purpose);
  if (format == FileFormat::kText) {
    if (purpose != Purpose::kExamples) {
      return Failure(
          path.string(), " is plain text, which ",
          purpose == Purpose::kChoices
              ? "has no choices; write JSON Lines with `question`, `choices` "
                "and `answer`"
          : purpose == Purpose::kPrompts
              ? "has no prompts; write JSON Lines with `prompt` or `messages`"
              : "has no preferences; it suits trainer.objective.type: sft");
    }
    for (const auto& [key, given] :
         {std::pair("columns", source.has_columns()),
          {"prompt", !source.prompt().empty()},
          {"response", !source.response().empty()}}) {
      if (!given) continue;
      return BadSpec("`", key, "` does not apply to the text file ",
                     path.string());
    }
    RETURN_IF_ERROR(ReadPlainText(
        contents, SampleKindOf(source) == SampleKind::kDocument, visit));
    return v1::Columns();
  }

  ASSIGN_OR_RETURN(
      RecordParser parser,
      RecordParser::Create(source, first_reader, json_answers && !first_reader,
                           purpose));
  absl::Status visited;
  const auto parse = [&](Place place,
                         const absl::StatusOr<std::string_view>& json) {
    absl::StatusOr<Record> record =
        json.ok() ? parser.Parse(*json) : json.status();
    // Skipping the record would let such a template take its time on each one.
    return visited = absl::IsResourceExhausted(record.status())
                         ? BadSpec(path.string(), ":", place.line, ": ",
                                   record.status().message())
                         : visit(place, std::move(record));
  };
  if (format == FileFormat::kParquet || format == FileFormat::kArrow) {
    const auto choose = [&](const std::vector<std::string>& names) {
      return parser.ReadSchema(names);
    };
    const absl::Status read =
        format == FileFormat::kArrow
            ? SplitArrow(contents, choose, parse)
            : SplitParquet(contents, choose, first_reader, parse);
    RETURN_IF_ERROR(visited);
    RETURN_IF_ERROR(Annotate(read, path.string()));
    return parser.columns();
  }
  const auto is_header = [&](const std::vector<std::string>& names) {
    return parser.CheckHeader(names);
  };
  const absl::Status split =
      format == FileFormat::kJson
          ? SplitJsonValues(contents, parse)
          : SplitTable(contents, format == FileFormat::kTsv ? '\t' : ',',
                       is_header, parse);
  RETURN_IF_ERROR(visited);
  if (!split.ok()) return Failure(path.string(), ":", split.message());
  return parser.columns();
}

absl::Status CheckRowTemplates(const v1::SourceSpec& source) {
  return RowTemplates::Parse(source).status();
}

bool AreUsualColumns(const v1::Columns& columns) {
  const absl::StatusOr<v1::Columns> found = ChooseColumns(
      {}, {columns.prompt(), columns.response(), columns.messages(),
           columns.chosen(), columns.rejected(), columns.input()});
  return found.ok() && SameKey(found->prompt(), columns.prompt()) &&
         (columns.input().empty() || columns.input() == "input") &&
         columns.system().empty() && columns.reasoning().empty();
}

}  // namespace traind
