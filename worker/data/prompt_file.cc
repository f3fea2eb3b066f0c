#include "worker/data/prompt_file.h"

#include <limits>
#include <memory>
#include <optional>
#include <utility>

#include "worker/data/formats/encoding.h"
#include "worker/data/formats/files.h"
#include "worker/data/source_files.h"
#include "worker/s3/inputs.h"

namespace traind {
namespace {

absl::Status CheckAnswered(const Record& record) {
  if (record.turns.empty())
    return Failure(
        "expected a question with its answer, and found a text or token ids");
  const Turn& last = record.turns.back();
  if (record.turns.size() > 1 && last.role == Turn::Role::kAssistant &&
      !last.content.empty())
    return absl::OkStatus();
  return Failure("the conversation must end with the text of the right answer");
}

// Appends the file's records to `rows`, until that has `limit` of them.
absl::Status AddRows(const Path& path, const v1::SourceSpec& source,
                     Purpose purpose, int64_t limit, const Notify& notify,
                     std::vector<PromptRow>& rows) {
  ASSIGN_OR_RETURN(const std::unique_ptr<TemporaryFolder> scratch,
                   TemporaryFolder::Create());
  std::optional<std::string> encoding;
  if (source.has_encoding()) encoding = source.encoding();
  ASSIGN_OR_RETURN(const DecodedText text,
                   OpenDecoded(path, encoding, scratch->path()));
  if (!text.assumed_encoding.empty()) {
    notify(absl::StrCat("Warning: ", path.string(),
                        " is not UTF-8, and was read as ",
                        text.assumed_encoding));
  }
  const auto add = [&](Place at, absl::StatusOr<Record> record) {
    const std::string place = absl::StrCat(path.string(), ":", at.line);
    RETURN_IF_ERROR(Annotate(record.status(), place));
    for (const std::string& remark : record->remarks) {
      // Each of several answers counts, and the advice is about training.
      if (remark.starts_with(kSeveralAnswers)) continue;
      notify(absl::StrCat("Warning: ", place, " ",
                          remark.substr(0, remark.find(';'))));
    }
    if (record->skip != Record::Skip::kNo) return absl::OkStatus();
    if (purpose == Purpose::kExamples)
      RETURN_IF_ERROR(Annotate(CheckAnswered(*record), place));
    rows.push_back({place, *std::move(record)});
    return std::ssize(rows) < limit ? absl::OkStatus() : absl::CancelledError();
  };
  const absl::Status status = ReadRecords(path, text.utf8.bytes(), source, add,
                                          /*first_reader=*/false, purpose)
                                  .status();
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::StatusOr<std::vector<PromptRow>> ReadPromptFile(
    const Path& path, const Notify& notify, const v1::SourceSpec& keys) {
  ASSIGN_OR_RETURN(const Path file, LocalFileFor(path, notify));
  RETURN_IF_ERROR(CheckExtension(file));
  std::vector<PromptRow> rows;
  RETURN_IF_ERROR(AddRows(file, keys, Purpose::kPrompts,
                          std::numeric_limits<int64_t>::max(), notify, rows));
  if (rows.empty()) return Failure(path.string(), " has no prompts");
  return rows;
}

absl::StatusOr<std::vector<PromptRow>> ReadQuestions(v1::SourceSpec& source,
                                                     Purpose purpose,
                                                     int64_t limit,
                                                     const Notify& notify) {
  ASSIGN_OR_RETURN(const SourceFiles files,
                   FetchSourceFiles(source, {}, SourceUse::kHeldOut,
                                    BuiltInFetchers(), notify));
  if (files.indexed)
    return Failure(source.path(), " holds token ids, and no questions");
  std::vector<PromptRow> rows;
  for (const Path& path : files.paths) {
    if (std::ssize(rows) < limit)
      RETURN_IF_ERROR(AddRows(path, source, purpose, limit, notify, rows));
  }
  if (rows.empty()) return Failure(source.path(), " has no questions");
  return rows;
}

}  // namespace traind
