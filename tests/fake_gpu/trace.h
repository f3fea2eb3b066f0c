// Describes one request that a process made of its GPU. A Trace lists them in
// order. These are the events:
#ifndef TESTS_FAKE_GPU_TRACE_H_
#define TESTS_FAKE_GPU_TRACE_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "common/fs/file.h"

namespace traind::fake_gpu {

//   kind        name                                     sizes
//   wait        item, to_host, from_host, Copy, event,
//               stream, TakeIntervals,
//               ReleaseCachedMemory, or an operator
//   product     the factors' type: Float or BFloat16     rows, depth, columns
//   attention   forward or backward                      tokens, heads, width
//   collective  all_reduce, reduce_scatter, all_gather   bytes
//   finish      the same, when its Work is waited for    bytes
//   transfer    prefetch, load or store, of the pager    bytes
//   memory      peak, between two TakeIntervals          bytes
struct Event {
  bool operator==(const Event&) const = default;

  std::string kind;
  std::string name;
  std::vector<int64_t> sizes;
};
using Trace = std::vector<Event>;

std::ostream& operator<<(std::ostream& out, const Event& event);

// Sends later events to the GPU's file in `folder` instead of to TakeTrace.
void TraceToFolder(const Path& folder, int gpu);
void Record(const Event& event);

// Returns this process's events since the last call.
Trace TakeTrace();
Trace ReadTrace(const Path& folder, int gpu);

Trace OfKind(const Trace& trace, std::string_view kind);
std::vector<std::string> NamesOf(const Trace& trace, std::string_view kind);

// Splits a job's trace into training steps, each of which ends with its
// TakeIntervals. The first step also includes the job's start, from the GEMM
// benchmark on. A step after an evaluation or a checkpoint includes that too.
std::vector<Trace> StepsOf(const Trace& trace);

}  // namespace traind::fake_gpu

#endif  // TESTS_FAKE_GPU_TRACE_H_
