#include "tests/system_test.h"

namespace traind {
namespace {

class ExamplesTest : public SystemTest,
                     public testing::WithParamInterface<std::string> {
 protected:
  void ExpectToLearn(const Arguments& overrides) {
    const CommandResult result =
        Trainctl({"run", example_, "--output-dir", folder() / "out"},
                 With(overrides, {"resources.device=cpu"}));
    ASSERT_EQ(result.code, 0) << result.err;
    const Json summary = Summary("out");
    ASSERT_FALSE(summary["eval"].empty());
    for (const Json& losses : summary["eval"]) {
      if (losses["replayed"] == false) {
        EXPECT_LT(losses["after"], losses["before"]);
      }
    }
  }

  const Path example_ =
      std::filesystem::absolute("examples") / absl::StrCat(GetParam(), ".yaml");
};

TEST_P(ExamplesTest, RunsOnATinyModel) {
  Arguments overrides = {"trainer.epochs=0.3"};
  if (example_.stem() != "from_scratch") {
    Train("base", {"trainer.train_steps=1", "resources.ranks=1"});
    overrides.push_back("model.from=" + (folder() / "base").string());
  }
  ExpectToLearn(overrides);
}

INSTANTIATE_TEST_SUITE_P(Specs, ExamplesTest,
                         testing::Values("chat", "lora", "lora_replay",
                                         "continued_pretraining",
                                         "from_scratch"),
                         [](const auto& test) { return test.param; });

using RealModelTest = ExamplesTest;

TEST_P(RealModelTest, TheExampleRunsOnItsOwnModel) {
  if (HubIsOutOfReach()) GTEST_SKIP() << "the hub is out of reach";
  ExpectToLearn({"trainer.epochs=null", "trainer.train_steps=2",
                 "trainer.batch_size=2", "eval.max_tokens=300"});
}

// The quick case uses distilgpt2, which other tests download as well.
Arguments ExamplesWithRealModels() {
  if (RunsLongTests()) return {"continued_pretraining", "chat", "lora"};
  return {"continued_pretraining"};
}

INSTANTIATE_TEST_SUITE_P(Specs, RealModelTest,
                         testing::ValuesIn(ExamplesWithRealModels()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace traind
