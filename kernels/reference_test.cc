#include "kernels/reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace traind::kernels {
namespace {

constexpr int kElements = 4400;

float Uniform(uint32_t stream, uint32_t i) {
  return (Mix32(stream * 65536 + i + 1) >> 12) * 0x1p-19f - 1;
}

// Its size varies by `spread` octaves within a block.
float Gradient(int step, int i, int spread) {
  return std::ldexp(Uniform(1, i) / 2 + Uniform(1 + step, i),
                    -(2 * (i / 256 % 5) + 7 * i % spread));
}

class Tensor {
 public:
  explicit Tensor(bool quantized) : quantized_(quantized) {
    for (int i = 0; i < kElements; ++i) values[i] = Uniform(0, i) / 8;
  }

  template <typename GradientAt>
  void Step(const AdamWOptions& options, GradientAt gradient_at) {
    std::vector<float> gradients(values.size());
    for (int i = 0; i < kElements; ++i) gradients[i] = gradient_at(i);
    const Segment segment{values.data(),        gradients.data(),
                          state.data(),         0,
                          BlocksFor(kElements), 0,
                          quantized_,           true};
    reference::AdamW(AdamWStep::Make(options, ++steps_, 1e-3, 1),
                     {&segment, 1});
  }

  Tensor& TwentySteps(int spread) {
    for (int step = 1; step <= 20; ++step) {
      Step({.weight_decay = 0.1},
           [&](int i) { return Gradient(step, i, spread); });
    }
    return *this;
  }

  std::vector<float> values =
      std::vector<float>(BlocksFor(kElements) * kBlockSize);
  std::vector<FloatBlock> state = std::vector<FloatBlock>(BlocksFor(kElements));

 private:
  bool quantized_;
  int steps_ = 0;
};

double Distance(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int i = 0; i < kElements; ++i)
    sum += std::pow(a.values[i] - b.values[i], 2);
  return std::sqrt(sum);
}

TEST(AdamWTest, Fp32MatchesTorch) {
  // Every 137th parameter, from torch.optim.AdamW 2.10 on the same inputs.
  const float expected[] = {
      -0.036864612f, -0.08021613f,  0.067420304f,  -0.09692619f,  0.0352671f,
      -0.061432205f, 0.018272629f,  -0.0870202f,   0.059369024f,  -0.051335823f,
      0.07177893f,   0.01399005f,   -0.11907275f,  -0.030800499f, 0.11174447f,
      -0.043609217f, -0.013816432f, 0.026131548f,  -0.0981853f,   0.059658773f,
      -0.006712881f, -0.029669221f, 0.03704751f,   -0.07631492f,  0.022634272f,
      0.12580134f,   -0.05349371f,  -0.100060016f, -0.09914084f,  0.00212154f,
      0.08806256f,   0.031613927f,  -0.11118147f};
  const Tensor tensor = Tensor(false).TwentySteps(8);
  for (size_t i = 0; i < std::size(expected); ++i) {
    EXPECT_NEAR(tensor.values[137 * i], expected[i], 1e-6) << i;
  }
}

TEST(AdamWTest, EightBitStaysWithinTwoPercentOfFp32) {
  for (const int spread : {1, 8, 16}) {
    const Tensor exact = Tensor(false).TwentySteps(spread);
    const double error = Distance(Tensor(true).TwentySteps(spread), exact) /
                         Distance(exact, Tensor(false));
    EXPECT_GT(error, 0);
    EXPECT_LT(error, 0.02) << "spread " << spread;
  }
}

TEST(AdamWTest, SecondMomentFollowsAGradientThatFalls) {
  Tensor exact(false);
  Tensor quantized(true);
  for (int step = 1; step <= 3000; ++step) {
    const auto gradient = [&](int i) {
      return Gradient(step, i, 8) / (step > 200 ? 10 : 1);
    };
    exact.Step({}, gradient);
    quantized.Step({}, gradient);
  }
  const auto* blocks =
      reinterpret_cast<QuantizedBlock*>(quantized.state.data());
  double ratios = 0;
  for (int i = 0; i < kBlockSize; ++i) {
    ratios += DecodeRoot(blocks[0].roots[i], blocks[0].root_header) /
              std::sqrt(exact.state[0].second[i]);
  }
  EXPECT_NEAR(ratios / kBlockSize, 1, 0.1);
}

TEST(AdamWTest, ParametersWithoutGradientsAndPaddingStayPut) {
  const Tensor start(true);
  Tensor tensor = start;
  for (int step = 1; step <= 50; ++step) {
    tensor.Step({},
                [&](int i) { return i % 3 == 0 ? 0 : Gradient(step, i, 8); });
  }
  for (size_t i = 0; i < tensor.values.size(); ++i) {
    ASSERT_EQ(tensor.values[i] == start.values[i], i % 3 == 0 || i >= kElements)
        << i;
  }
}

TEST(StateFormatTest, CodesAreThoseOfTheDocumentedFormat) {
  // Roots from 1 to 4 span 2^24 bit patterns: 253 cells need a shift of 17.
  const RootHeader header = MakeRootHeader(BitsOf(4), RootMinimumKey(1));
  EXPECT_EQ(header.shift, 17);
  EXPECT_EQ(header.base, (0x40800000 >> 17) - 254);
  EXPECT_EQ(EncodeRoot(4, header, 0), 254);
  EXPECT_EQ(EncodeRoot(1.01f, header, 0), 126);
  EXPECT_EQ(EncodeRoot(1.01f, header, UINT32_MAX), 127);
  EXPECT_EQ(EncodeRoot(1e-9f, header, 0), 1);
  EXPECT_EQ(DecodeRoot(126, header), 1);
  EXPECT_EQ(DecodeRoot(EncodeRoot(0, header, UINT32_MAX), header), 0);
  EXPECT_EQ(Dither(2, 3), 2 * 0xC13FA9A9 + 3 * 0x9E3779B9);
  EXPECT_EQ(EncodeRatio(-1, 1 / MakeRatioScale(1), 0), -127);
}

TEST(BlockSquaresTest, SumsEachBlock) {
  std::vector<float> values(2 * kBlockSize, 0.5);
  std::iota(values.begin(), values.begin() + kBlockSize, 0);
  float sums[2];
  reference::BlockSquares(values.data(), 2, sums);
  EXPECT_EQ(sums[0], 255.0 * 256 * 511 / 6);
  EXPECT_EQ(sums[1], 64);
}

TEST(DropoutTest, DropsAtItsRateAndIndependentlyAtEachSite) {
  std::vector<uint64_t> keys(100);
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<float> values(4 * 100 * 250, 1);
  const auto dropped = [&] { return std::ranges::count(values, 0) / 1e5; };
  reference::Dropout({values.data(), 4, 100, 250, keys.data(), 1, 0.5});
  EXPECT_NEAR(dropped(), 0.5, 0.01);
  EXPECT_EQ(std::ranges::max(values), 2);
  reference::Dropout({values.data(), 4, 100, 250, keys.data(), 2, 0.2});
  EXPECT_NEAR(dropped(), 0.6, 0.01);
}

}  // namespace
}  // namespace traind::kernels
