#include "worker/data/prompt_file.h"

#include <memory>
#include <utility>

#include "worker/data/formats/encoding.h"
#include "worker/data/formats/files.h"

namespace traind {

absl::StatusOr<std::vector<PromptRow>> ReadPromptFile(const Path& path,
                                                      const Notify& notify) {
  RETURN_IF_ERROR(CheckExtension(path));
  ASSIGN_OR_RETURN(const std::unique_ptr<TemporaryFolder> scratch,
                   TemporaryFolder::Create());
  ASSIGN_OR_RETURN(
      const DecodedText text,
      OpenDecoded(path, /*encoding=*/std::nullopt, scratch->path()));
  if (!text.assumed_encoding.empty()) {
    notify(absl::StrCat("Warning: ", path.string(),
                        " is not UTF-8, and was read as ",
                        text.assumed_encoding));
  }
  std::vector<PromptRow> rows;
  const auto add = [&](Place at, absl::StatusOr<Record> record) {
    const std::string place = absl::StrCat(path.string(), ":", at.line);
    RETURN_IF_ERROR(Annotate(record.status(), place));
    // The advice after the semicolon is about keys of a spec.
    for (const std::string& remark : record->remarks)
      notify(absl::StrCat("Warning: ", place, " ",
                          remark.substr(0, remark.find(';'))));
    if (record->skip == Record::Skip::kNo)
      rows.push_back({place, *std::move(record)});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadRecords(path, text.utf8.bytes(), {}, add,
                              /*first_reader=*/false, Purpose::kPrompts)
                      .status());
  if (rows.empty()) return Failure(path.string(), " has no prompts");
  return rows;
}

}  // namespace traind
