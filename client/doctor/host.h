// Collects the facts about a machine that a bug report needs, from files and
// system calls only. Nothing here loads a driver or a library, because that
// could hang.
#ifndef CLIENT_DOCTOR_HOST_H_
#define CLIENT_DOCTOR_HOST_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace traind {

// Describes a machine. An unknown text is empty, and an unknown size is 0.
struct Host {
  static Host Here();

  std::string system, kernel, glibc;
  // Holds the version of NVIDIA's kernel module.
  std::string driver;
  std::string processor;
  // Lists the instruction sets that traind's kernels can use, by their names in
  // Linux.
  std::vector<std::string> instruction_sets;
  int cores = 0;
  int64_t memory_bytes = 0, available_memory_bytes = 0;
  // These sizes describe /dev/shm, through which NCCL's ranks may communicate.
  int64_t shm_bytes = 0, available_shm_bytes = 0;
  // Holds the environment variables that affect traind. A value that may be
  // secret is hidden.
  std::map<std::string, std::string> environment;
};

}  // namespace traind

#endif  // CLIENT_DOCTOR_HOST_H_
