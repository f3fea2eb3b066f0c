#include "worker/data/shard_cache.h"

#include <xxhash.h>

#include <string>
#include <vector>

#include "common/text.h"
#include "worker/data/chat_template.h"
#include "worker/data/records.h"

namespace traind {
namespace {

// Raise it when the shard format changes, or the tokens that a file gives.
constexpr int kShardVersion = 1;

std::string Digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

// Covers all that decides a shard's contents, and nothing else.
std::string CacheKey(const v1::SourceSpec& source, const v1::DataSpec& data,
                     FileFormat format, std::string_view contents,
                     const ModelTokenizer& tokenizer) {
  std::string key = absl::StrCat(
      kShardVersion, " ", format, " ", Digest(contents), " ",
      Digest(source.columns().SerializeAsString()), " ", source.template_(),
      " ", source.train_on(), " ", source.sample(), " ", data.on_bad_record(),
      " ", tokenizer.end_token);
  for (const auto& [name, text] : tokenizer.files) {
    absl::StrAppend(&key, " ", name, " ", Digest(text));
  }
  return Digest(key);
}

// Turns records into a shard's documents.
class DocumentEncoder {
 public:
  DocumentEncoder(const v1::SourceSpec& source, ModelTokenizer& tokenizer,
                  ShardWriter& writer)
      : model_(tokenizer),
        writer_(writer),
        template_(ChooseTemplate(source.template_(), tokenizer)),
        train_prompts_(source.train_on() == "all") {}

  absl::Status Add(const Record& record) {
    RETURN_IF_ERROR(record.has_prompt ? AddExchange(record) : AddText(record));
    if (record.last_piece) writer_.EndDocument(record.line);
    return absl::OkStatus();
  }

 private:
  absl::Status AddText(const Record& record) {
    if (record.first_piece) {
      RETURN_IF_ERROR(writer_.Append(model_.tokenizer.start_ids(), true));
    }
    RETURN_IF_ERROR(Append(record.text, true));
    if (!record.last_piece) return absl::OkStatus();
    return writer_.Append({&model_.end_token, 1}, true);
  }

  // The prompt is tokenised on its own, as it will be when the model is used.
  absl::Status AddExchange(const Record& record) {
    RETURN_IF_ERROR(template_.status());
    RETURN_IF_ERROR(writer_.Append(template_->start_ids, train_prompts_));
    RETURN_IF_ERROR(Append(absl::StrCat(template_->before_prompt, record.prompt,
                                        template_->after_prompt),
                           train_prompts_));
    RETURN_IF_ERROR(Append(record.text, true));
    RETURN_IF_ERROR(writer_.Append({&template_->stop_token, 1}, true));
    return Append(template_->after_stop, train_prompts_);
  }

  absl::Status Append(std::string_view text, bool trained) {
    ids_.clear();
    RETURN_IF_ERROR(model_.tokenizer.Encode(text, ids_));
    return writer_.Append(ids_, trained);
  }

  ModelTokenizer& model_;
  ShardWriter& writer_;
  // An error here matters only if the file has prompts.
  const absl::StatusOr<ChatTemplate> template_;
  const bool train_prompts_;
  std::vector<int32_t> ids_;
};

absl::Status Tokenise(const v1::SourceSpec& source, const v1::DataSpec& data,
                      FileFormat format, std::string_view contents,
                      ModelTokenizer& tokenizer, const Path& path,
                      const Notify& notify) {
  ASSIGN_OR_RETURN(ShardWriter writer, ShardWriter::Create(path));
  DocumentEncoder encoder(source, tokenizer, writer);
  // A text file has no records to skip: leaving lines out would splice it.
  const bool skip =
      data.on_bad_record() == "skip" && format == FileFormat::kJsonLines;
  bool has_prompts = false;
  int64_t bad_records = 0;
  const auto visit = [&](const absl::StatusOr<Record>& record) {
    if (record.ok()) {
      has_prompts = record->has_prompt;
      return encoder.Add(*record);
    }
    if (!skip) return record.status();
    if (++bad_records <= 5) {
      notify(absl::StrCat("Skipping ", record.status().message()));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadRecords(source, format, contents, visit));
  return writer.Finish(has_prompts, bad_records);
}

absl::StatusOr<Shard> OpenOrBuild(const v1::SourceSpec& source,
                                  const v1::DataSpec& data, FileFormat format,
                                  std::string_view contents,
                                  ModelTokenizer& tokenizer,
                                  const Notify& notify) {
  const Path folder = UserCacheFolder() / "traind" / "shards";
  const std::string key = CacheKey(source, data, format, contents, tokenizer);
  const Path path = folder / (key + ".shard");
  if (auto cached = Shard::Open(path); cached.ok()) return cached;

  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(const File lock,
                   File::Lock(folder / (key + ".lock"), /*wait=*/true));
  if (auto cached = Shard::Open(path); cached.ok()) return cached;
  RETURN_IF_ERROR(
      Tokenise(source, data, format, contents, tokenizer, path, notify));
  return Shard::Open(path);
}

absl::Status CheckBadRecords(const v1::SourceSpec& source,
                             const v1::DataSpec& data, FileFormat format,
                             std::string_view contents,
                             const ShardFooter& footer) {
  const int64_t records = footer.documents + footer.bad_records;
  if (footer.bad_records <= data.max_skipped_fraction() * records) {
    return absl::OkStatus();
  }
  const absl::Status first = ReadRecords(
      source, format, contents,
      [](const absl::StatusOr<Record>& record) { return record.status(); });
  return Failure(footer.bad_records, " of ", records,
                 " records are bad, and data.max_skipped_fraction allows ",
                 FormatShare(data.max_skipped_fraction()), "; the first is ",
                 first.message());
}

}  // namespace

absl::StatusOr<Shard> LoadShard(v1::SourceSpec& source,
                                const v1::DataSpec& data,
                                ModelTokenizer& tokenizer,
                                const Notify& notify) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(source.path()));
  const std::string_view contents = file.bytes();
  ASSIGN_OR_RETURN(const FileFormat format,
                   DetectFormat(source.path(), contents));
  ASSIGN_OR_RETURN(Shard shard, OpenOrBuild(source, data, format, contents,
                                            tokenizer, notify));
  RETURN_IF_ERROR(
      CheckBadRecords(source, data, format, contents, shard.footer()));
  if (format == FileFormat::kJsonLines) {
    *source.mutable_columns() = ColumnsOf(source, contents);
  }
  if (shard.footer().has_prompts) {
    source.set_template_(TemplateName(source.template_(), tokenizer));
    if (source.train_on().empty()) source.set_train_on("response");
  } else if (source.sample().empty()) {
    source.set_sample("window");
  }
  return shard;
}

}  // namespace traind
