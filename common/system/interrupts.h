#ifndef COMMON_SYSTEM_INTERRUPTS_H_
#define COMMON_SYSTEM_INTERRUPTS_H_

#include <functional>
#include <thread>

namespace traind {

// Blocks SIGINT, SIGTERM and SIGHUP so that an InterruptWatcher can take them.
// It leaves SIGHUP alone if that is ignored, as under nohup. It also turns a
// closed pipe into a failed write. Call it before any thread starts, so that
// every thread inherits the mask.
void HoldInterrupts();

// Calls `first` at the first interrupt. If `first` returns false, the watcher
// calls `last` and ends the process. A second interrupt does the same, even if
// `first` has not returned.
class InterruptWatcher {
 public:
  InterruptWatcher(std::function<bool()> first, std::function<void()> last);

 private:
  std::jthread thread_;
};

}  // namespace traind

#endif  // COMMON_SYSTEM_INTERRUPTS_H_
