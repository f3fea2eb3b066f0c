// Finds the objects behind an s3:// input, and brings them to this machine.
#ifndef WORKER_S3_INPUTS_H_
#define WORKER_S3_INPUTS_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/s3/bucket.h"
#include "worker/s3/selection.h"

namespace traind {

// Holds the objects of one input, each at a fixed version. Inside a job, those
// are the versions that pins.h has fixed.
class S3Input {
 public:
  // Both are NOT_FOUND if the URL stands for nothing.
  static absl::StatusOr<S3Input> OpenData(const std::string& url,
                                          const S3Bucket::Notify& notify);
  static absl::StatusOr<S3Input> OpenModel(const std::string& url,
                                           const S3Bucket::Notify& notify);

  const S3Selection& selection() const { return selection_; }

  // Returns the path in the cache of one of the selection's names, and
  // downloads that object if necessary.
  absl::StatusOr<Path> Fetch(const std::string& name) const;

 private:
  S3Input(std::shared_ptr<S3Bucket> bucket, S3Selection selection)
      : bucket_(std::move(bucket)), selection_(std::move(selection)) {}

  static absl::StatusOr<S3Input> Open(const std::string& url, bool is_model,
                                      const S3Bucket::Notify& notify);

  std::shared_ptr<S3Bucket> bucket_;
  S3Selection selection_;
};

// Returns `reference` itself, or the path in the cache of the one object that
// an s3:// URL names. An object over `most_bytes` is refused.
absl::StatusOr<Path> LocalFileFor(
    const std::string& reference, const S3Bucket::Notify& notify = nullptr,
    int64_t most_bytes = std::numeric_limits<int64_t>::max());

}  // namespace traind

#endif  // WORKER_S3_INPUTS_H_
