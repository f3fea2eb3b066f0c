#ifndef WORKER_PUSH_LOCAL_FILE_H_
#define WORKER_PUSH_LOCAL_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/hub/model_files.h"

namespace traind {

// A file that is to be uploaded. It is held open, so a running job may prune
// its checkpoint meanwhile.
struct LocalFile {
  // Refuses what is no regular file, and a pointer of Git LFS.
  static absl::StatusOr<LocalFile> Open(const Path& path, std::string name);
  static absl::StatusOr<LocalFile> OfText(std::string_view text,
                                          std::string name);

  // Returns at most `count` bytes from the start.
  absl::StatusOr<std::string> ReadStart(int64_t count) const;
  // Reads the whole file to set `sha256`, and checks it against `crc32c`.
  absl::Status Hash(const Notify& notify);

  // Is the path in the repository.
  std::string name;
  File file;
  int64_t bytes = 0;
  // Is what a checkpoint's manifest has recorded.
  std::optional<uint32_t> crc32c;
  std::string sha256;
  // Is true for a card that must not replace one which a person has written or
  // edited.
  bool is_generated_card = false;
};

// Returns true if Git's id of a blob, in either of its hashes, is of this text.
bool IsGitIdOf(std::string_view id, std::string_view text);

}  // namespace traind

#endif  // WORKER_PUSH_LOCAL_FILE_H_
