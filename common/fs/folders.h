// Folders' entries, and what lies under a folder.
#ifndef COMMON_FS_FOLDERS_H_
#define COMMON_FS_FOLDERS_H_

#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Sorted; none if the folder cannot be read.
std::vector<Path> ListFolder(const Path& folder);

// Fails if its parent is gone. The folder may exist.
absl::Status MakeOneFolder(const Path& folder, mode_t mode = 0777);

// As much as it can. It does not follow links.
void RemoveAll(const Path& path);

// An absolute path with its links and `..` resolved, as far as it exists.
absl::StatusOr<Path> ResolvePath(const Path& path);

// By their names alone. A folder is under itself.
bool IsUnder(const Path& path, const Path& folder);

// Whether the name leads to somewhere inside any folder that it is joined to,
// and is plain text.
bool IsSafeRelativeName(std::string_view name);

}  // namespace traind

#endif  // COMMON_FS_FOLDERS_H_
