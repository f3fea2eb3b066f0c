// Reads a model's final weights one tensor at a time.
#ifndef WORKER_EXPORT_MERGED_WEIGHTS_H_
#define WORKER_EXPORT_MERGED_WEIGHTS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "worker/model/weights.h"

namespace traind {

// Gives the weights with any adapter merged in, as a job's own export has them.
// A 4-bit base counts with its rounded values, on which the adapter was
// trained.
class MergedWeights {
 public:
  // `source` must be frozen and have its weights. It must outlive the result.
  // `notify` gets the progress every few seconds.
  static absl::StatusOr<MergedWeights> Open(const ModelSource& source,
                                            Notify notify);

  const std::deque<Parameter>& parameters() const { return parameters_; }

  // Fails if a value is not finite, or its magnitude is above `limit`. `type`
  // names the type that has that limit.
  absl::StatusOr<at::Tensor> Read(const Parameter& parameter, double limit,
                                  std::string_view type);

 private:
  std::deque<Parameter> parameters_;
  SourceWeights base_;
  std::optional<Merger> merger_;
  Notify notify_;
  int64_t elements_read_ = 0;
  absl::Time last_notice_ = absl::Now();
};

}  // namespace traind

#endif  // WORKER_EXPORT_MERGED_WEIGHTS_H_
