// Carries the end and stop tokens of a job's data over to its model, so that
// the result stops where it was trained to.
#ifndef WORKER_JOB_TRAINED_TOKENS_H_
#define WORKER_JOB_TRAINED_TOKENS_H_

#include <cstdint>
#include <vector>

#include "common/base/status.h"
#include "worker/job/job.h"

namespace traind {

// Returns the tokens with which the job's training samples end.
std::vector<int32_t> StopTokensOf(const Job& job);

// Fills in `model.lora.trainable_token_indices` once the data is loaded. A
// resumed job takes the value from its `checkpoint`.
absl::Status ChooseTokenRows(Job& job, const v1::Manifest* checkpoint);

}  // namespace traind

#endif  // WORKER_JOB_TRAINED_TOKENS_H_
