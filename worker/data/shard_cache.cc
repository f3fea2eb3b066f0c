#include "worker/data/shard_cache.h"

#include <optional>
#include <string>

#include "common/base/text.h"
#include "common/spec/location.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "worker/data/file_digest.h"
#include "worker/data/formats/files.h"
#include "worker/data/formats/indexed_tokens.h"
#include "worker/data/shard_builder.h"

namespace traind {
namespace {

// Raise it when the shard format changes, or the tokens that a file gives.
constexpr int kShardVersion = 4;

// Covers all that decides a shard's contents, and nothing else.
absl::StatusOr<std::string> CacheKey(const ShardRequest& request) {
  const v1::SourceSpec& source = request.source;
  std::string key = absl::StrCat(
      kShardVersion, " ", Digest(source.columns().SerializeAsString()), " ",
      Digest(source.roles().SerializeAsString()), source.has_roles(), " ",
      source.template_(), " ", source.train_on(), " ", source.sample(), " ",
      request.skip_bad_records, " ", request.tokenizer.end_token, " ",
      request.first_reader, " ", source.encoding());
  for (const Path& path : request.files) {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    absl::StrAppend(&key, " ", WithoutCompression(path).extension().string(),
                    " ", DigestOfFile(path, file.bytes()));
  }
  for (const auto& [name, text] : request.tokenizer.files) {
    absl::StrAppend(&key, " ", name, " ", Digest(text));
  }
  return Digest(key);
}

// Returns the local path of a source's data, and pins `reference` to the
// revision that was fetched. An empty reference gives an empty path.
absl::StatusOr<Path> FetchAndPin(std::string& reference, Fetchers fetchers,
                                 const Notify& notify) {
  if (reference.empty()) return Path();
  const Location location = Location::Parse(reference);
  ASSIGN_OR_RETURN(const Fetcher* fetcher, FindFetcher(location, fetchers));
  ASSIGN_OR_RETURN(const FetchedData data,
                   fetcher->FetchData(location, notify));
  reference = data.pinned_reference;
  return data.path;
}

// `data` and `labels` are the local copies of the source's `path` and `labels`.
absl::StatusOr<std::vector<Path>> FilesOf(const v1::SourceSpec& source,
                                          const Path& data, const Path& labels,
                                          bool indexed) {
  if (!indexed) {
    if (!labels.empty()) {
      return BadSpec("`labels` applies only to a .bin/.idx pair");
    }
    ASSIGN_OR_RETURN(std::vector<Path> files, ListFiles(data));
    for (const Path& file : files) RETURN_IF_ERROR(CheckExtension(file));
    return files;
  }
  if (source.has_columns()) {
    return BadSpec("`columns` does not apply to a .bin/.idx pair");
  }
  if (source.has_encoding()) {
    return BadSpec("`encoding` does not apply to a .bin/.idx pair");
  }
  std::vector<Path> files;
  for (const Path& path : {data, labels}) {
    if (path.empty()) continue;
    const std::string prefix = IndexedPrefix(path).value_or(path);
    files.insert(files.end(), {prefix + ".idx", prefix + ".bin"});
  }
  return files;
}

absl::StatusOr<Shard> OpenOrBuild(const ShardRequest& request, bool indexed) {
  const Path folder = UserCacheFolder() / "traind" / "shards";
  ASSIGN_OR_RETURN(const std::string key, CacheKey(request));
  const Path path = folder / (key + ".shard");
  if (auto cached = Shard::Open(path, request.files); cached.ok())
    return cached;

  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(const File lock,
                   File::Lock(folder / (key + ".lock"), /*wait=*/true));
  if (auto cached = Shard::Open(path, request.files); cached.ok())
    return cached;
  RETURN_IF_ERROR(indexed ? BuildFromTokens(request, path)
                          : BuildFromRecords(request, path));
  return Shard::Open(path, request.files);
}

}  // namespace

absl::StatusOr<LoadedShard> LoadShard(v1::SourceSpec& source,
                                      const v1::DataSpec& data,
                                      const ModelTokenizer& tokenizer,
                                      Fetchers fetchers, const Notify& notify) {
  ASSIGN_OR_RETURN(const Path path,
                   FetchAndPin(*source.mutable_path(), fetchers, notify));
  ASSIGN_OR_RETURN(const Path labels,
                   FetchAndPin(*source.mutable_labels(), fetchers, notify));
  const bool indexed = IndexedPrefix(path).has_value();
  LoadedShard loaded;
  ASSIGN_OR_RETURN(loaded.files, FilesOf(source, path, labels, indexed));
  ASSIGN_OR_RETURN(
      loaded.shard,
      OpenOrBuild({source, OnBadRecordOf(data) == OnBadRecord::kSkip, tokenizer,
                   loaded.files, notify, IsFirstReader(data)},
                  indexed));
  const ShardNotes& notes = loaded.shard.notes();
  const int64_t records = loaded.shard.footer().documents + notes.bad_records;
  if (notes.bad_records > data.max_skipped_fraction() * records) {
    return Failure(notes.bad_records, " of ", records,
                   " records are bad, and data.max_skipped_fraction allows ",
                   FormatShare(data.max_skipped_fraction()), ": ",
                   notes.DescribeFaults(loaded.files));
  }
  SourceFacts facts{.columns = notes.columns};
  if (loaded.shard.footer().kind == ShardKind::kConversations) {
    ASSIGN_OR_RETURN(loaded.chat_template, ChooseTemplate(source, tokenizer));
    facts.chat_template = loaded.chat_template->name;
  }
  ResolveSource(facts, source);
  return loaded;
}

}  // namespace traind
