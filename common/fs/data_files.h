// Finds the files that the path of a data source stands for.
#ifndef COMMON_FS_DATA_FILES_H_
#define COMMON_FS_DATA_FILES_H_

#include <optional>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Returns the file itself, the matches of a glob, or the data files in and
// below a folder. From a folder it leaves out hidden files and files that
// describe a data set. The result is sorted and holds at least one file.
absl::StatusOr<std::vector<Path>> ListFiles(const Path& path);

// Returns the shared prefix of a .bin/.idx pair, if `path` names such a pair by
// that prefix or by either file.
std::optional<Path> IndexedPrefix(const Path& path);

// Returns the .idx and the .bin file if `path` names such a pair. Otherwise it
// returns what ListFiles finds, or the path itself if that fails.
std::vector<Path> FilesBehind(const Path& path);

// Returns the deepest folder, other than `path` itself, that holds every file
// which `path` can stand for.
Path FixedParent(const Path& path);

}  // namespace traind

#endif  // COMMON_FS_DATA_FILES_H_
