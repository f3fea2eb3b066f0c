#ifndef WORKER_DATA_FORMATS_SCRATCH_FILE_H_
#define WORKER_DATA_FORMATS_SCRATCH_FILE_H_

#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Holds data that is too large for memory. The file has no name, so not even a
// crash leaves it behind.
class ScratchFile {
 public:
  static absl::StatusOr<ScratchFile> Create(const Path& folder);

  absl::Status Write(std::string_view bytes) { return file_.Write(bytes); }
  // Maps what has been written so far. The mapping may outlive this object.
  absl::StatusOr<MappedFile> Map() const;

 private:
  explicit ScratchFile(File file) : file_(std::move(file)) {}

  File file_;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_SCRATCH_FILE_H_
