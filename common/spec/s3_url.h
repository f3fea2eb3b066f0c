#ifndef COMMON_SPEC_S3_URL_H_
#define COMMON_SPEC_S3_URL_H_

#include <string>
#include <string_view>

#include "common/base/status.h"

namespace traind {

inline bool IsS3Url(std::string_view reference) {
  return reference.starts_with("s3://");
}

// Is s3://BUCKET/KEY, as the AWS CLI spells it.
struct S3Url {
  // Any other text is INVALID_ARGUMENT. The error never repeats the text, which
  // may hold a secret.
  static absl::StatusOr<S3Url> Parse(std::string_view text);

  // Returns the URL without a final slash.
  std::string text() const;
  // Returns what the keys below this one start with.
  std::string prefix() const { return key.empty() ? "" : key + "/"; }

  std::string bucket;
  // Has no slash at its end, and is empty for the whole bucket. None of its
  // parts is empty, `.` or `..`.
  std::string key;
  // Is true if the text can only name a prefix, as it ended in a slash.
  bool is_prefix = false;
};

}  // namespace traind

#endif  // COMMON_SPEC_S3_URL_H_
