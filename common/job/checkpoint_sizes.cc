#include "common/job/checkpoint_sizes.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/fs/disk.h"

namespace traind {

bool HasAllFiles(const Path& checkpoint, const v1::Manifest& manifest) {
  return std::ranges::all_of(manifest.files(), [&](const auto& file) {
    const Path path = checkpoint / file.name();
    struct stat info;
    if (stat(path.c_str(), &info) == 0)
      return S_ISREG(info.st_mode) && info.st_size == file.bytes();
    ReadError(path, errno).IgnoreError();
    return false;
  });
}

}  // namespace traind
