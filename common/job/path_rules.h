// Keeps a job inside the folders that its coordinator allows. Each error is
// PERMISSION_DENIED, and its message starts with the key at fault.
#ifndef COMMON_JOB_PATH_RULES_H_
#define COMMON_JOB_PATH_RULES_H_

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Returns true if the rules allow `path` once its links and `..` are resolved.
// The folders in the rules must be resolved already.
bool IsAllowed(const v1::PathRules& rules, const Path& path);

// Checks that a valid URL is one of the rules' `allowed_urls`, or lies below
// one.
absl::Status CheckUrl(const v1::PathRules& rules, std::string_view url);

// Checks every file that the spec's paths stand for at this moment, and the
// URLs of its s3:// inputs and of its upload.
absl::Status CheckSpecPaths(const v1::PathRules& rules, v1::JobSpec spec);

// Checks that the folder is allowed, and that no link in it would divert what a
// job writes.
absl::Status CheckOutputPath(const v1::PathRules& rules, const Path& folder);

}  // namespace traind

#endif  // COMMON_JOB_PATH_RULES_H_
