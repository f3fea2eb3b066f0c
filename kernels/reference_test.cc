#include "kernels/reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/scalar.h"

namespace traind::kernels {
namespace {

using scalar::Decode;
using scalar::Encode;

TEST(StateFormatTest, RootCodesAreThoseOfTheDocumentedFormat) {
  // Roots from 1 to 4 span 2^24 bit patterns: 253 cells need a shift of 17.
  const uint32_t header = MakeHeader(Codec::kRoot, {BitsOf(4), BitsOf(1) - 1});
  EXPECT_EQ(header, 17 << 24 | ((0x40800000 >> 17) - 254));
  const Grid grid = Grid::Of(Codec::kRoot, header);
  EXPECT_EQ(Encode(Codec::kRoot, grid, 4, 0), 254);
  EXPECT_EQ(Encode(Codec::kRoot, grid, 1.01f, 0), 126);
  EXPECT_EQ(Encode(Codec::kRoot, grid, 1.01f, UINT32_MAX), 127);
  EXPECT_EQ(Encode(Codec::kRoot, grid, 1e-9f, 0), 1);
  EXPECT_EQ(Decode(Codec::kRoot, grid, 126, 0), 1);
  EXPECT_EQ(StateDither().At(2, 3), 2 * 0xC13FA9A9 + 3 * 0x9E3779B9);
}

TEST(StateFormatTest, SignedCodesAreThoseOfTheDocumentedFormat) {
  const Grid ratio =
      Grid::Of(Codec::kRatio, MakeHeader(Codec::kRatio, {BitsOf(254)}));
  EXPECT_EQ(static_cast<int8_t>(Encode(Codec::kRatio, ratio, -254, 0)), -127);
  EXPECT_EQ(Decode(Codec::kRatio, ratio, 5, 3), 30);

  // Code 127 stands for 14.75 units, and code 32 for one.
  const uint32_t header = MakeHeader(Codec::kSigned, {BitsOf(14.75)});
  EXPECT_EQ(header, kBitsOfOne + 32 + 18);
  const Grid grid = Grid::Of(Codec::kSigned, header);
  EXPECT_EQ(Encode(Codec::kSigned, grid, -1.01f, 0), 128 + 32);
  EXPECT_EQ(Encode(Codec::kSigned, grid, 14.75, UINT32_MAX), 127);
  EXPECT_EQ(Decode(Codec::kSigned, grid, 128 + 32, 0), -FloatOf(header));

  // One element, this many octaves below the highest.
  for (const auto& [gap, shift] : {std::pair(3, 18), {4, 19}, {7, 20}}) {
    const Extent<uint32_t> extent{kBitsOfOne, 0, kCensusCount + 127 - gap};
    EXPECT_EQ(MakeHeader(Codec::kWideSigned, extent) & 31, shift);
  }
}

TEST(StateFormatTest, RoundingIsUnbiasedAndKeepsZero) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const auto codec = static_cast<Codec>(trial % 4);
    const float largest = std::ldexp(1 + random() % 1000 / 1000.0f,
                                     static_cast<int>(random() % 120) - 80);
    const float value = trial % 5 == 0 ? largest : largest / (2 + random() % 9);
    const uint32_t exponent = (BitsOf(largest) >> 23) - random() % 10;
    const Grid grid =
        Grid::Of(codec, MakeHeader(codec, {BitsOf(largest), BitsOf(value) - 1,
                                           kCensusCount + exponent}));
    const auto round_trip = [&](float x, uint32_t dither) {
      const uint8_t code =
          scalar::NarrowCode(codec, Encode(codec, grid, x, dither));
      return Decode(codec, grid, scalar::WidenCode(codec, code), /*root=*/1);
    };
    double sum = 0;
    for (uint32_t i = 0; i < 256; ++i) {
      const uint32_t dither = i << 24 | 1 << 23;
      sum += round_trip(value, dither);
      ASSERT_EQ(round_trip(0, dither), 0);
    }
    EXPECT_NEAR(sum / 256 / value, 1, 1e-3) << "trial " << trial;
  }
}

TEST(Bf16Test, RoundsToTheNearestOrWithoutBias) {
  EXPECT_EQ(scalar::ToNearestBf16(FloatOf(0x3F808000)), 0x3F80);
  EXPECT_EQ(scalar::ToNearestBf16(FloatOf(0x3F818000)), 0x3F82);
  EXPECT_EQ(scalar::ToNearestBf16(FloatOf(0xBF808001)), 0xBF81);
  double sum = 0;
  for (int step = 0; step < 10000; ++step) {
    sum += scalar::FromBf16(
        scalar::ToDitheredBf16(-1.001f, ParameterDither().At(5, step)));
  }
  EXPECT_NEAR(sum / 10000, -1.001, 1e-5);
}

TEST(Bf16Test, WhatIsNotFiniteStaysSo) {
  for (const uint32_t bits : {0x7FFFFFFFu, 0xFFFFFFFFu, 0xFFC00000u,
                              0x7F800001u, 0x7F800000u, 0xFF800000u}) {
    for (const uint32_t rounded :
         {scalar::ToNearestBf16(FloatOf(bits)),
          scalar::ToDitheredBf16(FloatOf(bits), UINT32_MAX)}) {
      EXPECT_FALSE(std::isfinite(scalar::FromBf16(rounded))) << bits;
    }
  }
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
  reference::Dropout({{values.data()}, 4, 100, 250, keys.data(), 1, 0.5});
  EXPECT_NEAR(dropped(), 0.5, 0.01);
  EXPECT_EQ(std::ranges::max(values), 2);
  reference::Dropout({{values.data()}, 4, 100, 250, keys.data(), 2, 0.2});
  EXPECT_NEAR(dropped(), 0.6, 0.01);
}

}  // namespace
}  // namespace traind::kernels
