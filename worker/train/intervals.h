// Decides after which steps `eval` and `checkpoint.every_epochs` ask for
// something. An epoch is over once the steps have had that many new samples.
// Checkpoints hold that count, so neither ranks nor restarts change an answer.
#ifndef WORKER_TRAIN_INTERVALS_H_
#define WORKER_TRAIN_INTERVALS_H_

#include "traind/v1/checkpoint.pb.h"
#include "worker/job/job.h"

namespace traind {

// These two are about the unreported step of `state`.
bool EvaluationIsDue(const Job& job, const v1::Manifest& state);
bool SaveByEpochsIsDue(const Job& job, const v1::Manifest& state);

}  // namespace traind

#endif  // WORKER_TRAIN_INTERVALS_H_
