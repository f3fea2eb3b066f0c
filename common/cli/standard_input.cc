#include "common/cli/standard_input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/fs/file.h"

namespace traind {
namespace {

constexpr char kName[] = "standard input";
constexpr char kFileInMemory[] = "traind-stdin";
constexpr int64_t kMostPromptBytes = 16 << 20;

}  // namespace

absl::Status KeepStandardInput(int64_t most_bytes) {
  if (fcntl(STDIN_FILENO, F_GETFD) < 0) return FileError(kName);
  // A parent has done it already.
  if (std::error_code ignored;
      std::filesystem::read_symlink("/proc/self/fd/0", ignored)
          .native()
          .starts_with(absl::StrCat("/memfd:", kFileInMemory)))
    return absl::OkStatus();
  if (isatty(STDIN_FILENO) == 1)
    std::cerr << "Reading standard input; Ctrl-D ends it\n";
  // A file without a name leaves nothing behind after an interrupt.
  const int memory = memfd_create(kFileInMemory, MFD_CLOEXEC);
  if (memory < 0) return FileError(kName);
  const absl::Cleanup close_memory = [memory] { close(memory); };
  ASSIGN_OR_RETURN(
      File copy, File::Open(absl::StrCat("/proc/self/fd/", memory), O_WRONLY));
  std::string part(1 << 16, '\0');
  int64_t bytes = 0;
  while (const ssize_t count = read(STDIN_FILENO, part.data(), part.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError(kName);
    bytes += count;
    if (bytes > most_bytes)
      return BadSpec(kName, " may have at most ", FormatBytes(most_bytes));
    RETURN_IF_ERROR(copy.Write(std::string_view(part).substr(0, count)));
  }
  if (bytes == 0) return BadSpec(kName, " is empty");
  return dup2(memory, STDIN_FILENO) < 0 ? FileError(kName) : absl::OkStatus();
}

absl::StatusOr<std::string> ReadPromptFromStandardInput() {
  RETURN_IF_ERROR(KeepStandardInput(kMostPromptBytes));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(kStandardInput));
  std::string_view prompt = text;
  if (absl::ConsumeSuffix(&prompt, "\n")) absl::ConsumeSuffix(&prompt, "\r");
  return std::string(prompt);
}

}  // namespace traind
