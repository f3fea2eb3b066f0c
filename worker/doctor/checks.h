// Selects one of the checks of `trainctl doctor` that need LibTorch or a GPU
// driver. client/doctor starts a separate process for each check.
#ifndef WORKER_DOCTOR_CHECKS_H_
#define WORKER_DOCTOR_CHECKS_H_

#include <optional>
#include <string>

#include "common/base/status.h"

namespace traind {

struct CheckArguments {
  // Is "libraries", "driver", "device", "kernels" or "collectives".
  std::string name;
  // The "device" and "kernels" checks run on this GPU, or on the CPU if it is
  // unset.
  std::optional<int> gpu;
  // The "collectives" check runs this many ranks. Rank i uses GPU i % gpus, or
  // the CPU if `gpus` is 0.
  int ranks = 1;
  int gpus = 0;
  // Rank 0 starts the other ranks, and passes them the address of its store.
  int rank = 0;
  std::string store;
};

// Runs the check and exits. It prints its findings as one line of JSON, whose
// "detail" field is meant for people. A failure goes to stderr instead.
[[noreturn]] void RunCheck(const CheckArguments& arguments);

}  // namespace traind

#endif  // WORKER_DOCTOR_CHECKS_H_
