// Stands in for aws_bucket.cc in a build with --define=s3=off.

#include "worker/s3/bucket.h"

namespace traind {

// NOLINTBEGIN(performance-unnecessary-value-param): the real one keeps both.
absl::StatusOr<std::unique_ptr<S3Bucket>> S3Bucket::Open(std::string name,
                                                         Notify /*notify*/) {
  return Failure("s3://", name,
                 ": this build has no S3 support, as it was made with "
                 "--define=s3=off; copy the files with `aws s3 sync`");
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace traind
