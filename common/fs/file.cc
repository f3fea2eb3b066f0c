#include "common/fs/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/fs/disk.h"

namespace traind {
namespace {

constexpr size_t kBufferBytes = 1 << 20;

absl::StatusOr<mode_t> ModeOf(const Path& path) {
  struct stat info;
  if (stat(path.c_str(), &info) != 0) return ReadError(path, errno);
  return info.st_mode;
}

}  // namespace

absl::Status FileError(const Path& path) { return DiskError(path, errno); }

// An I/O error is not absence. The caller will meet it when it opens the file.
bool Exists(const Path& path) {
  const absl::Status status = ModeOf(path).status();
  return status.ok() || IsIoError(status);
}

bool IsFolder(const Path& path) { return S_ISDIR(ModeOf(path).value_or(0)); }

// Each folder is synced into its parent before the next is made. An earlier
// call that failed can thus have left only the deepest one unsynced.
absl::Status MakeFolders(const Path& path) {
  RETURN_IF_ERROR(DiskWatch::Check());
  const Path parent = path.parent_path();
  if (!path.has_filename() && path != parent) return MakeFolders(parent);
  const absl::StatusOr<mode_t> mode = ModeOf(path);
  if (absl::IsNotFound(mode.status())) {
    if (!parent.empty()) RETURN_IF_ERROR(MakeFolders(parent));
    if (mkdir(path.c_str(), 0777) != 0 && (errno != EEXIST || !IsFolder(path)))
      return FileError(path);
  } else if (!S_ISDIR(mode.value_or(0))) {
    return mode.ok() ? DiskError(path, ENOTDIR) : mode.status();
  }
  absl::Status synced = SyncFolder(parent);
  // The folder may be a volume that is mounted on a read-only file system.
  if (mode.ok() && synced == DiskError(parent, EROFS)) return absl::OkStatus();
  return synced;
}

absl::StatusOr<std::string> ReadFile(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  std::string contents;
  char buffer[1 << 16];
  while (const ssize_t count = read(file.descriptor(), buffer, sizeof buffer)) {
    if (count > 0) {
      contents.append(buffer, count);
    } else if (errno != EINTR) {
      return ReadError(path, errno);
    }
  }
  return contents;
}

absl::StatusOr<std::string> ReadWord(const Path& path) {
  ASSIGN_OR_RETURN(std::string word, ReadFile(path));
  absl::StripAsciiWhitespace(&word);
  if (word.empty()) return Failure(path.string(), " is empty");
  return word;
}

absl::Status RenameDurably(const Path& from, const Path& to) {
  RETURN_IF_ERROR(DiskWatch::Check());
  if (rename(from.c_str(), to.c_str()) != 0) return FileError(to);
  return SyncFolder(to.parent_path());
}

Path UserCacheFolder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return cache;
  const char* home = std::getenv("HOME");
  return Path(home != nullptr ? home : ".") / ".cache";
}

absl::StatusOr<File> File::Open(const Path& path, int flags, mode_t mode) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if (writes) RETURN_IF_ERROR(DiskWatch::Check());
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (descriptor < 0) return writes ? FileError(path) : ReadError(path, errno);
  return File(descriptor, path);
}

absl::StatusOr<File> File::Lock(const Path& path, bool wait) {
  ASSIGN_OR_RETURN(File file, Open(path, O_RDWR | O_CREAT));
  while (flock(file.descriptor(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) {
      return absl::AlreadyExistsError(
          absl::StrCat(path.string(), " is locked by another process"));
    }
    if (errno != EINTR) return FileError(path);
  }
  file.locked_ = true;
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      locked_(std::exchange(other.locked_, false)),
      path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(locked_, other.locked_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  // A child that another thread has just forked shares the descriptor until it
  // calls exec, so closing alone might leave the lock in place.
  if (locked_) flock(descriptor_, LOCK_UN);
  // Whatever must last has been synced, which reports all that `close` could.
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : FileError(path_);
}

absl::Status File::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      return FileError(path_);
    }
  }
  return absl::OkStatus();
}

absl::Status File::WriteAt(int64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, bytes.data() + done,
                                 bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return FileError(path_);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::Status File::ReadAt(int64_t offset, int64_t count, char* bytes) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor_, bytes + done, count - done, offset + done);
    if (got == 0) return Failure(path_.string(), " ends too early");
    if (got < 0 && errno != EINTR) return ReadError(path_, errno);
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const Path& path,
                                                               mode_t mode) {
  // One fixed name, so that what a crash left is replaced and cannot pile up.
  const Path temporary = path.string() + ".partial";
  if (unlink(temporary.c_str()) != 0) {
    if (absl::Status status = FileError(temporary); IsIoError(status))
      return status;
  }
  ASSIGN_OR_RETURN(File file,
                   File::Open(temporary, O_WRONLY | O_CREAT | O_EXCL, mode));
  return std::make_unique<AtomicFile>(path, std::move(file));
}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(temporary_.path().c_str());
}

absl::Status AtomicFile::Write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferBytes) RETURN_IF_ERROR(Flush());
  if (bytes.size() > kBufferBytes) return temporary_.Write(bytes);
  buffer_.append(bytes);
  return absl::OkStatus();
}

absl::Status AtomicFile::Flush() {
  RETURN_IF_ERROR(temporary_.Write(buffer_));
  buffer_.clear();
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  RETURN_IF_ERROR(Flush());
  if (fsync(temporary_.descriptor()) != 0) return FileError(path_);
  RETURN_IF_ERROR(RenameDurably(temporary_.path(), path_));
  committed_ = true;
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const Path& path, std::string_view bytes,
                                 mode_t mode) {
  ASSIGN_OR_RETURN(auto file, AtomicFile::Create(path, mode));
  RETURN_IF_ERROR(file->Write(bytes));
  return file->Commit();
}

absl::StatusOr<MappedFile> MappedFile::Open(const Path& path) {
  // O_NONBLOCK keeps a named pipe from hanging the call.
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY | O_NONBLOCK));
  struct stat info;
  if (fstat(file.descriptor(), &info) != 0) return ReadError(path, errno);
  if (!S_ISREG(info.st_mode)) {
    return Failure(path.string(), ": expected a regular file",
                   S_ISDIR(info.st_mode) ? ", found a folder" : "");
  }
  MappedFile mapped;
  const size_t size = mapped.size_ = info.st_size;
  if (size == 0) return mapped;
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) return ReadError(path, errno);
  mapped.data_.reset(static_cast<char*>(data),
                     [size](char* start) { munmap(start, size); });
  return mapped;
}

absl::StatusOr<std::unique_ptr<TemporaryFolder>> TemporaryFolder::Create() {
  std::error_code error;
  const Path parent = std::filesystem::temp_directory_path(error);
  if (error) return Failure("TMPDIR: ", error.message());
  std::string name = std::filesystem::absolute(parent) / "traind-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return FileError(name);
  return std::unique_ptr<TemporaryFolder>(new TemporaryFolder(name));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace traind
