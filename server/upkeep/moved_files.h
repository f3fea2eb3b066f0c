#ifndef SERVER_UPKEEP_MOVED_FILES_H_
#define SERVER_UPKEEP_MOVED_FILES_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/job/output_folder.h"

namespace traind {

// Has `change` replace each path that the files of an output folder name: its
// spec, its manifests, and the base model of each adapter. It writes only the
// files that change, and leaves damaged ones as they are. After a crash, a
// second call completes the work. The caller must hold the folder's lock.
absl::Status ChangePathsInFiles(const OutputFolder& output,
                                absl::FunctionRef<void(std::string&)> change);

}  // namespace traind

#endif  // SERVER_UPKEEP_MOVED_FILES_H_
