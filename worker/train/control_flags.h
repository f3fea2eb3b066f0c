#ifndef WORKER_TRAIN_CONTROL_FLAGS_H_
#define WORKER_TRAIN_CONTROL_FLAGS_H_

namespace traind {

// Ranks learn these at different times, but must act on them at the same step.
// A flag that one rank sets is therefore set for all ranks.
struct ControlFlags {
  bool stop = false;
  bool save = false;
  // Is true while the files of the pending checkpoint are being written.
  bool writing = false;
};

}  // namespace traind

#endif  // WORKER_TRAIN_CONTROL_FLAGS_H_
