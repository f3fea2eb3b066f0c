#include "common/system/interrupts.h"

#include <unistd.h>

#include <csignal>
#include <future>
#include <utility>

#include "common/base/status.h"

namespace traind {
namespace {

sigset_t Interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void HoldInterrupts() {
  sigset_t signals = Interrupts();
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

InterruptWatcher::InterruptWatcher(std::function<bool()> first,
                                   std::function<void()> last)
    : thread_([first = std::move(first),
               last = std::move(last)](const std::stop_token& stop) {
        const sigset_t signals = Interrupts();
        const timespec poll{.tv_nsec = 50'000'000};
        const auto leave = [&] {
          last();
          _exit(kExitFailed);
        };
        std::future<void> reaction;
        while (!stop.stop_requested()) {
          if (sigtimedwait(&signals, nullptr, &poll) < 0) continue;
          if (reaction.valid()) leave();
          reaction = std::async(std::launch::async, [&first, leave] {
            if (!first()) leave();
          });
        }
      }) {}

}  // namespace traind
