// Tells a disk that fails from a file that is absent or damaged, and puts
// folders on disk.
#ifndef COMMON_FS_DISK_H_
#define COMMON_FS_DISK_H_

#include <filesystem>
#include <utility>

#include "common/base/status.h"

namespace traind {

// Returns an errno as "PATH: reason". The code is NOT_FOUND for a missing file.
// It is INTERNAL for an I/O error, such as EIO or ESTALE, which says nothing
// about the file and may pass. Otherwise it is FAILED_PRECONDITION.
absl::Status DiskError(const std::filesystem::path& path, int error);
inline bool IsIoError(const absl::Status& status) {
  return absl::IsInternal(status);
}

// Does the same for a failed look at the disk, and tells this thread's
// DiskWatch of an I/O error.
absl::Status ReadError(const std::filesystem::path& path, int error);

// Makes the names in the folder survive a power loss.
absl::Status SyncFolder(const std::filesystem::path& folder);

// Syncs standard output if it is a file. A network file system may report a
// full disk only then.
absl::Status SyncStandardOutput();

// A mapped file that cannot be read raises SIGBUS. After this call, the process
// then names the file and exits with 1.
void ExitAtMappedReadErrors();

// Keeps a thread from acting on a wrong picture of the disk. Exists, IsFolder
// and ListFolder cannot return an error, and many callers go on without a file
// that they cannot read. A watch remembers the first I/O error that its thread
// meets while reading. For the rest of the watch's life, common/fs refuses to
// create, rename or remove anything for that thread. Watches may nest.
class DiskWatch {
 public:
  DiskWatch();
  DiskWatch(const DiskWatch&) = delete;
  DiskWatch& operator=(const DiskWatch&) = delete;
  ~DiskWatch();

  // Returns the I/O error that this thread's watches remember, if any.
  static absl::Status Check();

 private:
  friend absl::Status ReadError(const std::filesystem::path& path, int error);

  const bool outermost_;
  absl::Status error_;
};

// Calls `body` under a watch. It returns the watch's error if there is one, and
// otherwise the Status or StatusOr that `body` returned.
template <typename Body>
auto WatchingDisk(Body&& body) -> decltype(body()) {
  const DiskWatch watch;
  auto result = std::forward<Body>(body)();
  RETURN_IF_ERROR(DiskWatch::Check());
  return result;
}

}  // namespace traind

#endif  // COMMON_FS_DISK_H_
