// Bounds a rank's log, which is its standard output and error.
#ifndef WORKER_TRAIN_LOG_LIMIT_H_
#define WORKER_TRAIN_LOG_LIMIT_H_

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <iostream>

namespace traind {

inline constexpr int64_t kMaxLogBytes = 64 << 20;

// Once the file is over the limit, it gets a last line and nothing more.
inline void EnforceLogLimit() {
  struct stat info;
  if (fstat(STDERR_FILENO, &info) != 0 || info.st_size <= kMaxLogBytes) return;
  std::cerr << "\nThe log is over " << (kMaxLogBytes >> 20)
            << " MiB; the rest is dropped.\n";
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  dup2(nowhere, STDOUT_FILENO);
  dup2(nowhere, STDERR_FILENO);
  close(nowhere);
}

}  // namespace traind

#endif  // WORKER_TRAIN_LOG_LIMIT_H_
