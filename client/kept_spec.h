#ifndef CLIENT_KEPT_SPEC_H_
#define CLIENT_KEPT_SPEC_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/output_folder.h"

namespace traind {

// Points the spec.yaml of a download at the folder's own copies of the inputs,
// by relative paths. The comments at the file's end stay. Returns a notice for
// each input that the folder still needs from elsewhere.
absl::StatusOr<std::vector<std::string>> PointSpecAtCopies(
    const OutputFolder& output);

}  // namespace traind

#endif  // CLIENT_KEPT_SPEC_H_
