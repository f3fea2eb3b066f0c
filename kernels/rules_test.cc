// Tests the table of optimizer rules. worker/optim/rules_test.cc tests what the
// rules compute.

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/scalar.h"

namespace traind::kernels {
namespace {

using enum Codec;

TEST(RuleTableTest, ReleasedRulesKeepTheirNumbersAndTheirLayouts) {
  const struct {
    OptimizerOptions options;
    uint32_t number;
    std::vector<Codec> codecs;
  } released[] = {
      {{.family = "sgd"}, 0, {}},
      {{.family = "sgd", .momentum = 0.9}, 1, {kSigned}},
      {{.family = "lars", .momentum = 0.9}, 1, {kSigned}},
      {{.family = "adam"}, 2, {kRoot, kRatio}},
      {{.family = "adamw"}, 2, {kRoot, kRatio}},
      {{.family = "lamb"}, 2, {kRoot, kRatio}},
      {{.family = "adamw", .amsgrad = true}, 3, {kRoot, kRatio, kRoot}},
      {{.family = "adagrad"}, 4, {kRoot}},
      {{.family = "rmsprop"}, 4, {kRoot}},
      {{.family = "rmsprop", .momentum = 0.9}, 5, {kRoot, kSigned}},
      {{.family = "rmsprop", .centered = true}, 6, {kRoot, kWideSigned}},
      {{.family = "rmsprop", .momentum = 0.9, .centered = true},
       7,
       {kRoot, kWideSigned, kSigned}},
      {{.family = "lion"}, 8, {kWideSigned}}};
  for (const auto& [options, number, codecs] : released) {
    SCOPED_TRACE(options.family);
    ASSERT_EQ(FindRule(options), RuleKind{number});
    const StateLayout layout = LayoutOf(RuleKind{number});
    EXPECT_EQ(std::vector(layout.codecs, layout.codecs + layout.states),
              codecs);
  }
}

TEST(RuleTableTest, AnUnknownFamilyHasNoRule) {
  EXPECT_EQ(FindRule({.family = "unknown"}), std::nullopt);
}

TEST(RuleTableTest, EveryRatioIsRelativeToARootInStateZero) {
  for (uint32_t number = 0; number < kRuleCount; ++number) {
    const StateLayout layout = LayoutOf(RuleKind{number});
    ASSERT_LE(layout.states, kMaxStates) << number;
    const bool has_ratio =
        std::count(layout.codecs, layout.codecs + layout.states, kRatio) > 0;
    EXPECT_TRUE(!has_ratio || layout.codecs[0] == kRoot) << number;
  }
}

}  // namespace
}  // namespace traind::kernels
