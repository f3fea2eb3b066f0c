// Finds the files that a job reads through one path of its spec.
#ifndef COMMON_JOB_INPUT_FILES_H_
#define COMMON_JOB_INPUT_FILES_H_

#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/spec/spec.h"

namespace traind {

// A copy of `files` that keeps their places under `base` can stand for the
// path.
struct InputFiles {
  Path base;
  std::vector<Path> files;
};

// `path` must be in its normal form. Of a model, it lists only what traind
// reads.
absl::StatusOr<InputFiles> ListInputFiles(const Path& path,
                                          const v1::JobSpec& spec,
                                          SpecPath::Kind kind);

}  // namespace traind

#endif  // COMMON_JOB_INPUT_FILES_H_
