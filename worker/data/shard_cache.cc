#include "worker/data/shard_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <optional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "common/base/text.h"
#include "common/fs/disk.h"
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
  if (request.json_answers) key += " json";
  for (const auto& [name, text] : {std::pair(" system ", &source.system()),
                                   {" prompt ", &source.prompt()},
                                   {" response ", &source.response()}}) {
    if (!text->empty()) absl::StrAppend(&key, name, Digest(*text));
  }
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

// Notes the shard's use, by which old ones are removed. DigestOfFile tells this
// from a write by the whole second.
void Renew(const Path& shard) {
  const timespec now{.tv_sec = std::time(nullptr)};
  const timespec times[] = {now, now};
  utimensat(AT_FDCWD, shard.c_str(), times, 0);
}

absl::StatusOr<Shard> OpenShard(const ShardRequest& request, const Path& path) {
  ASSIGN_OR_RETURN(Shard shard, Shard::Open(path, request.files,
                                            !request.source.labels().empty()));
  Renew(path);
  return shard;
}

// Gives a new shard its name. A whole shard that has that name already stays,
// because on NFS a rank that has mapped it would die if it were replaced.
absl::Status Publish(const ShardRequest& request, const Path& draft,
                     const Path& path) {
  if (link(draft.c_str(), path.c_str()) == 0)
    return SyncFolder(path.parent_path());
  if (errno == EEXIST && OpenShard(request, path).ok()) return absl::OkStatus();
  // That shard is damaged, or the file system has no links.
  return RenameDurably(draft, path);
}

absl::StatusOr<Shard> OpenOrBuild(const ShardRequest& request, bool indexed) {
  // A shard that cannot be read is not built again, as it may well be whole.
  const DiskWatch watch;
  const Path folder = UserCacheFolder() / "traind" / "shards";
  ASSIGN_OR_RETURN(const std::string key, CacheKey(request));
  const Path of_texts = folder / (key + ".shard");
  const Path of_chats =
      folder / (KeyOfConversations(key, request.chat_template) + ".shard");
  const auto open = [&] {
    absl::StatusOr<Shard> shard = OpenShard(request, of_chats);
    if (!shard.ok() && of_texts != of_chats)
      shard = OpenShard(request, of_texts);
    return shard;
  };
  if (auto cached = open(); cached.ok()) return cached;

  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(const File lock,
                   File::Lock(folder / (key + ".lock"), /*wait=*/true));
  // An NFS client remembers that a name was missing until it opens the folder.
  RETURN_IF_ERROR(File::Open(folder, O_RDONLY | O_DIRECTORY).status());
  if (auto cached = open(); cached.ok()) return cached;
  const Path draft = folder / (key + ".draft");
  const absl::Cleanup discard = [&] { unlink(draft.c_str()); };
  RETURN_IF_ERROR(indexed ? BuildFromTokens(request, draft)
                          : BuildFromRecords(request, draft));
  ASSIGN_OR_RETURN(const Shard built, OpenShard(request, draft));
  const bool has_chats = built.footer().kind == ShardKind::kConversations ||
                         built.notes().has_templated_preferences;
  const Path& path = has_chats ? of_chats : of_texts;
  RETURN_IF_ERROR(Publish(request, draft, path));
  return OpenShard(request, path);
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
      OpenOrBuild({source, OnBadRecordOf(data) == OnBadRecord::kSkip, tokenizer,
                   chosen, loaded.files, notify, IsFirstReader(data), objective,
                   ReadsJsonAnswers(data)},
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
