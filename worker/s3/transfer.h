// Moves files to and from a bucket. A large one moves in parts, several at a
// time, and only those parts are in memory.
#ifndef WORKER_S3_TRANSFER_H_
#define WORKER_S3_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/s3/bucket.h"

namespace traind {

// Calls `work` for each index below `count`, from as many threads as a transfer
// has. It starts no more calls after an error, and returns the first.
absl::Status InParallel(int64_t count,
                        absl::FunctionRef<absl::Status(int64_t)> work);

// Writes the object to `path`, and syncs that file. It is DATA_LOSS if the
// bytes fail the object's checksum twice.
absl::Status DownloadObject(S3Bucket& bucket, const S3Object& object,
                            const Path& path);

// These two are for objects that are small, such as a manifest.
absl::StatusOr<std::string> ReadObject(S3Bucket& bucket,
                                       const std::string& key);
absl::Status WriteObject(S3Bucket& bucket, const std::string& key,
                         std::string_view text);

// A file that is to be uploaded. It is held open, so it may be deleted
// meanwhile.
struct UploadSource {
  static absl::StatusOr<UploadSource> Open(const Path& path);

  // Reads the file to compute its checksum. It is DATA_LOSS if that is not the
  // `recorded` one.
  absl::StatusOr<S3Checksum> Checksum() const;

  File file;
  // Only this many bytes from the file's start are sent.
  int64_t bytes = 0;
  std::optional<uint32_t> recorded;
};

// Returns true if the object is there, with this size and checksum.
absl::StatusOr<bool> HasObject(S3Bucket& bucket, const std::string& key,
                               int64_t bytes, const S3Checksum& checksum);

// The object appears whole or not at all. Unless `always`, one that already has
// these bytes is left as it is.
absl::Status UploadObject(S3Bucket& bucket, const std::string& key,
                          const UploadSource& source, bool always = false);

}  // namespace traind

#endif  // WORKER_S3_TRANSFER_H_
