// Child processes that cannot be left behind.
#ifndef COMMON_SYSTEM_PROCESS_H_
#define COMMON_SYSTEM_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

struct ExitStatus {
  int code = 0;
  // The signal that ended the process, or 0.
  int signal = 0;

  bool ok() const { return code == 0 && signal == 0; }
  // Such as "exited with code 1".
  std::string Describe() const;
};

// Thread-safe, except that only one thread may wait.
class Process {
 public:
  struct Options {
    // The program's path, then its arguments.
    std::vector<std::string> command;
    // Added to the parent's variables.
    std::map<std::string, std::string> environment;
    // Files to append to; an empty path keeps the parent's stream.
    Path stdout_path;
    Path stderr_path;
    // Keeps the terminal's Ctrl-C from the child, for the parent to handle.
    bool own_process_group = false;
    // What the child gets when the thread that started it ends; 0 for nothing.
    int orphan_signal = SIGKILL;
  };

  static absl::StatusOr<std::unique_ptr<Process>> Start(const Options& options);

  // Kills and reaps a child that is still there.
  ~Process();

  pid_t pid() const { return pid_; }
  // Does nothing once the child is reaped, as its pid may then be another's.
  void Signal(int signal);
  bool HasExited();
  ExitStatus Wait();

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  const pid_t pid_;
  absl::Mutex mutex_;
  std::optional<ExitStatus> exit_ ABSL_GUARDED_BY(mutex_);
};

// Finds another of traind's binaries, which are installed in one folder.
absl::StatusOr<Path> SiblingBinary(std::string_view name);

}  // namespace traind

#endif  // COMMON_SYSTEM_PROCESS_H_
