#ifndef WORKER_TRAIN_EVALUATE_H_
#define WORKER_TRAIN_EVALUATE_H_

#include <cstdint>

#include "common/status.h"
#include "worker/data/source.h"
#include "worker/dist/process_group.h"
#include "worker/model/decoder.h"

namespace traind {

// The mean loss over the trained tokens of the source's first samples, up to
// the one that reaches `max_tokens`. All ranks call it, and share the work.
absl::StatusOr<double> Evaluate(const Decoder& model, const Source& source,
                                int64_t max_tokens, int64_t tokens_per_batch,
                                ProcessGroup& group);

}  // namespace traind

#endif  // WORKER_TRAIN_EVALUATE_H_
