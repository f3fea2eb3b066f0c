#include "kernels/reference.h"

#include <algorithm>

namespace traind::kernels::reference {
namespace {

FloatBlock Decode(const QuantizedBlock& block) {
  FloatBlock moments;
  for (int i = 0; i < kBlockSize; ++i) {
    const float root = DecodeRoot(block.roots[i], block.root_header);
    moments.first[i] =
        DecodeFirstMoment(block.ratios[i], block.ratio_scale, root);
    moments.second[i] = root * root;
  }
  return moments;
}

QuantizedBlock Encode(const FloatBlock& moments, int64_t offset,
                      uint32_t step) {
  float roots[kBlockSize];
  float ratios[kBlockSize];
  uint32_t highest = 0;
  uint32_t least_key = UINT32_MAX;
  float largest_ratio = 0;
  for (int i = 0; i < kBlockSize; ++i) {
    roots[i] = std::sqrt(moments.second[i]);
    ratios[i] = moments.first[i] / (roots[i] + kRootFloor);
    highest = std::max(highest, BitsOf(roots[i]));
    least_key = std::min(least_key, RootMinimumKey(roots[i]));
    largest_ratio = std::max(largest_ratio, std::abs(ratios[i]));
  }
  QuantizedBlock block;
  block.root_header = MakeRootHeader(highest, least_key);
  block.ratio_scale = MakeRatioScale(largest_ratio);
  for (int i = 0; i < kBlockSize; ++i) {
    const uint32_t dither = Dither(offset + i, step);
    block.roots[i] = EncodeRoot(roots[i], block.root_header, dither);
    block.ratios[i] = EncodeRatio(ratios[i], 1 / block.ratio_scale, dither);
  }
  return block;
}

void Update(const AdamWStep& step, const Segment& segment, int64_t start,
            FloatBlock& moments) {
  for (int i = 0; i < kBlockSize; ++i) {
    AdamWElement(step, segment.decays ? step.decay : 1,
                 segment.gradients[start + i], segment.parameters[start + i],
                 moments.first[i], moments.second[i]);
  }
}

}  // namespace

void AdamW(const AdamWStep& step, std::span<const Segment> segments) {
  for (const Segment& segment : segments) {
    for (int64_t block = 0; block < segment.blocks; ++block) {
      const int64_t start = block * kBlockSize;
      if (segment.quantized) {
        auto& stored = static_cast<QuantizedBlock*>(segment.state)[block];
        FloatBlock moments = Decode(stored);
        Update(step, segment, start, moments);
        stored = Encode(moments, segment.offset + start, step.number);
      } else {
        Update(step, segment, start,
               static_cast<FloatBlock*>(segment.state)[block]);
      }
    }
  }
}

void BlockSquares(const float* values, int64_t blocks, float* sums) {
  for (int64_t block = 0; block < blocks; ++block, values += kBlockSize) {
    float columns[32] = {};
    for (int i = 0; i < kBlockSize; ++i) {
      columns[i % 32] = std::fma(values[i], values[i], columns[i % 32]);
    }
    for (int half = 16; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) columns[i] += columns[i + half];
    }
    sums[block] = columns[0];
  }
}

void Dropout(const DropoutCall& call) {
  for (int64_t row = 0; row < call.groups * call.tokens; ++row) {
    for (int64_t column = 0; column < call.width; ++column) {
      DropElement(call, MakeRowKey(call, row), row, column);
    }
  }
}

}  // namespace traind::kernels::reference
