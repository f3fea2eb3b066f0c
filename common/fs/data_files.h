// Finds the files that the path of a data source stands for.
#ifndef COMMON_FS_DATA_FILES_H_
#define COMMON_FS_DATA_FILES_H_

#include <optional>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Returns true if `path` has a wildcard, and is not itself the name of a file.
bool IsGlob(const Path& path);

// Returns the file itself, the matches of a glob, or the data files in and
// below a folder. From a folder it leaves out hidden files and files that
// describe a data set. The result is sorted and holds at least one file.
absl::StatusOr<std::vector<Path>> ListFiles(const Path& path);

// Returns the shared prefix of a .bin/.idx pair, if `path` names one such pair
// by that prefix or by either file.
std::optional<Path> IndexedPrefix(const Path& path);

// Returns every file that a source with this path may read. They are those of
// ListFiles, both files of each .bin/.idx pair, and a folder's README.md.
absl::StatusOr<std::vector<Path>> ListFilesBehind(const Path& path);

// Works like ListFilesBehind, but returns the path itself if that fails.
std::vector<Path> FilesBehind(const Path& path);

// Returns the deepest folder, other than `path` itself, that holds every file
// which `path` can stand for.
Path FixedParent(const Path& path);

}  // namespace traind

#endif  // COMMON_FS_DATA_FILES_H_
