#ifndef WORKER_TRAIN_EVALUATE_H_
#define WORKER_TRAIN_EVALUATE_H_

#include <cstdint>
#include <optional>
#include "common/base/status.h"
#include "worker/data/dataset.h"
#include "worker/dist/process_group.h"
#include "worker/model/decoder.h"
#include "worker/train/monitor.h"

namespace traind {

// For each held-out set, the mean loss over the trained tokens of its first
// samples, up to the one that reaches `max_tokens`. All ranks call it, and
// share the work. None if a rank was told to stop meanwhile.
absl::StatusOr<std::optional<Scores>> Evaluate(const Decoder& model,
                                               const Dataset& dataset,
                                               int64_t max_tokens,
                                               int64_t tokens_per_batch,
                                               ProcessGroup& group);

}  // namespace traind

#endif  // WORKER_TRAIN_EVALUATE_H_
