#include "tests/fake_gpu/stream.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>

#include "tests/fake_gpu/trace.h"

namespace traind::fake_gpu {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

struct Stream {
  std::mutex mutex;
  std::condition_variable resumed;
  int64_t last_mark = 0;
  int64_t last_reachable = kNever;
  std::deque<std::pair<int64_t, std::function<void()>>> effects;
};

Stream& TheStream() {
  static Stream& stream = *new Stream;
  return stream;
}

}  // namespace

int64_t MarkStream() {
  const std::lock_guard lock(TheStream().mutex);
  return ++TheStream().last_mark;
}

bool HasReached(int64_t mark) {
  const std::lock_guard lock(TheStream().mutex);
  return mark <= TheStream().last_reachable;
}

void WhenAwaited(std::function<void()> effect) {
  Stream& stream = TheStream();
  const std::lock_guard lock(stream.mutex);
  stream.effects.emplace_back(++stream.last_mark, std::move(effect));
}

void WaitForStream(const std::string& cause, int64_t mark) {
  Record({"wait", cause});
  Stream& stream = TheStream();
  std::unique_lock lock(stream.mutex);
  stream.resumed.wait(lock, [&] { return mark <= stream.last_reachable; });
  while (!stream.effects.empty() && stream.effects.front().first <= mark) {
    const std::function<void()> effect =
        std::move(stream.effects.front().second);
    stream.effects.pop_front();
    effect();
  }
}

void StallStream() {
  Stream& stream = TheStream();
  const std::lock_guard lock(stream.mutex);
  stream.last_reachable = std::min(stream.last_reachable, stream.last_mark);
}

void ResumeStream() {
  const std::lock_guard lock(TheStream().mutex);
  TheStream().last_reachable = kNever;
  TheStream().resumed.notify_all();
}

}  // namespace traind::fake_gpu
