#include "worker/device/torch_threads.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

namespace traind {
namespace {

// Threads take pieces as they come free, because cores differ in speed, for
// example when the other hardware thread of one is busy.
void OnTorchThreads(int64_t count, int64_t grain,
                    const kernels::cpu::RangeTask& task) {
  const int64_t threads =
      std::min<int64_t>(at::get_num_threads(), count / grain);
  if (threads < 2) return task(0, count);
  const int64_t piece = std::max(grain, count / (32 * threads));
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    for (int64_t begin; (begin = next.fetch_add(piece)) < count;) {
      task(begin, std::min(begin + piece, count));
    }
  });
}

}  // namespace

kernels::cpu::Threads TorchThreads() {
  return {at::get_num_threads(), OnTorchThreads};
}

void SetTorchThreads(int count) { at::set_num_threads(count); }

}  // namespace traind
