// What a bug report needs to know of a machine, and what files and system calls
// tell. Nothing here loads a driver or a library, which could hang.
#ifndef CLIENT_DOCTOR_HOST_H_
#define CLIENT_DOCTOR_HOST_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace traind {

// A text is empty, and a size 0, if it is unknown.
struct Host {
  static Host Here();

  std::string system, kernel, glibc;
  // Of NVIDIA's kernel module.
  std::string driver;
  std::string processor;
  // Those that traind's kernels can use, as Linux names them.
  std::vector<std::string> instruction_sets;
  int cores = 0;
  int64_t memory_bytes = 0, available_memory_bytes = 0;
  // Of /dev/shm, through which NCCL's ranks may talk.
  int64_t shm_bytes = 0, available_shm_bytes = 0;
  // The variables that bear on traind. A value that may be secret is hidden.
  std::map<std::string, std::string> environment;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_HOST_H_
