// Recognizes the pointers that a clone without Git LFS leaves in place of large
// files.
#ifndef COMMON_FS_GIT_LFS_H_
#define COMMON_FS_GIT_LFS_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Fails if `bytes`, the contents of `path`, are a Git LFS pointer.
inline absl::Status RefuseLfsPointer(std::string_view bytes, const Path& path) {
  // Git LFS limits a pointer to this size.
  constexpr size_t kMostBytes = 1024;
  if (bytes.size() > kMostBytes ||
      !bytes.starts_with("version https://git-lfs.github.com/spec/"))
    return absl::OkStatus();
  return Failure(path.string(),
                 ": is a Git LFS pointer, and not the file itself; run `git "
                 "lfs pull` in its repository");
}

// Works like ReadFile, but a Git LFS pointer is an error.
inline absl::StatusOr<std::string> ReadUnlessLfsPointer(const Path& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(bytes, path));
  return bytes;
}

}  // namespace traind

#endif  // COMMON_FS_GIT_LFS_H_
