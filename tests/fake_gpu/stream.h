// Implements the fake GPU's only stream. Kernels run immediately, because the
// host cannot tell the difference. Effects that the host could observe are held
// back until it synchronizes.
#ifndef TESTS_FAKE_GPU_STREAM_H_
#define TESTS_FAKE_GPU_STREAM_H_

#include <cstdint>
#include <functional>
#include <string>

namespace traind::fake_gpu {

// Returns a mark for the point after all work so far, like a recorded CUDA
// event.
int64_t MarkStream();
// Returns true if the stream has reached the mark, as it has unless it is
// stalled.
bool HasReached(int64_t mark);

// Queues `effect`, which runs when the host waits for this point of the stream
// or a later one.
void WhenAwaited(std::function<void()> effect);

// Synchronizes the host with the stream up to `mark`. The trace records a wait
// whose name is `cause`.
void WaitForStream(const std::string& cause, int64_t mark = MarkStream());

// A stalled stream reaches no later mark, as if a kernel hung.
void StallStream();
void ResumeStream();

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_STREAM_H_
