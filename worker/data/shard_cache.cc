#include "worker/data/shard_cache.h"

#include <optional>
#include <string>

#include "common/base/text.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "worker/data/file_digest.h"
#include "worker/data/shard_builder.h"

namespace traind {
namespace {

// Raise it when the shard format changes, or the tokens that a file gives.
constexpr int kShardVersion = 5;

// Covers all that decides a shard's contents but the chat template, and nothing
// else.
absl::StatusOr<std::string> CacheKey(const ShardRequest& request) {
  const v1::SourceSpec& source = request.source;
  std::string key = absl::StrCat(
      kShardVersion, " ", Digest(source.columns().SerializeAsString()), " ",
      Digest(source.roles().SerializeAsString()), source.has_roles(), " ",
      IsTemplateFile(source.template_()) ? "file" : source.template_(), " ",
      source.train_on(), " ", source.sample(), " ", request.skip_bad_records,
      " ", request.tokenizer.end_token, " ", request.first_reader, " ",
      source.encoding());
  for (const Path& path : request.files) {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    absl::StrAppend(&key, " ", WithoutCompression(path).extension().string(),
                    " ", DigestOfFile(path, file.bytes()));
  }
  if (LearnsPreferences(request.objective))
    absl::StrAppend(&key, " ", NameOfChoice(request.objective));
  // The same four files may be two pairs of tokens, or one with its labels.
  if (!source.labels().empty()) key += " labelled";
  for (const auto& [name, text] : request.tokenizer.files) {
    absl::StrAppend(&key, " ", name, " ", Digest(text));
  }
  return Digest(key);
}

// Extends a key by what the chat template adds. Only a shard of conversations
// has such a key, so a template that writes the date does not make a large text
// be tokenised anew each day.
std::string KeyOfConversations(const std::string& key,
                               const absl::StatusOr<ChatTemplate>& chosen) {
  if (!chosen.ok()) return key;
  return Digest(absl::StrCat(key, " ", Digest(chosen->jinja + chosen->tool_use),
                             " ", chosen->date, " ", chosen->kwargs));
}

absl::StatusOr<Shard> OpenOrBuild(const ShardRequest& request, bool indexed) {
  const Path folder = UserCacheFolder() / "traind" / "shards";
  ASSIGN_OR_RETURN(const std::string key, CacheKey(request));
  const Path of_texts = folder / (key + ".shard");
  const Path of_chats =
      folder / (KeyOfConversations(key, request.chat_template) + ".shard");
  const auto open = [&] {
    return Shard::Open(Exists(of_chats) ? of_chats : of_texts, request.files,
                       !request.source.labels().empty());
  };
  if (auto cached = open(); cached.ok()) return cached;

  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(const File lock,
                   File::Lock(folder / (key + ".lock"), /*wait=*/true));
  if (auto cached = open(); cached.ok()) return cached;
  RETURN_IF_ERROR(indexed ? BuildFromTokens(request, of_chats)
                          : BuildFromRecords(request, of_chats));
  ASSIGN_OR_RETURN(Shard built, open());
  if (built.footer().kind != ShardKind::kConversations &&
      !built.notes().has_templated_preferences) {
    // If this fails, the shard still serves under the longer key.
    std::error_code ignored;
    std::filesystem::rename(of_chats, of_texts, ignored);
  }
  return built;
}

}  // namespace

absl::StatusOr<LoadedShard> LoadShard(v1::SourceSpec& source,
                                      const v1::DataSpec& data, SourceUse use,
                                      const ModelTokenizer& tokenizer,
                                      Fetchers fetchers, const Notify& notify,
                                      ObjectiveType objective) {
  const bool preferences = LearnsPreferences(objective);
  ASSIGN_OR_RETURN(const SourceFiles files,
                   FetchSourceFiles(source, data, use, fetchers, notify));
  if (preferences && files.indexed) {
    return Failure(source.path(),
                   " holds token ids, and no preferences; it suits "
                   "trainer.objective.type: sft");
  }
  const absl::StatusOr<ChatTemplate> chosen = ChooseTemplate(source, tokenizer);
  LoadedShard loaded{.files = files.paths};
  ASSIGN_OR_RETURN(
      loaded.shard,
      OpenOrBuild(
          {source, OnBadRecordOf(data) == OnBadRecord::kSkip, tokenizer, chosen,
           loaded.files, notify, IsFirstReader(data), objective},
          files.indexed));
  const ShardNotes& notes = loaded.shard.notes();
  const int64_t records =
      loaded.shard.footer().documents / (preferences ? 2 : 1) +
      notes.bad_records;
  if (notes.bad_records > data.max_skipped_fraction() * records) {
    return Failure(notes.bad_records, " of ", records,
                   " records are bad, and data.max_skipped_fraction allows ",
                   FormatShare(data.max_skipped_fraction()), ": ",
                   notes.DescribeFaults(loaded.files));
  }
  SourceFacts facts{.columns = notes.columns, .holds_preferences = preferences};
  if (loaded.shard.footer().kind == ShardKind::kConversations ||
      notes.has_templated_preferences) {
    ASSIGN_OR_RETURN(loaded.chat_template, chosen);
    // To name the default template would put it around plain preferences too.
    facts.chat_template = preferences && tokenizer.chat_template.empty()
                              ? source.template_()
                              : chosen->name;
    facts.template_date = chosen->date;
  }
  ResolveSource(facts, source);
  return loaded;
}

}  // namespace traind
