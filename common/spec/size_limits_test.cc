#include "common/spec/size_limits.h"

#include "absl/strings/strip.h"
#include "common/spec/checker.h"
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

v1::JobSpec SpecOf(const std::string& yaml) {
  return Unwrap(ParseSpec(yaml, "spec"));
}

TEST(SizeLimitsTest, ANewJobIsRefusedAndOneThatRanResumes) {
  for (const auto& [yaml, error] : std::map<std::string, std::string>{
           {"{trainer: {batch_size: 1048576}, data: {packing_ratio: 100000}}",
            "must be at most 1048576, not 1048576 x 100000"},
           {"trainer: {train_steps: 1000000000000000}",
            "trainer.train_steps: must be from 1 to 1000000000, not "
            "1000000000000000"},
           {"trainer: {train_tokens: 9223372036854775807}",
            "trainer.train_tokens: must be from 1 to 100000000000000, not "
            "9223372036854775807"}}) {
    const v1::JobSpec spec = SpecOf(yaml);
    EXPECT_THAT(CheckSizeLimits(spec, {}), FailsWith(error));
    EXPECT_EQ(CheckSizeLimits(spec, spec), absl::OkStatus());
  }
  EXPECT_THAT(CheckSizeLimits(SpecOf("trainer: {train_steps: 1000000001}"),
                              SpecOf("trainer: {train_steps: 10}")),
              FailsWith("trainer.train_steps"));
}

TEST(SizeLimitsTest, TheDataDecidesTheSizeOfAStep) {
  const auto check = [](const std::string& batch, const std::string& ratio) {
    return CheckStepSize(SpecOf("{trainer: {batch_size: " + batch +
                                "}, data: {packing_ratio: " + ratio + "}}"),
                         4);
  };
  for (const char* ratio : {"auto", "dense", "4"}) {
    EXPECT_EQ(check("262144", ratio), absl::OkStatus());
    EXPECT_THAT(check("262145", ratio), FailsWith("not 262145 x 4"));
  }
  EXPECT_EQ(check("262145", "auto, max_packing_ratio: 2"), absl::OkStatus());
  EXPECT_EQ(check("8", "400"), absl::OkStatus());
  EXPECT_THAT(
      check("8", "100000"),
      FailsWith("data.packing_ratio: must be from 1 to 400, not 100000"));
}

TEST(CheckerTest, PrintsLimitsAndValuesExactly) {
  const auto between = [](double value, double low, double high) {
    Checker check;
    check.Between("key", value, low, high);
    return std::string(
        absl::StripPrefix(check.status().message(), "key: must be from "));
  };
  EXPECT_EQ(between(1048577, 1, 1 << 20), "1 to 1048576, not 1048577");
  EXPECT_EQ(between(1.0000001, 0, 1), "0 to 1, not 1.0000001");
  EXPECT_EQ(between(-1e15, 1e-6, 1e30),
            "1e-06 to 1e+30, not -1000000000000000");
  EXPECT_EQ(between(NAN, 0, 0.1), "0 to 0.1, not nan");
}

}  // namespace
}  // namespace traind
