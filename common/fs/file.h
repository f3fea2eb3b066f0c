// Reads and writes files. Errors name the path, and atomic writes survive a
// crash.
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

// Returns the current errno as "PATH: reason". The code is NOT_FOUND for a
// missing file, INTERNAL for an I/O error, and FAILED_PRECONDITION otherwise.
absl::Status FileError(const Path& path);

bool Exists(const Path& path);
bool IsFolder(const Path& path);
// Makes the folder and its parents, and syncs each into the one above.
absl::Status MakeFolders(const Path& path);
absl::StatusOr<std::string> ReadFile(const Path& path);
// Returns the file's text without the white space around it. An empty file is
// an error.
absl::StatusOr<std::string> ReadWord(const Path& path);

// Renames a file or folder, and then syncs the folder that holds `to`.
absl::Status RenameDurably(const Path& from, const Path& to);

// Returns $XDG_CACHE_HOME, or ~/.cache if that is not set.
Path UserCacheFolder();

// Owns an open file descriptor.
class File {
 public:
  static absl::StatusOr<File> Open(const Path& path, int flags,
                                   mode_t mode = 0666);
  // Takes an exclusive lock, which lasts until the File is destroyed. If `wait`
  // is false and another holds the lock, the result is ALREADY_EXISTS.
  static absl::StatusOr<File> Lock(const Path& path, bool wait);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  absl::Status Write(std::string_view bytes);
  absl::Status Sync() const;
  // WriteAt and ReadAt leave the file's position alone, so several threads may
  // call them at once. Reading past the end is an error.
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

// Writes a file that appears at its path whole or not at all. Writes are
// buffered. A path may have only one writer at a time.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const Path& path,
                                                            mode_t mode = 0666);
  AtomicFile(Path path, File temporary)
      : path_(std::move(path)), temporary_(std::move(temporary)) {}
  // Discards the file unless Commit has succeeded.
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

// Maps a regular file into memory, read-only. The bytes keep their address when
// the object is moved.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const Path& path);
  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

// Owns a new private folder under $TMPDIR. The destructor removes the folder
// and all that it holds.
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
