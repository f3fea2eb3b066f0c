#ifndef CLIENT_INTERRUPTS_H_
#define CLIENT_INTERRUPTS_H_

#include <functional>
#include <thread>

namespace traind {

// Holds SIGINT, SIGTERM and SIGHUP for an InterruptWatcher; the last not if it
// is ignored, as under nohup. A closed pipe becomes a failed write. Call it
// before any thread starts, so that all inherit it.
void HoldInterrupts();

// Calls `first` at the first interrupt. If that returns false, or at the second
// even if it has not returned, it calls `last` and ends the process.
class InterruptWatcher {
 public:
  InterruptWatcher(std::function<bool()> first, std::function<void()> last);

 private:
  std::jthread thread_;
};

}  // namespace traind

#endif  // CLIENT_INTERRUPTS_H_
