// Checks that the weights of an exported model or adapter are all there.
#ifndef COMMON_JOB_RESULT_FILES_H_
#define COMMON_JOB_RESULT_FILES_H_

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Returns true for the names that an export gives its weights and their index.
bool IsWeightsFile(const Path& file);

// Returns DATA_LOSS, and names the file, if one with the folder's weights is
// missing or cut short. It reads only their headers.
absl::Status CheckWeightsFiles(const Path& folder);

}  // namespace traind

#endif  // COMMON_JOB_RESULT_FILES_H_
