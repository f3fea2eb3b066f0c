#include "common/system/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

namespace traind {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(
    const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!added.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : added) {
    entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

absl::StatusOr<std::optional<File>> OpenStream(const Path& path) {
  if (path.empty()) return std::nullopt;
  return File::Open(path, O_WRONLY | O_CREAT | O_APPEND);
}

}  // namespace

std::string ExitStatus::Describe() const {
  if (signal == 0) return absl::StrCat("exited with code ", code);
  return absl::StrCat("was killed by signal ", signal, " (", strsignal(signal),
                      ")");
}

absl::StatusOr<std::unique_ptr<Process>> Process::Start(
    const Options& options) {
  std::vector<std::string> command = options.command;
  if (access(command[0].c_str(), X_OK) != 0) return FileError(command[0]);
  std::vector<std::string> environment = EnvironmentWith(options.environment);
  const std::vector<char*> argv = NullTerminated(command);
  const std::vector<char*> envp = NullTerminated(environment);
  ASSIGN_OR_RETURN(const auto out, OpenStream(options.stdout_path));
  ASSIGN_OR_RETURN(const auto err, OpenStream(options.stderr_path));

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return FileError(command[0]);
  if (pid > 0) return std::unique_ptr<Process>(new Process(pid));

  // The parent has threads: only async-signal-safe calls from here on.
  prctl(PR_SET_PDEATHSIG, options.orphan_signal);
  if (getppid() != parent) _exit(kExitFailed);
  if (options.own_process_group) setpgid(0, 0);
  // A shell ignores these in what it starts in the background.
  for (const int ignored : {SIGINT, SIGTERM}) signal(ignored, SIG_DFL);
  if (out) dup2(out->descriptor(), STDOUT_FILENO);
  if (err) dup2(err->descriptor(), STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

void Process::Signal(int signal) {
  const absl::MutexLock lock(mutex_);
  if (!exit_) kill(pid_, signal);
}

bool Process::HasExited() {
  const absl::MutexLock lock(mutex_);
  if (exit_) return true;
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOWAIT | WNOHANG);
  return info.si_pid != 0;
}

ExitStatus Process::Wait() {
  {
    const absl::MutexLock lock(mutex_);
    if (exit_) return *exit_;
  }
  // Waits without reaping, so that Signal can run meanwhile.
  siginfo_t info{};
  while (waitid(P_PID, pid_, &info, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  const absl::MutexLock lock(mutex_);
  waitpid(pid_, nullptr, 0);
  exit_ = info.si_code == CLD_EXITED ? ExitStatus{.code = info.si_status}
                                     : ExitStatus{.signal = info.si_status};
  return *exit_;
}

absl::StatusOr<Path> SiblingBinary(std::string_view name) {
  std::error_code error;
  const Path self = std::filesystem::read_symlink("/proc/self/exe", error);
  Path sibling = self.parent_path() / name;
  if (error || !Exists(sibling)) {
    return Failure(name, " must be installed beside ", self.string());
  }
  return sibling;
}

}  // namespace traind
