// Which files a source's path stands for.
#ifndef COMMON_FS_DATA_FILES_H_
#define COMMON_FS_DATA_FILES_H_

#include <optional>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// The file itself; a glob's matches; or the data files in and below a folder,
// without hidden ones and those that describe a data set. They come sorted, and
// there is at least one.
absl::StatusOr<std::vector<Path>> ListFiles(const Path& path);

// The prefix of the .bin/.idx pair that `path` names, by that or by either
// file.
std::optional<Path> IndexedPrefix(const Path& path);

// An .idx and its .bin; else what ListFiles finds; else the path itself.
std::vector<Path> FilesBehind(const Path& path);

// The deepest folder that holds all that `path` can stand for, other than the
// path itself.
Path FixedParent(const Path& path);

}  // namespace traind

#endif  // COMMON_FS_DATA_FILES_H_
