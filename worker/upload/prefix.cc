#include "worker/upload/prefix.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/spec/s3_url.h"
#include "worker/s3/transfer.h"

namespace traind {

bool HasKey(const Names& keys, const Path& key) {
  return std::ranges::count(keys, key.native()) > 0;
}

bool StoredCheckpoint::is_whole() const {
  return HasKey(keys, folder / kManifestFile);
}

absl::StatusOr<UploadPrefix> UploadPrefix::Open(
    const std::string& url, const Path& scratch,
    const S3Bucket::Notify& notify) {
  ASSIGN_OR_RETURN(const S3Url parsed, S3Url::Parse(url));
  ASSIGN_OR_RETURN(auto bucket, S3Bucket::Open(parsed.bucket, notify));
  RETURN_IF_ERROR(MakeOneFolder(scratch));
  return UploadPrefix{parsed.text(), std::move(bucket),
                      OutputFolder(parsed.key), scratch};
}

absl::StatusOr<Names> UploadPrefix::List(const Path& folder, bool deep) const {
  ASSIGN_OR_RETURN(Names found, bucket->List(folder / "", deep));
  // A request for a key with `..` would reach another object.
  std::erase_if(found, std::not_fn(IsSafeRelativeName));
  return found;
}

absl::StatusOr<std::vector<StoredCheckpoint>> UploadPrefix::ListCheckpoints()
    const {
  ASSIGN_OR_RETURN(const Names all, List(keys.checkpoints(), /*deep=*/true));
  std::map<std::pair<int64_t, int>, Names, std::greater<>> folders;
  for (const std::string& key : all) {
    const std::vector<std::string> words =
        absl::StrSplit(key.substr(keys.checkpoints().native().size() + 1),
                       absl::ByAnyChar("-/"));
    int64_t step = 0;
    int attempt = 0;
    if (words.size() > 4 && absl::SimpleAtoi(words[1], &step) &&
        absl::SimpleAtoi(words[3], &attempt) &&
        IsUnder(key, keys.Checkpoint(step, attempt)))
      folders[{step, attempt}].push_back(key);
  }
  std::vector<StoredCheckpoint> found;
  for (auto& [numbers, inner] : folders) {
    const auto [step, attempt] = numbers;
    found.push_back(
        {keys.Checkpoint(step, attempt), step, attempt, std::move(inner)});
  }
  return found;
}

absl::StatusOr<v1::Manifest> UploadPrefix::ReadManifestOf(
    const StoredCheckpoint& checkpoint) const {
  const absl::StatusOr<std::string> text =
      ReadObject(*bucket, checkpoint.folder / kManifestFile);
  if (absl::IsNotFound(text.status()))
    return absl::DataLossError(text.status().message());
  RETURN_IF_ERROR(text.status());
  RETURN_IF_ERROR(WriteFileAtomically(scratch / kManifestFile, *text));
  return ReadManifest(scratch);
}

}  // namespace traind
