#include "common/spec/s3_url.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/fs/folders.h"

namespace traind {
namespace {

// Old buckets and other stores have names that S3 no longer gives out.
bool IsBucketName(std::string_view name) {
  return name.size() >= 3 && name.size() <= 240 &&
         absl::ascii_isalnum(name.front()) &&
         std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("-._", c);
         });
}

}  // namespace

absl::StatusOr<S3Url> S3Url::Parse(std::string_view text) {
  if (!absl::ConsumePrefix(&text, "s3://"))
    return BadSpec("expected s3://BUCKET/KEY");
  const bool ends_in_slash = absl::ConsumeSuffix(&text, "/");
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const auto& [bucket, key] = parts;
  if (bucket.find_first_of(":@") != std::string::npos ||
      absl::StrContains(text, '?')) {
    return BadSpec(
        "an s3:// URL may have no user, password, port or `?`; credentials and "
        "the endpoint come from the AWS_* variables");
  }
  if (!IsBucketName(bucket)) {
    return BadSpec(
        "expected s3://BUCKET/KEY, where BUCKET has 3 to 240 letters, digits, "
        "'-', '.' and '_'");
  }
  if (text != bucket && !IsSafeRelativeName(key)) {
    return BadSpec(
        "the key of an s3:// URL must be plain text of at most 1024 bytes, and "
        "no part of it may be empty, `.`, `..` or over 240 bytes");
  }
  return S3Url{bucket, key, ends_in_slash || key.empty()};
}

std::string S3Url::text() const {
  return absl::StrCat("s3://", bucket, key.empty() ? "" : "/", key);
}

}  // namespace traind
