#ifndef COMMON_SPEC_LOAD_H_
#define COMMON_SPEC_LOAD_H_

#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"

namespace traind {

struct SpecFile {
  // Has its defaults filled in.
  v1::JobSpec spec;
  // Lacks them, and those that an earlier job had filled in.
  v1::JobSpec given;
  // Lists the keys of the paths that were written as server:PATH.
  std::set<std::string> server_keys;
};

// Works like LoadSpec. Without overrides, a job's saved spec means what it
// says. With them, it means what the job's author gave, apart from the hub's
// commits.
absl::StatusOr<SpecFile> LoadSpecFile(
    const Path& path, const std::vector<std::string>& overrides);

}  // namespace traind

#endif  // COMMON_SPEC_LOAD_H_
