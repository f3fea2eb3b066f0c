// The fake's one stream. Its kernels run at once, as the host cannot tell. What
// the host could see is held back until it waits.
#ifndef TESTS_FAKE_GPU_STREAM_H_
#define TESTS_FAKE_GPU_STREAM_H_

#include <cstdint>
#include <functional>
#include <string>

namespace traind::fake_gpu {

// The place after all work so far.
int64_t MarkStream();
// Whether the stream has got there. It has, unless it is stalled.
bool HasReached(int64_t mark);

// It runs when the host waits for this place or a later one.
void WhenAwaited(std::function<void()> effect);

// The host waits, which the trace shows under `cause`.
void WaitForStream(const std::string& cause, int64_t mark = MarkStream());

// A stalled stream reaches no later mark, as behind a kernel that hangs.
void StallStream();
void ResumeStream();

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_STREAM_H_
