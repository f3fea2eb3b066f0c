// Jobs whose specs name only a model and a file.

#include "absl/strings/str_format.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class DefaultsTest : public SystemTest {
 protected:
  DefaultsTest() {
    std::string crates;
    for (int i = 0; i < 90; ++i) {
      absl::StrAppendFormat(&crates,
                            R"({"prompt": "Where is crate %d?", )"
                            R"("response": "Crate %d is in bay %d."})"
                            "\n",
                            i, i, i % 7);
    }
    Write("crates.jsonl", crates);
    Write("job.yaml", R"(
model:
  config: {model_type: llama, hidden_size: 32, intermediate_size: 64,
           num_hidden_layers: 1, num_attention_heads: 2}
data: {train: [{path: crates.jsonl, eval_fraction: 0.1}]}
resources: {device: cpu}
)");
  }

  void ExpectLossToFallByAThird(const std::string& name) const {
    const Json losses = Summary(name)["eval"]["crates"];
    EXPECT_LT(losses["after"], losses["before"].get<double>() * 2 / 3) << name;
  }
};

TEST_F(DefaultsTest, ASmallFileIsLearnedAndResumesOnMoreRanksThanRows) {
  const std::string log = Train("base").err;
  EXPECT_THAT(log, HasSubstr("Chose trainer.batch_size: 4 ("));
  EXPECT_THAT(log, Not(HasSubstr("learn little")));
  ExpectLossToFallByAThird("base");

  // Two rows a step, so that three ranks are too many.
  const Arguments lora = {"model={from: base, lora: {}}", "trainer.epochs=1",
                          "checkpoint={every_steps: 30}"};
  const Json plan = Trainctl({"plan", spec_, "-o", "json"}, lora).json();
  const Json job =
      Trainctl({"run", spec_, "--output-dir", folder() / "lora", "-o", "json"},
               lora)
          .json();
  EXPECT_GE(plan["steps"], 15);
  EXPECT_EQ(job["summary"]["steps"], plan["steps"]);
  EXPECT_EQ(job["spec"]["trainer"]["learning_rate"],
            plan["chosen"]["trainer.learning_rate"]["value"]);
  Rewind("lora", "wider", 30);
  EXPECT_THAT(Train("wider", With(lora, {"resources.ranks=3"})).err,
              HasSubstr("only 2 of its 3 ranks"));
  ExpectSameSteps("lora", "wider", 1e-2);
}

class RealDefaultsTest : public DefaultsTest,
                         public testing::WithParamInterface<std::string> {};

TEST_P(RealDefaultsTest, NinetyExamplesTakeAThirdOffTheLoss) {
  if (HubIsOutOfReach()) GTEST_SKIP() << "the hub is out of reach";
  Train("out", {"model={from: distilbert/distilgpt2}",
                GetParam() == "lora" ? "model.lora={}" : "model.lora=null"});
  ExpectLossToFallByAThird("out");
}

INSTANTIATE_TEST_SUITE_P(Distilgpt2, RealDefaultsTest,
                         testing::ValuesIn(RunsLongTests()
                                               ? Arguments{"full", "lora"}
                                               : Arguments{}),
                         [](const auto& test) { return test.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RealDefaultsTest);

}  // namespace
}  // namespace traind
