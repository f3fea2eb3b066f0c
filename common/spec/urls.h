// Finds and checks the URLs that a job reads from and uploads to. No error here
// repeats a URL, which may hold a secret.
#ifndef COMMON_SPEC_URLS_H_
#define COMMON_SPEC_URLS_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/spec/spec.h"

namespace traind {

inline constexpr char kUploadKey[] = "output.upload";

// Returns every input of the spec that is an s3:// URL.
std::vector<SpecPath> S3InputsOf(v1::JobSpec& spec);

// Checks those inputs, and the keys for uploads.
absl::Status ValidateUrls(v1::JobSpec spec);

// Returns the USER/REPO of hf://USER/REPO.
absl::StatusOr<std::string> ParseHubRepository(std::string_view url);

// Checks a URL that `traind --data-root` was given, and returns it without a
// final slash.
absl::StatusOr<std::string> ParseUrlRoot(std::string_view url);

// Returns true if a valid `url` is that root or lies below it.
bool IsUnderUrl(std::string_view url, std::string_view root);

}  // namespace traind

#endif  // COMMON_SPEC_URLS_H_
