// Stands in for aws_bucket.cc in a build with --define=s3=off.

#include "worker/s3/bucket.h"

namespace traind {

absl::StatusOr<std::unique_ptr<S3Bucket>> S3Bucket::Open(std::string name,
                                                         Notify /*notify*/) {
  return Failure("s3://", std::move(name),
                 ": this build has no S3 support, as it was made with "
                 "--define=s3=off; copy the files with `aws s3 sync`");
}

}  // namespace traind
