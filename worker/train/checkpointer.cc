#include "worker/train/checkpointer.h"

#include "absl/time/time.h"
#include "common/spec/spec.h"

namespace traind {

ControlFlags Checkpointer::Poll() const {
  return {.save = absl::FromChrono(actions_.now() - last_save_) >=
                  DurationOf(spec_.every()),
          .writing = pending_ && !actions_.written()};
}

absl::Status Checkpointer::AfterStep(int64_t step, ControlFlags flags,
                                     bool last) {
  const bool save =
      last || flags.save ||
      (spec_.has_every_steps() && step % spec_.every_steps() == 0);
  // Only one checkpoint is under way at a time, so a new one waits for it.
  if (pending_ && (save || !flags.writing)) RETURN_IF_ERROR(Publish());
  if (!save) return absl::OkStatus();
  RETURN_IF_ERROR(actions_.begin(/*overlap=*/!last));
  pending_ = true;
  last_save_ = actions_.now();
  return last ? Publish() : absl::OkStatus();
}

absl::Status Checkpointer::Publish() {
  pending_ = false;
  return actions_.publish();
}

}  // namespace traind
