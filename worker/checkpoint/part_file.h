#ifndef WORKER_CHECKPOINT_PART_FILE_H_
#define WORKER_CHECKPOINT_PART_FILE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Writes one file of a checkpoint that is being staged, and computes its size
// and checksum for the manifest.
class PartFile {
 public:
  // Creates a file that must not exist yet. If `buffered` is set, Write only
  // copies the bytes to memory, and Finish writes them to the file.
  static absl::StatusOr<PartFile> Create(const Path& path, bool buffered);

  absl::Status Write(std::string_view bytes);
  // Returns once the file is on disk. Any thread may call it.
  absl::Status Finish();

  // Returns the file's manifest entry, which is complete only after Finish.
  const v1::Manifest::File& entry() const { return entry_; }

 private:
  PartFile(File file, bool buffered)
      : file_(std::move(file)), buffered_(buffered) {}
  absl::Status WriteOut(std::string_view bytes);

  File file_;
  bool buffered_;
  std::deque<std::string> buffers_;
  v1::Manifest::File entry_;
};

// Returns DATA_LOSS if the file is missing, or if its size or checksum differs
// from the entry's.
absl::Status VerifyPart(const Path& checkpoint,
                        const v1::Manifest::File& entry);

}  // namespace traind

#endif  // WORKER_CHECKPOINT_PART_FILE_H_
