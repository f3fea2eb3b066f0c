#ifndef WORKER_OPTIM_OPTIMIZER_H_
#define WORKER_OPTIM_OPTIMIZER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "common/file.h"
#include "common/status.h"
#include "kernels/adamw.h"
#include "traind/v1/spec.pb.h"
#include "worker/device/device.h"
#include "worker/model/parameters.h"

namespace traind {

// AdamW, with fp32 or 8-bit state, resident or paged.
class Optimizer {
 public:
  // `parameters` and `device` must outlive it. On a CPU, paged state lives in
  // `paging_folder`.
  static absl::StatusOr<Optimizer> Create(const v1::OptimizerSpec& spec,
                                          const Parameters& parameters,
                                          Device& device,
                                          const Path& paging_folder);

  // Of all gradients together. It is summed block by block in the parameters'
  // order, so threads, buckets and devices cannot change it.
  double GradientNorm() const;

  // Takes the gradients as multiplied by `gradient_scale`; leaves them as they
  // are.
  void Step(double learning_rate, double gradient_scale);

  int64_t state_bytes() const { return state_bytes_; }

 private:
  Optimizer(const Parameters& parameters, Device& device)
      : parameters_(&parameters), device_(&device) {}

  const Parameters* parameters_;
  Device* device_;
  kernels::AdamWOptions options_;
  std::vector<kernels::Segment> segments_;
  std::shared_ptr<void> state_;
  int64_t state_bytes_ = 0;
  bool paged_ = false;
  int64_t steps_ = 0;
};

}  // namespace traind

#endif  // WORKER_OPTIM_OPTIMIZER_H_
