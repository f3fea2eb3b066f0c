// Keeps a job to the folders that its coordinator allows. Errors are
// PERMISSION_DENIED, and start with the key.
#ifndef COMMON_JOB_PATH_RULES_H_
#define COMMON_JOB_PATH_RULES_H_

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// After links and `..` are resolved. The rules' own folders must be resolved.
bool IsAllowed(const v1::PathRules& rules, const Path& path);

// Checks every file that the spec's paths stand for now.
absl::Status CheckSpecPaths(const v1::PathRules& rules, v1::JobSpec spec);

// Checks the folder, and that no link in it would divert what a job writes.
absl::Status CheckOutputPath(const v1::PathRules& rules, const Path& folder);

}  // namespace traind

#endif  // COMMON_JOB_PATH_RULES_H_
