#include "kernels/conformance.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/reference.h"

namespace traind::kernels {
namespace {

// Values over `octaves` powers of two, a tenth of them zero, padded to blocks.
std::vector<float> RandomValues(int64_t count, int octaves, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(BlocksFor(count) * kBlockSize);
  for (int64_t i = 0; i < count; ++i) {
    const float value = std::normal_distribution<float>()(random);
    const int exponent = -static_cast<int>(random() % octaves);
    values[i] = random() % 10 == 0 ? 0 : std::ldexp(value, exponent);
  }
  return values;
}

template <typename T>
bool SameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return std::memcmp(static_cast<const void*>(a.data()), b.data(),
                     a.size() * sizeof(T)) == 0;
}

struct Tensor {
  int64_t elements;
  int octaves;
  bool quantized;
  int64_t offset = 0;
  std::vector<float> parameters = RandomValues(elements, 4, 1);
  std::vector<float> gradients;
  // Large enough for either kind of state.
  std::vector<FloatBlock> state = std::vector<FloatBlock>(BlocksFor(elements));
};

std::vector<Segment> SegmentsAt(int step, std::vector<Tensor>& tensors) {
  std::vector<Segment> segments;
  int64_t blocks = 0;
  for (Tensor& tensor : tensors) {
    // Steps 1 and 5 have no gradient at all.
    tensor.gradients = RandomValues(tensor.elements, tensor.octaves, step);
    if (step % 4 == 1) tensor.gradients.assign(tensor.gradients.size(), 0);
    segments.push_back({.parameters = tensor.parameters.data(),
                        .gradients = tensor.gradients.data(),
                        .state = tensor.state.data(),
                        .offset = tensor.offset,
                        .blocks = BlocksFor(tensor.elements),
                        .blocks_before = blocks,
                        .quantized = tensor.quantized,
                        .decays = segments.size() % 2 == 0});
    blocks += segments.back().blocks;
  }
  return segments;
}

}  // namespace

void ExpectAdamWMatchesReference(
    const std::function<void(const AdamWStep&, std::span<const Segment>)>&
        run) {
  std::vector<Tensor> expected = {
      {4400, 1, true}, {1, 8, false},   {20000, 16, true},
      {777, 8, false}, {513, 90, true}, {300, 8, true, int64_t{5} << 31}};
  std::vector<Tensor> actual = expected;
  for (int t = 1; t <= 8; ++t) {
    const AdamWStep step = AdamWStep::Make({.weight_decay = 0.1}, t, 1e-2, 0.7);
    reference::AdamW(step, SegmentsAt(t, expected));
    run(step, SegmentsAt(t, actual));
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "step " << t << ", tensor " << i);
      ASSERT_TRUE(SameBits(actual[i].parameters, expected[i].parameters));
      ASSERT_TRUE(SameBits(actual[i].state, expected[i].state));
    }
  }
}

void ExpectBlockSquaresMatchesReference(
    const std::function<void(const float*, int64_t, float*)>& run) {
  const std::vector<float> values = RandomValues(9999, 12, 2);
  std::vector<float> expected(BlocksFor(values.size()));
  std::vector<float> actual = expected;
  reference::BlockSquares(values.data(), expected.size(), expected.data());
  run(values.data(), actual.size(), actual.data());
  EXPECT_EQ(actual, expected);
}

void ExpectDropoutMatchesReference(
    const std::function<void(const DropoutCall&)>& run) {
  const uint64_t keys[] = {1, 0xFFFFFFFFFFFFFFFF, 0x0123456789ABCDEF};
  for (const int64_t width : {1, 16, 37, 200}) {
    std::vector<float> expected = RandomValues(5 * 3 * width, 3, 3);
    std::vector<float> actual = expected;
    DropoutCall call{expected.data(), 5, 3, width, keys, 7, 0.3f};
    reference::Dropout(call);
    call.values = actual.data();
    run(call);
    EXPECT_TRUE(SameBits(actual, expected)) << "width " << width;
  }
}

}  // namespace traind::kernels
