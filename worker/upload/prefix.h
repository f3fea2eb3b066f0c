#ifndef WORKER_UPLOAD_PREFIX_H_
#define WORKER_UPLOAD_PREFIX_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/s3/bucket.h"

namespace traind {

struct StoredCheckpoint {
  // The manifest is sent last and deleted first.
  bool is_whole() const;

  // Is what its keys start with.
  Path folder;
  int64_t step = 0;
  int attempt = 0;
  Names keys;
};

// Is the prefix that `output.upload` names. Its keys are laid out like an
// output folder.
struct UploadPrefix {
  // `scratch` is a folder whose parent exists.
  static absl::StatusOr<UploadPrefix> Open(const std::string& url,
                                           const Path& scratch,
                                           const S3Bucket::Notify& notify);

  // Returns the keys in one of the layout's folders.
  absl::StatusOr<Names> List(const Path& folder, bool deep) const;
  // Lists the checkpoints, whole or not, newest first.
  absl::StatusOr<std::vector<StoredCheckpoint>> ListCheckpoints() const;
  // Returns DATA_LOSS if the manifest is gone or damaged. It leaves a copy in
  // `scratch`.
  absl::StatusOr<v1::Manifest> ReadManifestOf(
      const StoredCheckpoint& checkpoint) const;

  std::string url;
  std::unique_ptr<S3Bucket> bucket;
  // Its paths are keys.
  OutputFolder keys;
  Path scratch;
};

bool HasKey(const Names& keys, const Path& key);

}  // namespace traind

#endif  // WORKER_UPLOAD_PREFIX_H_
