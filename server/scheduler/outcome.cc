#include "server/scheduler/outcome.h"

#include <utility>

namespace traind {

void Outcome::RecordFailure(int rank, const v1::Failure& failure) {
  reported_[rank] = true;
  v1::Failure named = failure;
  named.set_message(absl::StrCat("rank ", rank, ": ", failure.message()));
  Consider(std::move(named));
}

void Outcome::RecordExit(int rank, ExitStatus exit) {
  --running_;
  if (exit.ok() || reported_[rank] || killed_) return;
  v1::Failure failure;
  failure.set_cause(v1::FAILURE_CAUSE_RUN);
  failure.set_message(absl::StrCat("rank ", rank, " ", exit.Describe(),
                                   exit.signal == SIGKILL
                                       ? ", as happens when memory runs out"
                                       : "; its log is in the output folder"));
  Consider(std::move(failure));
}

void Outcome::Consider(v1::Failure failure) {
  if (!failure_ || (failure_->cause() == v1::FAILURE_CAUSE_PEER &&
                    failure.cause() != v1::FAILURE_CAUSE_PEER)) {
    failure_ = std::move(failure);
  }
}

}  // namespace traind
