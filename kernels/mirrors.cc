#include "kernels/mirrors.h"

#include "kernels/scalar.h"

namespace traind::kernels {

UpdateCall Mirrors::Add(UpdateCall call) {
  std::vector<Segment> table(call.segments, call.segments + call.count);
  for (Segment& segment : table) {
    const int64_t blocks = segment.blocks;
    const int64_t elements = blocks * kBlockSize;
    segment.exact = Add(segment.exact, elements);
    segment.rounded = Add(segment.rounded, elements);
    segment.gradients = Add(segment.gradients, elements);
    segment.old_squares = Add(segment.old_squares, blocks);
    segment.new_squares = Add(segment.new_squares, blocks);
    segment.state =
        Add(static_cast<char*>(segment.state),
            blocks * BlockBytes(LayoutOf(call.step.rule), segment.quantized));
  }
  // The table is added as const, because it is gone by the time of CopyBack.
  call.segments = Add<const Segment>(table.data(), call.count);
  return call;
}

SumRunsCall Mirrors::Add(SumRunsCall call) {
  call.values = Add(call.values, call.starts[call.runs]);
  call.starts = Add(call.starts, call.runs + 1);
  call.sums = Add(call.sums, call.runs);
  return call;
}

DropoutCall Mirrors::Add(DropoutCall call) {
  const int64_t elements = call.groups * call.tokens * call.width;
  call.values.data = Add(static_cast<char*>(call.values.data),
                         elements * (call.values.bf16 ? 2 : 4));
  call.token_keys = Add(call.token_keys, call.tokens);
  return call;
}

void Mirrors::CopyBack() const {
  for (const auto& [device, bytes, host] : mirrors_) {
    if (host != nullptr) copy_(device.get(), bytes, host);
  }
}

}  // namespace traind::kernels
