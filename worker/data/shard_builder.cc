#include "worker/data/shard_builder.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/system/hardware.h"
#include "worker/data/formats/files.h"
#include "worker/data/record_encoder.h"
#include "worker/data/shard.h"

namespace traind {
namespace {

// One thread reads and writes, and could not keep up with more.
constexpr int kMaxThreads = 16;
constexpr absl::Duration kProgressInterval = absl::Seconds(5);

class RecordShardBuilder {
 public:
  RecordShardBuilder(const ShardRequest& request, ShardWriter& writer,
                     Path scratch)
      : request_(request),
        writer_(writer),
        scratch_(std::move(scratch)),
        encoder_(request, std::min(CountCores(), kMaxThreads), writer, notes_) {
  }

  absl::Status Run() {
    for (; file_ < std::ssize(request_.files); ++file_)
      RETURN_IF_ERROR(ReadOneFile());
    RETURN_IF_ERROR(encoder_.Flush());
    if (Failed()) return Failure(notes_.DescribeFaults(request_.files));
    if (notes_.has_records && first_text_) {
      notes_.AddRemark({*first_text_, 0},
                       "is read as plain text, beside JSON or tables; use a "
                       "glob if it is not data");
    }
    const v1::Columns& columns = request_.source.columns();
    // That name is also the default, which a written spec spells out.
    if (!saw_input_ && columns.input() != "input")
      RemarkOnIdleColumn("input", columns.input());
    if (!saw_system_) RemarkOnIdleColumn("system", columns.system());
    if (!saw_reasoning_) RemarkOnIdleColumn("reasoning", columns.reasoning());
    if (!request_.source.system().empty() && !used_system_) {
      notes_.AddRemark({0, 0},
                       "has no example that takes `system`, which is for those "
                       "without a system prompt");
    }
    if (purpose() != Purpose::kExamples)
      return writer_.Finish(ShardKind::kPreferences, notes_);
    return writer_.Finish(contents_ == Contents::kConversations
                              ? ShardKind::kConversations
                              : ShardKind::kTexts,
                          notes_);
  }

 private:
  enum class Contents { kTexts, kConversations, kTokenIds };

  void RemarkOnIdleColumn(std::string_view key, const std::string& column) {
    if (column.empty()) return;
    notes_.AddRemark({0, 0},
                     absl::StrCat("has no record with text under '", column,
                                  "'; check `columns.", key, "`"));
  }

  // A bad line of a text cannot be skipped, as that would splice the text.
  bool Failed() const {
    return has_bad_text_ ||
           (notes_.bad_records > 0 && !request_.skip_bad_records);
  }

  Purpose purpose() const { return PurposeOf(request_.objective); }

  const Path& path() const { return request_.files[file_]; }

  absl::Status ReadOneFile() {
    const v1::SourceSpec& source = request_.source;
    ASSIGN_OR_RETURN(
        const DecodedText text,
        OpenDecoded(path(),
                    source.has_encoding() ? std::optional(source.encoding())
                                          : std::nullopt,
                    scratch_));
    if (!text.assumed_encoding.empty())
      notes_.AddAssumedEncoding(file_, text.assumed_encoding);
    const MappedFile& file = text.utf8;
    const bool is_text =
        FormatForSource(path(), file.bytes(), request_.source,
                        request_.first_reader, purpose()) == FileFormat::kText;
    if (is_text && !first_text_) first_text_ = file_;
    const auto visit = [&](Place place, absl::StatusOr<Record> record) {
      ShowProgress(1.0 * place.byte / file.bytes().size());
      const Origin origin{file_, static_cast<uint32_t>(place.line)};
      if (record.ok() && NoteRecord(*record, origin)) return absl::OkStatus();
      if (record.ok()) return Take(*std::move(record), origin);
      has_bad_text_ |= is_text;
      notes_.AddFault(origin, record.status());
      return absl::OkStatus();
    };
    const absl::StatusOr<v1::Columns> columns =
        ReadRecords(path(), file.bytes(), request_.source, visit,
                    request_.first_reader, purpose(), request_.json_answers);
    // An earlier bad record is reported in preference to this error.
    if (!columns.ok()) return Failed() ? absl::OkStatus() : columns.status();
    NoteColumns(*columns);
    return absl::OkStatus();
  }

