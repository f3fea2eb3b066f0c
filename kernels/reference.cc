#include "kernels/reference.h"

#include <array>
#include <cmath>
#include <span>

#include "kernels/scalar.h"

namespace traind::kernels::reference {
namespace {

// The states are indexed by element and then by state.
using States = std::array<std::array<float, kMaxStates>, kBlockSize>;

template <int kStates>
States Read(const FloatBlock<kStates>& block) {
  States states{};
  for (int s = 0; s < kStates; ++s) {
    for (int i = 0; i < kBlockSize; ++i) states[i][s] = block.values[s][i];
  }
  return states;
}

template <int kStates>
void Write(const States& states, FloatBlock<kStates>& block) {
  for (int s = 0; s < kStates; ++s) {
    for (int i = 0; i < kBlockSize; ++i) block.values[s][i] = states[i][s];
  }
}

template <typename Rule, int kStates>
States Decode(const QuantizedBlock<kStates>& block) {
  States states{};
  for (int i = 0; i < kBlockSize; ++i) {
    Grid grids[kStates];
    uint32_t codes[kStates];
    for (int s = 0; s < kStates; ++s) {
      const Codec codec = Rule::Layout().codecs[s];
      grids[s] = Grid::Of(codec, block.headers[s]);
      codes[s] = scalar::WidenCode(codec, block.codes[s][i]);
    }
    scalar::DecodeStates<Rule>(grids, codes, states[i].data());
  }
  return states;
}

template <typename Rule, int kStates>
void Encode(States states, int64_t offset, uint32_t step,
            QuantizedBlock<kStates>& block) {
  std::array<Extent<uint32_t>, kStates> extents;
  extents.fill(scalar::EmptyExtent());
  for (auto& element : states) {
    scalar::TakeRoots<Rule>(element.data());
    scalar::ToStored<Rule>(element.data(), extents.data());
  }
  for (int s = 0; s < kStates; ++s) {
    const Codec codec = Rule::Layout().codecs[s];
    block.headers[s] = MakeHeader(codec, extents[s]);
    for (int i = 0; i < kBlockSize; ++i) {
      const uint32_t code = scalar::Encode(
          codec, Grid::Of(codec, block.headers[s]), states[i][s],
          scalar::DitherOfState(StateDither().At(offset + i, step), s));
      block.codes[s][i] = scalar::NarrowCode(codec, code);
    }
  }
}

float ReadParameter(const Segment& segment, int64_t i) {
  return segment.exact != nullptr ? segment.exact[i]
                                  : scalar::FromBf16(segment.rounded[i]);
}

void WriteParameter(const Segment& segment, int64_t i, uint32_t step,
                    float value) {
  if (segment.exact == nullptr) {
    segment.rounded[i] = scalar::ToDitheredBf16(
        value, ParameterDither().At(segment.offset + i, step));
    return;
  }
  segment.exact[i] = value;
  if (segment.rounded != nullptr) {
    segment.rounded[i] = scalar::ToNearestBf16(value);
  }
}

template <typename Rule>
void UpdateBlock(const Step& step, const Segment& segment, int64_t block) {
  constexpr int kStates = Rule::Layout().states;
  const int64_t start = block * kBlockSize;
  States states{};
  if constexpr (kStates > 0) {
    states = segment.quantized
                 ? Decode<Rule>(QuantizedState<kStates>(segment, block))
                 : Read(FloatState<kStates>(segment, block));
  }

  float before[kBlockSize];
  float after[kBlockSize];
  for (int i = 0; i < kBlockSize; ++i) {
    before[i] = ReadParameter(segment, start + i);
    after[i] = scalar::UpdateElement<Rule>(step, segment.step,
                                           segment.gradients[start + i],
                                           before[i], states[i].data());
  }
  if (step.trial) {
    BlockSquares(before, 1, segment.old_squares + block);
    BlockSquares(after, 1, segment.new_squares + block);
    return;
  }

  for (int i = 0; i < kBlockSize; ++i) {
    WriteParameter(segment, start + i, step.number, after[i]);
  }
  if constexpr (kStates > 0) {
    if (segment.quantized) {
      Encode<Rule>(states, segment.offset + start, step.number,
                   QuantizedState<kStates>(segment, block));
    } else {
      Write(states, FloatState<kStates>(segment, block));
    }
  }
}

}  // namespace

void Update(const UpdateCall& call) {
  scalar::WithRule(call.step.rule, [&]<typename Rule>(Rule) {
    for (const Segment& segment : std::span(call.segments, call.count)) {
      if (segment.step.skips()) continue;
      for (int64_t block = 0; block < segment.blocks; ++block) {
        UpdateBlock<Rule>(call.step, segment, block);
      }
    }
  });
}

void BlockSquares(const float* values, int64_t blocks, float* sums) {
  constexpr int kHalf = kBlockSize / 2;
  for (int64_t block = 0; block < blocks; ++block, values += kBlockSize) {
    float columns[kHalf];
    for (int i = 0; i < kHalf; ++i) {
      columns[i] =
          std::fma(values[kHalf + i], values[kHalf + i], values[i] * values[i]);
    }
    for (int half = kHalf / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) columns[i] += columns[i + half];
    }
    sums[block] = columns[0];
  }
}

void SumRuns(const SumRunsCall& call) {
  for (int64_t run = 0; run < call.runs; ++run) SumRun(call, run);
}

void Dropout(const DropoutCall& call) {
  for (int64_t row = 0; row < call.groups * call.tokens; ++row) {
    for (int64_t column = 0; column < call.width; ++column) {
      DropElement(call, MakeRowKey(call, row), row, column);
    }
  }
}

}  // namespace traind::kernels::reference
