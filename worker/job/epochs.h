// Finds the epochs in a job's stream. An epoch has as many new samples as the
// sources of `data.train` hold, and its replayed samples come on top.
#ifndef WORKER_JOB_EPOCHS_H_
#define WORKER_JOB_EPOCHS_H_

#include <cstdint>

#include "worker/data/dataset.h"

namespace traind {

int64_t NewSamplesInAnEpoch(const Dataset& dataset);

// Of the positions from `first` up to `end`, returns the end of those that lie
// in the epoch of `first`.
int64_t EndWithinEpoch(const Dataset& dataset, int64_t first, int64_t end);

// Returns the length of the stream of a job whose steps never cross the end of
// an epoch. As in Transformers, a part of an epoch is that part of its steps,
// rounded up.
int64_t LengthOfSplitEpochs(const Dataset& dataset, double epochs,
                            int64_t examples_per_step);

}  // namespace traind

#endif  // WORKER_JOB_EPOCHS_H_
