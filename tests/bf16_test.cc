// Whole jobs in bf16, on each kind of bf16 instructions. Those that this
// processor lacks are emulated.

#include <cstdlib>
#include <iostream>

#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr char kVariable[] = "TRAIND_BF16_INSTRUCTIONS";

class Bf16Test : public SystemTest,
                 public testing::WithParamInterface<std::string> {
 protected:
  Bf16Test() { setenv(kVariable, GetParam().c_str(), /*overwrite=*/1); }

  double HeldOutLoss(const std::string& name, const char* when) const {
    return Summary(name)["eval"]["orders"][when];
  }
};

using Bf16ConvergenceTest = Bf16Test;

TEST_P(Bf16ConvergenceTest,
       After200StepsTheHeldOutLossIsWithinOnePercentOfFp32s) {
  const Arguments job = {
      "trainer.train_steps=200",     "resources.ranks=1",
      "data.packing_ratio=1",        "replay=null",
      "trainer.batch_size=2",        "trainer.learning_rate=1e-3",
      "trainer.optimizer.type=adamw"};
  Train("fp32", job);
  const double exact = HeldOutLoss("fp32", "after");
  ASSERT_LT(exact, HeldOutLoss("fp32", "before") / 2);
  for (const std::string precision : {"bf16_mixed", "bf16"}) {
    Train(precision, With(job, {"trainer.precision=" + precision}));
    const double rounded = HeldOutLoss(precision, "after");
    std::cout << precision << ": " << rounded << " against " << exact << "\n";
    EXPECT_NE(rounded, exact);
    EXPECT_NEAR(rounded / exact, 1, 0.01) << precision;
  }
}

// Emulated instructions are slow, so the quick case uses none.
INSTANTIATE_TEST_SUITE_P(
    Instructions, Bf16ConvergenceTest,
    testing::ValuesIn(RunsLongTests() ? Arguments{"none", "avx512_bf16", "amx"}
                                      : Arguments{"none"}),
    [](const auto& test) { return test.param; });

TEST_P(Bf16Test, AResumedJobGivesTheSameBytes) {
  const Arguments job = {"trainer.train_steps=8", "model.dropout=0.1",
                         "trainer.precision=bf16_mixed",
                         "trainer.optimizer.type=paged_adamw_8bit",
                         "checkpoint={every_steps: 3, keep: 9}"};
  Train("unbroken", job);
  Rewind("unbroken", "resumed", 3);
  Train("resumed", job);
  ExpectSameRun("unbroken", "resumed");
}

TEST_P(Bf16Test, ThePlanAndTheStartNameTheKeyWhereBf16IsFaster) {
  const auto tip = HasSubstr("faster with trainer.precision: bf16_mixed");
  const std::string plan = Trainctl({"plan", spec_}).err;
  const std::string start = Train("out", {"trainer.train_steps=1"}).err;
  if (GetParam() == "none") {
    EXPECT_THAT(plan + start, Not(tip));
    return;
  }
  EXPECT_THAT(plan, tip);
  EXPECT_THAT(start, tip);
  EXPECT_THAT(start, HasSubstr(GetParam()));
  EXPECT_THAT(Trainctl({"plan", spec_}, {"trainer.precision=bf16"}).err,
              Not(tip));
}

TEST_P(Bf16Test, FrozenWeightsArePackedOnlyIfThatIsCheapAndMemoryIsAmple) {
  Train("base", {"trainer.train_steps=1"});
  const Arguments job = {"model={from: base, lora: {r: 4}}",
                         "trainer.precision=bf16_mixed", "resources.ranks=1",
                         "trainer.train_steps=10",
                         "trainer.learning_rate=1e-2"};
  const auto plan = [&](const std::string& memory) {
    return Trainctl({"plan", spec_, "-o", "json", "--device-memory", memory},
                    job)
        .json();
  };
  const Json ample = plan("1TiB");
  const Json tight = plan(ample["peak_memory_bytes"].dump());
  EXPECT_EQ(ample["memory_bytes"]["weights"] > tight["memory_bytes"]["weights"],
            GetParam() != "none");
  Train("adapter", job);
  EXPECT_NEAR(HeldOutLoss("adapter", "before"), HeldOutLoss("base", "after"),
              0.02);
  EXPECT_LT(HeldOutLoss("adapter", "after"), HeldOutLoss("adapter", "before"));
}

INSTANTIATE_TEST_SUITE_P(Instructions, Bf16Test,
                         testing::Values("none", "avx512_bf16", "amx"),
                         [](const auto& test) { return test.param; });

using Bf16VariableTest = SystemTest;

TEST_F(Bf16VariableTest, AnUnknownNameIsRefused) {
  setenv(kVariable, "avx512", /*overwrite=*/1);
  for (const Arguments& command :
       {Arguments{"plan", spec_},
        {"run", spec_, "--output-dir", folder() / "a"}}) {
    const CommandResult result = Trainctl(command);
    EXPECT_NE(result.code, 0);
    EXPECT_THAT(result.err, HasSubstr(kVariable));
  }
}

}  // namespace
}  // namespace traind
