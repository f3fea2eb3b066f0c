// Makes the samples of `replay.generate`, and keeps them with the job and in
// the user's cache. docs/continual.md describes the file.
#ifndef WORKER_GENERATE_REPLAY_SAMPLES_H_
#define WORKER_GENERATE_REPLAY_SAMPLES_H_

#include <cstdint>
#include <functional>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "worker/device/device.h"
#include "worker/dist/process_group.h"
#include "worker/job/job.h"

namespace traind {

struct SampleSetting {
  Device& device;
  // Is null for a process that works alone.
  ProcessGroup* group = nullptr;
  // Is the memory that this rank may count on.
  int64_t memory_bytes = 0;
  // Is the file that is to hold the samples. It is written at `staged` first.
  Path path, staged;
  // Names another file that may hold some of them, or nothing.
  Path also_at;
  // Is true if the job has a checkpoint. A file at `path` is then taken as it
  // is, as the checkpoint has its hash.
  bool resumes = false;
  // Only rank 0 calls these two.
  Notify notify;
  std::function<void(int64_t done, int64_t total)> progress;
};

// Leaves the job's samples, with the held-out ones, at the setting's `path`. It
// generates only those that no file has yet, and saves them as it goes. All
// ranks call it, and share the work.
absl::Status WriteReplaySamples(Job& job, const SampleSetting& setting);

}  // namespace traind

#endif  // WORKER_GENERATE_REPLAY_SAMPLES_H_
