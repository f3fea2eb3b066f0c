// Relates a job's length to the number of samples that it replays.
#ifndef WORKER_JOB_REPLAY_EPOCHS_H_
#define WORKER_JOB_REPLAY_EPOCHS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "worker/job/job.h"

namespace traind {

// Gives the stream the share that `replay.epochs` asks for, if the spec has
// that key. It assumes one epoch while `trainer.epochs` is open. It must come
// before Dataset::Resume, which restores the share that a job started with.
void ApplyReplayEpochs(const v1::JobSpec& spec, Dataset& dataset);

// Returns the samples of the whole job. Unless the job counts epochs, that is
// an estimate.
int64_t EstimateSamples(const Job& job);

// Returns a warning if a fixed share comes to next to nothing.
std::optional<std::string> WarnOfLittleReplay(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_REPLAY_EPOCHS_H_
