#ifndef WORKER_GENERATE_PROGRESS_LINES_H_
#define WORKER_GENERATE_PROGRESS_LINES_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "worker/hub/model_files.h"

namespace traind {

// Tells the user how far a long command has come, in a line every few seconds.
class ProgressLines {
 public:
  ProgressLines(std::string activity, Notify notify)
      : activity_(std::move(activity)), notify_(std::move(notify)) {}

  void operator()(int64_t done, int64_t total) {
    if (absl::Now() < shown_ + absl::Seconds(5)) return;
    shown_ = absl::Now();
    notify_(absl::StrCat(activity_, ": ", done, "/", total));
  }

 private:
  std::string activity_;
  Notify notify_;
  absl::Time shown_ = absl::Now();
};

}  // namespace traind

#endif  // WORKER_GENERATE_PROGRESS_LINES_H_
