// Recognises the small files that Git leaves in place of large ones.
#ifndef COMMON_FS_GIT_LFS_H_
#define COMMON_FS_GIT_LFS_H_

#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Fails if `bytes`, which are the contents of `path` or the target of that
// link, are a pointer of Git LFS or of git-annex.
inline absl::Status RefuseLfsPointer(std::string_view bytes, const Path& path) {
  constexpr size_t kMaxPointerBytes = 1024;
  if (bytes.size() > kMaxPointerBytes) return absl::OkStatus();
  if (bytes.starts_with("version https://git-lfs.github.com/spec/") ||
      (bytes.starts_with("version https://") &&
       absl::StrContains(bytes, "\noid sha256:"))) {
    return Failure(path.string(),
                   " is a Git LFS pointer, and not the file itself; install "
                   "Git LFS, and run `git lfs pull` in its repository");
  }
  while (bytes.starts_with("../")) bytes.remove_prefix(3);
  if (bytes.starts_with("/annex/objects/") ||
      bytes.starts_with(".git/annex/objects/")) {
    return Failure(path.string(),
                   " is a git-annex pointer, and not the file itself; run `git "
                   "annex get` in its repository, as you would run `git lfs "
                   "pull` for Git LFS");
  }
  return absl::OkStatus();
}

// Works like ReadFile, but a pointer is an error.
inline absl::StatusOr<std::string> ReadUnlessLfsPointer(const Path& path) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(bytes, path));
  return bytes;
}

}  // namespace traind

#endif  // COMMON_FS_GIT_LFS_H_
