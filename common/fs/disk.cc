#include "common/fs/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <string>
#include <system_error>

namespace traind {
namespace {

using Path = std::filesystem::path;

thread_local DiskWatch* outermost_watch = nullptr;

absl::StatusCode CodeOf(int error) {
  switch (error) {
    case ENOENT:
      return absl::StatusCode::kNotFound;
    case EIO:
    case EREMOTEIO:
    case ESTALE:
    // A network or FUSE file system has lost its server.
    case ETIMEDOUT:
    case ENOTCONN:
    case EHOSTDOWN:
    // There is no descriptor to look with.
    case EMFILE:
    case ENFILE:
      return absl::StatusCode::kInternal;
    default:
      return absl::StatusCode::kFailedPrecondition;
  }
}

// Returns the path of the file that is mapped at `address`, or an empty string.
std::string FileMappedAt(uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  uintptr_t start = 0, end = 0;
  char dash = 0;
  for (std::string rest;
       maps >> std::hex >> start >> dash >> end && std::getline(maps, rest);) {
    const size_t path = rest.find('/');
    if (start <= address && address < end && path != std::string::npos)
      return rest.substr(path);
  }
  return "";
}

// This may allocate, as no mapped file is read inside the allocator.
void ReportBusError(int signal, siginfo_t* info, void* /*context*/) {
  const std::string file =
      info->si_code == BUS_ADRERR
          ? FileMappedAt(reinterpret_cast<uintptr_t>(info->si_addr))
          : "";
  if (!file.empty()) {
    const std::string line = absl::StrCat(
        "Error: ", file,
        " cannot be read: its disk has failed, or it was cut short in use\n");
    if (write(STDERR_FILENO, line.data(), line.size()) > 0) _exit(kExitFailed);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

absl::Status DiskError(const Path& path, int error) {
  return {CodeOf(error), absl::StrCat(path.string(), ": ",
                                      std::generic_category().message(error))};
}

absl::Status ReadError(const Path& path, int error) {
  absl::Status status = DiskError(path, error);
  if (outermost_watch != nullptr && IsIoError(status))
    outermost_watch->error_.Update(status);
  // A caller may yet ask FileError why a file is not there.
  errno = error;
  return status;
}

absl::Status SyncFolder(const Path& folder) {
  const int descriptor = open(folder.empty() ? "." : folder.c_str(),
                              O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  // Some folders may be passed through but not opened, and some file systems
  // have no such sync.
  if (error == 0 || error == EACCES || error == EINVAL) return absl::OkStatus();
  return DiskError(folder, error);
}

absl::Status SyncStandardOutput() {
  struct stat info;
  if (fstat(STDOUT_FILENO, &info) != 0 || !S_ISREG(info.st_mode) ||
      fsync(STDOUT_FILENO) == 0 || errno == EINVAL)
    return absl::OkStatus();
  return DiskError("cannot write to standard output", errno);
}

void ExitAtMappedReadErrors() {
  struct sigaction action{};
  action.sa_sigaction = ReportBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

DiskWatch::DiskWatch() : outermost_(outermost_watch == nullptr) {
  if (outermost_) outermost_watch = this;
}

DiskWatch::~DiskWatch() {
  if (outermost_) outermost_watch = nullptr;
}

absl::Status DiskWatch::Check() {
  return outermost_watch != nullptr ? outermost_watch->error_
                                    : absl::OkStatus();
}

}  // namespace traind
