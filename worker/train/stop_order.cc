#include "worker/train/stop_order.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace traind {
namespace {

std::atomic<bool> told = false;

}  // namespace

void DeferStops() {
  for (const int signal : {SIGTERM, SIGINT}) {
    std::signal(signal, [](int) { told = true; });
  }
}

void AllowStops() {
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_DFL);
  if (told) std::raise(SIGTERM);
}

bool ToldToStop() { return told; }

}  // namespace traind
