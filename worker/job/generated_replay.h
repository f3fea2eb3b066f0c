// Decides how many samples `replay.generate` makes, and how long they are.
#ifndef WORKER_JOB_GENERATED_REPLAY_H_
#define WORKER_JOB_GENERATED_REPLAY_H_

#include <cstdint>
#include <vector>

#include "common/base/status.h"
#include "common/spec/training_defaults.h"
#include "worker/data/dataset.h"

namespace traind {

// Counts the samples that are held out, on top of `samples`.
int64_t HeldOutSamples(const v1::GenerateSpec& generate);

// Chooses `max_tokens` if it is open, and gives the data set stand-ins for the
// samples. It comes before the other defaults are chosen, and again after
// ChooseSampleCount.
absl::Status StandInForSamples(v1::JobSpec& spec, Dataset& dataset,
                               std::vector<ChosenValue>& chosen);

// Chooses `samples` if it is open. `mean_length` is that of the stream's
// samples.
void ChooseSampleCount(const Dataset& dataset, double mean_length,
                       v1::JobSpec& spec, std::vector<ChosenValue>& chosen);

}  // namespace traind

#endif  // WORKER_JOB_GENERATED_REPLAY_H_
