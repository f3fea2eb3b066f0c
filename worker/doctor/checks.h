// The checks of `trainctl doctor` that need LibTorch or a driver. Each runs in
// a process of its own, which client/doctor starts.
#ifndef WORKER_DOCTOR_CHECKS_H_
#define WORKER_DOCTOR_CHECKS_H_

#include <optional>
#include <string>

#include "common/base/status.h"

namespace traind {

struct CheckArguments {
  // One of libraries, driver, device, kernels and collectives.
  std::string name;
  // For a device and its kernels; none for the CPU.
  std::optional<int> gpu;
  // For collectives. Rank i has GPU i modulo `gpus`, or the CPU if that is 0.
  int ranks = 1;
  int gpus = 0;
  // Rank 0 starts the others, with the address of its store.
  int rank = 0;
  std::string store;
};

// Prints what it finds as a line of JSON, whose "detail" is for people, and
// exits.
[[noreturn]] void RunCheck(const CheckArguments& arguments);

}  // namespace traind

#endif  // WORKER_DOCTOR_CHECKS_H_
