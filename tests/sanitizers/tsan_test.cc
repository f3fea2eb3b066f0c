// Shows that --config=tsan reports a race, and accepts each way of using
// absl::Mutex.

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace traind {
namespace {

// Runs the two functions in turn on two threads. The relaxed flag fixes their
// order, but does not count as synchronization.
void RunInTurn(auto first, auto second) {
  std::atomic<bool> done = false;
  const std::jthread other([&] {
    while (!done.load(std::memory_order_relaxed)) std::this_thread::yield();
    second();
  });
  first();
  done.store(true, std::memory_order_relaxed);
}

TEST(TsanDeathTest, WritesUnderDifferentMutexesAreARace) {
  absl::Mutex mutexes[2];
  int count = 0;
  const auto add_under = [&](absl::Mutex& mutex) {
    return [&] {
      const absl::MutexLock lock(mutex);
      ++count;
    };
  };
  EXPECT_DEATH(RunInTurn(add_under(mutexes[0]), add_under(mutexes[1])),
               "data race");
}

TEST(TsanTest, ALockOrdersAReadAfterAWrite) {
  absl::Mutex mutex;
  int value = 0;
  RunInTurn(
      [&] {
        if (!mutex.try_lock()) return;
        value = 1;
        mutex.unlock();
      },
      [&] {
        const absl::ReaderMutexLock lock(mutex);
        EXPECT_EQ(value, 1);
      });
}

TEST(TsanTest, EachKindOfWaitOrdersTheTurnsOfTwoThreads) {
  absl::Mutex mutex;
  absl::CondVar changed;
  int turn = 0;
  const auto is_even = [&] { return turn % 2 == 0; };
  const auto is_odd = [&] { return turn % 2 == 1; };
  std::thread other([&] {
    for (int i = 0; i < 100; ++i) {
      const absl::MutexLock lock(mutex, absl::Condition(&is_odd));
      ++turn;
      changed.Signal();
    }
  });
  for (int i = 0; i < 100; ++i) {
    const absl::MutexLock lock(mutex);
    ++turn;
    if (i % 2 == 0) mutex.Await(absl::Condition(&is_even));
    while (!is_even()) changed.Wait(&mutex);
  }
  other.join();
  EXPECT_EQ(turn, 200);
}

}  // namespace
}  // namespace traind
