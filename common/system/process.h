// Runs child processes in such a way that none is left behind by accident.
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
  // Holds the signal that ended the process, or 0 if it exited by itself.
  int signal = 0;

  bool ok() const { return code == 0 && signal == 0; }
  // Returns a phrase such as "exited with code 1".
  std::string Describe() const;
};

// Owns a child process. It is thread-safe, except that only one thread may call
// Wait.
class Process {
 public:
  struct Options {
    // Holds the program's path and then its arguments.
    std::vector<std::string> command;
    // The child gets these variables in addition to the parent's.
    std::map<std::string, std::string> environment;
    // The child appends its output to these files. An empty path keeps the
    // parent's stream.
    Path stdout_path;
    Path stderr_path;
    // If this is true, Ctrl-C in a terminal reaches only the parent, which
    // decides what the child does.
    bool own_process_group = false;
    // The child gets this signal when the thread that started it ends. With 0
    // it gets none.
    int orphan_signal = SIGKILL;
  };

  static absl::StatusOr<std::unique_ptr<Process>> Start(const Options& options);

  // Kills and reaps the child if it is still there.
  ~Process();

  pid_t pid() const { return pid_; }
  // Sends a signal to the child. It does nothing once the child is reaped,
  // because another process may then have its pid.
  void Signal(int signal);
  bool HasExited();
  ExitStatus Wait();

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  const pid_t pid_;
  absl::Mutex mutex_;
  std::optional<ExitStatus> exit_ ABSL_GUARDED_BY(mutex_);
};

// Finds another of traind's binaries, all of which are installed in one folder.
absl::StatusOr<Path> SiblingBinary(std::string_view name);

}  // namespace traind

#endif  // COMMON_SYSTEM_PROCESS_H_