  void NoteColumns(const v1::Columns& columns) {
    notes_.has_records |=
        columns.ByteSizeLong() > 0 || !request_.source.prompt().empty();
    // The columns tell a later step that the rows are token ids, and an empty
    // file must not hide that.
    if (!notes_.columns.input_ids().empty()) return;
    if (file_ == 0 || !columns.input_ids().empty()) notes_.columns = columns;
    if (columns.SerializeAsString() != notes_.columns.SerializeAsString())
      notes_.columns.Clear();
  }

  // Returns true if the record is one to leave out.
  bool NoteRecord(Record& record, Origin origin) {
    for (std::string& remark : std::exchange(record.remarks, {})) {
      // A parser gives each remark once for a file, so a count would mislead.
      if (remarked_.insert(remark).second)
        notes_.AddRemark(origin, std::move(remark));
    }
    notes_.blank_records += record.skip == Record::Skip::kBlank;
    notes_.marked_records += record.skip == Record::Skip::kMarked;
    return record.skip != Record::Skip::kNo;
  }

  absl::Status Take(Record record, Origin origin) {
    const Contents contents = !record.turns.empty() ? Contents::kConversations
                              : record.input_ids.empty() ? Contents::kTexts
                                                         : Contents::kTokenIds;
    const Contents earlier =
        std::exchange(contents_, contents).value_or(contents);
    if (earlier != contents) {
      const bool ids =
          earlier == Contents::kTokenIds || contents == Contents::kTokenIds;
      return Failure(
          origin.In(request_.files), ": ",
          ids ? "token ids and other records" : "texts and conversations",
          " need sources of their own");
    }
    for (const Turn& turn : record.turns) {
      saw_input_ |= !turn.input.empty();
      if (turn.role == Turn::Role::kSystem)
        (turn.content == request_.source.system() ? used_system_
                                                  : saw_system_) = true;
      saw_reasoning_ |= !turn.reasoning.empty();
    }
    // After a fault, reading goes on only to count the others.
    return Failed() ? absl::OkStatus()
                    : encoder_.Add(std::move(record), origin);
  }

  void ShowProgress(double share_of_file) {
    const absl::Time now = absl::Now();
    if (now < next_progress_) return;
    next_progress_ = now + kProgressInterval;
    request_.notify(absl::StrCat(
        "Tokenising ", request_.source.name(), ": ",
        FormatShare((file_ + share_of_file) / request_.files.size())));
  }

  const ShardRequest& request_;
  ShardWriter& writer_;
  const Path scratch_;
  ShardNotes notes_;
  RecordEncoder encoder_;
  int32_t file_ = 0;
  std::optional<int32_t> first_text_;
  std::optional<Contents> contents_;
  std::set<std::string> remarked_;
  bool saw_input_ = false;
  bool saw_system_ = false;
  bool used_system_ = false;
  bool saw_reasoning_ = false;
  bool has_bad_text_ = false;
  absl::Time next_progress_ = absl::Now() + kProgressInterval;
};

}  // namespace

Purpose PurposeOf(ObjectiveType objective) {
  if (!LearnsPreferences(objective)) return Purpose::kExamples;
  return objective == ObjectiveType::kKto ? Purpose::kPreferences
                                          : Purpose::kPairs;
}

absl::Status BuildFromRecords(const ShardRequest& request, const Path& shard) {
  ASSIGN_OR_RETURN(ShardWriter writer, ShardWriter::Create(shard));
  return RecordShardBuilder(request, writer, shard.parent_path()).Run();
}

}  // namespace traind
