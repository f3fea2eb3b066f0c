#include "worker/s3/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/fs/shared_cache.h"
#include "worker/s3/pins.h"
#include "worker/s3/transfer.h"

namespace traind {
namespace {

absl::Status Changed(const S3Bucket& bucket, const S3Object& object) {
  return Failure(
      bucket.Url(object.key), " is gone or has changed since it was pinned at ",
      object.version_id.empty() ? "the ETag " : "the version ",
      Printable(object.version_id.empty() ? object.etag : object.version_id),
      "; put it back, or start a new job");
}

// The current version serves as well if it has the same ETag. Reading another
// takes a right of its own, and a copy of a bucket has other ids.
absl::StatusOr<S3Object> Locate(S3Bucket& bucket, const S3Object& pinned) {
  const auto is_pinned = [&](const absl::StatusOr<S3Object>& object) {
    return object.ok() && object->etag == pinned.etag &&
           object->bytes == pinned.bytes;
  };
  absl::StatusOr<S3Object> found;
  if (!pinned.version_id.empty()) {
    found = bucket.Head(pinned.key, pinned.version_id);
    if (is_pinned(found) || absl::IsUnavailable(found.status())) return found;
  }
  found = bucket.Head(pinned.key, "");
  if (!found.ok() && !absl::IsNotFound(found.status())) return found;
  if (!is_pinned(found)) return Changed(bucket, pinned);
  found->version_id.clear();
  return found;
}

// Each object has a folder of its own directly below the cache's, whose time of
// change tells when the object was last used.
absl::StatusOr<Path> FetchToCache(S3Bucket& bucket, const S3Object& object) {
  const std::string url = bucket.Url(object.key);
  const Path cache = UserCacheFolder() / "traind" / "s3";
  const Path entry =
      cache / Sha256::Of(absl::StrCat(url, "\n", object.etag, "\n",
                                      object.version_id, "\n", object.bytes))
                  .substr(0, 32);
  // The path ends like the URL, so that errors in the file name the object.
  Path path = entry / bucket.name() / object.key;
  // A read-only cache serves too.
  utimensat(AT_FDCWD, entry.c_str(), nullptr, 0);
  if (Exists(path)) return path;
  RETURN_IF_ERROR(MakeFolders(cache));
  RETURN_IF_ERROR(MakeOneFolder(entry, 0700));
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  ASSIGN_OR_RETURN(const File lock, File::Lock(entry / ".lock", /*wait=*/true));
  if (ExistsAfterLocking(path)) return path;

  ASSIGN_OR_RETURN(const S3Object located, Locate(bucket, object));
  bucket.notify()(
      absl::StrCat("Downloading ", url, " (", FormatBytes(object.bytes), ")"));
  const Path partial = entry / ".partial";
  // A crash may have left this name as a second one of a published file.
  RemoveAll(partial);
  absl::Status status = DownloadObject(bucket, located, partial);
  if (status.ok()) status = PublishOnce(partial, path);
  RemoveAll(partial);
  if (absl::IsNotFound(status) && Exists(entry)) return Changed(bucket, object);
  RETURN_IF_ERROR(status);
  return path;
}

}  // namespace

absl::StatusOr<S3Input> S3Input::Open(const std::string& url, bool is_model,
                                      const S3Bucket::Notify& notify) {
  ASSIGN_OR_RETURN(const S3Url parsed, S3Url::Parse(url));
  ASSIGN_OR_RETURN(std::shared_ptr<S3Bucket> bucket,
                   S3Bucket::Open(parsed.bucket, notify));
  ASSIGN_OR_RETURN(S3Selection selection,
                   SelectPinned(*bucket, parsed, is_model));
  if (selection.objects.empty()) {
    return absl::NotFoundError(
        url + (is_model ? ": found no model under this prefix"
                        : ": found no such object, and no data below it"));
  }
  return S3Input(std::move(bucket), std::move(selection));
}

absl::StatusOr<S3Input> S3Input::OpenData(const std::string& url,
                                          const S3Bucket::Notify& notify) {
  return Open(url, /*is_model=*/false, notify);
}

absl::StatusOr<S3Input> S3Input::OpenModel(const std::string& url,
                                           const S3Bucket::Notify& notify) {
  return Open(url, /*is_model=*/true, notify);
}

absl::StatusOr<Path> S3Input::Fetch(const std::string& name) const {
  return FetchToCache(*bucket_, selection_.objects.at(name));
}

absl::StatusOr<Path> LocalFileFor(const std::string& reference,
                                  const S3Bucket::Notify& notify,
                                  int64_t most_bytes) {
  if (!IsS3Url(reference)) return reference;
  const S3Bucket::Notify quiet = [](const std::string& /*line*/) {};
  ASSIGN_OR_RETURN(const S3Input input,
                   S3Input::OpenData(reference, notify ? notify : quiet));
  const auto& [name, object] = *input.selection().objects.begin();
  if (input.selection().kind != S3Selection::Kind::kFile ||
      input.selection().objects.size() > 1)
    return BadSpec(reference, ": expected one object");
  if (object.bytes > most_bytes)
    return Failure(reference, ": may have at most ", FormatBytes(most_bytes));
  return input.Fetch(name);
}

}  // namespace traind
