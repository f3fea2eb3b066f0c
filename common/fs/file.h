// Files, with errors that name the path, and writes that survive a crash.
#ifndef COMMON_FS_FILE_H_
#define COMMON_FS_FILE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace traind {

using Path = std::filesystem::path;

// The current errno as "PATH: reason": NOT_FOUND or FAILED_PRECONDITION.
absl::Status FileError(const Path& path);

bool Exists(const Path& path);
bool IsFolder(const Path& path);
absl::Status MakeFolders(const Path& path);
absl::StatusOr<std::string> ReadFile(const Path& path);
// Without the white space around it. An empty file is an error.
absl::StatusOr<std::string> ReadWord(const Path& path);

// Renames, then syncs the destination's folder.
absl::Status RenameDurably(const Path& from, const Path& to);

// $XDG_CACHE_HOME, or its default.
Path UserCacheFolder();

// An owned file descriptor.
class File {
 public:
  static absl::StatusOr<File> Open(const Path& path, int flags,
                                   mode_t mode = 0666);
  // Takes an exclusive lock, held until the File goes. Without `wait`, a lock
  // that another holds is ALREADY_EXISTS.
  static absl::StatusOr<File> Lock(const Path& path, bool wait);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  absl::Status Write(std::string_view bytes);
  absl::Status Sync() const;
  // These two leave the file's position alone, so threads may share them.
  // Reading past the end is an error.
  absl::Status WriteAt(int64_t offset, std::string_view bytes) const;
  absl::Status ReadAt(int64_t offset, int64_t count, char* bytes) const;
  int descriptor() const { return descriptor_; }
  const Path& path() const { return path_; }

 private:
  File(int descriptor, Path path)
      : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  bool locked_ = false;
  Path path_;
};

// A file that appears at its path whole or not at all. Writes are buffered.
// A path may have only one writer at a time.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const Path& path,
                                                            mode_t mode = 0666);
  AtomicFile(Path path, File temporary)
      : path_(std::move(path)), temporary_(std::move(temporary)) {}
  // Discards what was not committed.
  ~AtomicFile();

  absl::Status Write(std::string_view bytes);
  absl::Status Commit();

 private:
  absl::Status Flush();

  Path path_;
  File temporary_;
  std::string buffer_;
  bool committed_ = false;
};

absl::Status WriteFileAtomically(const Path& path, std::string_view bytes,
                                 mode_t mode = 0666);

// A regular file, mapped read-only. The bytes keep their address when it moves.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const Path& path);
  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

// A new private folder under $TMPDIR, removed with all that it holds.
class TemporaryFolder {
 public:
  static absl::StatusOr<std::unique_ptr<TemporaryFolder>> Create();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  explicit TemporaryFolder(Path path) : path_(std::move(path)) {}

  Path path_;
};

}  // namespace traind

#endif  // COMMON_FS_FILE_H_
