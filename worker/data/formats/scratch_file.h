#ifndef WORKER_DATA_FORMATS_SCRATCH_FILE_H_
#define WORKER_DATA_FORMATS_SCRATCH_FILE_H_

#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Holds what is too large for memory. It has no name, so not even a crash
// leaves it behind.
class ScratchFile {
 public:
  static absl::StatusOr<ScratchFile> Create(const Path& folder);

  absl::Status Write(std::string_view bytes) { return file_.Write(bytes); }
  // What has been written. It outlasts this object.
  absl::StatusOr<MappedFile> Map() const;

 private:
  explicit ScratchFile(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_SCRATCH_FILE_H_
