// Lists, makes and removes folders, and tells whether a path lies under one.
#ifndef COMMON_FS_FOLDERS_H_
#define COMMON_FS_FOLDERS_H_

#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Returns the folder's entries in sorted order, or none if it cannot be read.
std::vector<Path> ListFolder(const Path& folder);

// Makes the folder unless it exists, and syncs its parent, which must exist.
absl::Status MakeOneFolder(const Path& folder, mode_t mode = 0777);

// Removes as much of the file or folder as it can. It does not follow links.
void RemoveAll(const Path& path);

// Resolves the links and `..` of an absolute path, as far as the path exists.
absl::StatusOr<Path> ResolvePath(const Path& path);

// Returns true if `path` is `folder` or lies below it. It compares names only,
// and reads nothing from the disk.
bool IsUnder(const Path& path, const Path& folder);

// Returns true if `name` is plain text and stays inside any folder that it is
// joined to.
bool IsSafeRelativeName(std::string_view name);

}  // namespace traind

#endif  // COMMON_FS_FOLDERS_H_
