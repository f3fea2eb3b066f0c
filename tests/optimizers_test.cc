#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/str_replace.h"
#include "common/spec/optimizer_spec.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

// Every matrix has 4,096 elements or more.
constexpr char kModel[] =
    "model.config={model_type: llama, hidden_size: 64, intermediate_size: 64, "
    "num_hidden_layers: 1, num_attention_heads: 4}";

class OptimizersTest : public SystemTest {
 protected:
  // Of the last ten steps.
  double FinalLoss(const std::string& name) const {
    const std::vector<Json> steps = Metrics(name);
    double sum = 0;
    for (size_t i = steps.size() - 10; i < steps.size(); ++i) {
      sum += steps[i]["loss"].get<double>();
    }
    return sum / 10;
  }

  std::string Read(const Path& name) const {
    return Unwrap(ReadFile(folder() / name));
  }
};

TEST_F(OptimizersTest, EveryTypeTrainsAndEightBitsEndWhereFp32Does) {
  const std::map<std::string, double> rates = {
      {"sgd", 0.1},      {"adam", 3e-3}, {"adamw", 3e-3}, {"adagrad", 2e-2},
      {"rmsprop", 2e-4}, {"lamb", 3e-2}, {"lars", 5},     {"lion", 2e-3}};
  for (const std::string& name : OptimizerTypes()) {
    SCOPED_TRACE(name);
    const OptimizerType type = OptimizerType::Of(name);
    // The quick case has the four forms of AdamW. LoraTest trains with the
    // other rules, and the unit tests check every rule's numbers.
    if (!RunsLongTests() && type.family != "adamw") continue;
    std::string keys = type.family == "lion" ? ", betas: [0.9, 0.99]" : "";
    if (type.family == "sgd" || type.family == "rmsprop")
      keys = ", momentum: 0.9";
    Train(name, {kModel, "data.packing_ratio=1", "trainer.train_steps=80",
                 absl::StrCat("trainer.learning_rate=", rates.at(type.family)),
                 absl::StrCat("trainer.optimizer={weight_decay: 1e-3, type: ",
                              name, keys, "}")});
    EXPECT_LT(FinalLoss(name), 0.4 * Metrics(name)[0]["loss"].get<double>());
    if (type.paged) {
      EXPECT_TRUE(Weights(name) == Weights(name.substr(6)));
    }
    if (!type.quantized) continue;
    const double exact = FinalLoss(absl::StrReplaceAll(name, {{"_8bit", ""}}));
    std::cout << name << ": " << FinalLoss(name) << " against " << exact
              << "\n";
    EXPECT_NEAR(FinalLoss(name) / exact, 1, 0.02);
    // With 5% of the parameters in fp32 state, this would be over 0.29.
    const Json summary = Summary(name);
    EXPECT_LT(summary["optimizer_state_bytes"].get<double>() /
                  summary["optimizer_fp32_state_bytes"].get<double>(),
              0.29);
  }
}

TEST_F(OptimizersTest, ShardingAndStreamingChangeNoBitInAnyPrecision) {
  for (const std::string precision : {"fp32", "bf16_mixed", "bf16"}) {
    SCOPED_TRACE(precision);
    Arguments overrides = {
        kModel, "data.packing_ratio=1", "trainer.train_steps=20",
        "trainer.precision=" + precision, "trainer.shard_optimizer=false"};
    Train(precision, overrides);
    overrides.back() = "trainer.optimizer.type=paged_adamw_8bit";
    overrides.emplace_back("trainer.paging.resident_limit=64KiB");
    Train(precision + "-sharded", overrides);
    EXPECT_TRUE(Weights(precision) == Weights(precision + "-sharded"));
    for (const char* key : {"optimizer_state_bytes", "master_weight_bytes"}) {
      EXPECT_EQ(Summary(precision)[key],
                2 * Summary(precision + "-sharded")[key].get<int64_t>());
    }
    EXPECT_NEAR(FinalLoss(precision) / FinalLoss("fp32"), 1, 0.02);
    EXPECT_EQ(FinalLoss(precision) == FinalLoss("fp32"), precision == "fp32");

    // Master weights are exported, and they round to the trained values.
    EXPECT_THAT(Weights(precision).substr(0, 200),
                HasSubstr(precision == "bf16" ? "\"BF16\"" : "\"F32\""));
    EXPECT_THAT(Read(precision + "/model/config.json"),
                HasSubstr(precision == "bf16" ? "bfloat16" : "float32"));
    Train(precision + "-next",
          {"model={from: " + precision + "}", "trainer.train_steps=1",
           "trainer.precision=" + precision});
    EXPECT_EQ(Summary(precision + "-next")["eval"]["orders"]["before"],
              Summary(precision)["eval"]["orders"]["after"]);
  }
}

TEST_F(OptimizersTest, ABadGradientOnOneRankSkipsTheStepOnAll) {
  // A model whose embedding of '#' is not a number. Its head is separate.
  Train("base", {"trainer.train_steps=1"});
  std::string weights = Weights("base");
  const size_t data = 8 + *reinterpret_cast<const uint64_t*>(weights.data());
  weights.replace(data + '#' * 32 * sizeof(float), 4, "\xFF\xFF\xFF\x7F");
  Write("base/model/model.safetensors", weights);

  // A step takes two lines, and gives one to each rank.
  const auto train = [&](const std::string& name, std::string_view prompts) {
    std::string lines;
    for (const char prompt : prompts) {
      absl::StrAppend(&lines, R"({"response": "r", "prompt": ")",
                      std::string(1, prompt), "\"}\n");
    }
    Write(name + ".jsonl", lines);
    return Trainctl(
        {"run", spec_, "--output-dir", folder() / name},
        {"model={from: base}", "replay=null", "trainer.batch_size=2",
         "trainer.schedule={type: constant, warmup_fraction: 0}",
         "data={shuffle: false, packing_ratio: 1, train: [{path: " + name +
             ".jsonl}]}"});
  };
  const CommandResult skipping = train("skipping", "ab#xcdx#ef");
  ASSERT_EQ(skipping.code, 0) << skipping.err;
  EXPECT_THAT(skipping.err, HasSubstr("skipped step 2,"));
  EXPECT_THAT(skipping.out, HasSubstr("2 of the steps"));
  EXPECT_EQ(Summary("skipping")["skipped_steps"], 2);
  for (const Json& step : Metrics("skipping")) {
    EXPECT_EQ(step["skipped"], step["step"].get<int>() % 2 == 0);
  }
  // The state and its step count were left alone too.
  ASSERT_EQ(train("clean", "abcdef").code, 0);
  EXPECT_TRUE(Weights("skipping") == Weights("clean"));

  const CommandResult failing = train("failing", "ab" + std::string(30, '#'));
  EXPECT_EQ(failing.code, 1);
  EXPECT_THAT(failing.err, HasSubstr("has not been finite since step 2"));
}

TEST_F(OptimizersTest, BlockWiseFalseGivesANotice) {
  const Arguments overrides = {"trainer.optimizer.block_wise=false",
                               "trainer.train_steps=1"};
  const auto notice = HasSubstr("block_wise has no effect");
  EXPECT_THAT(Trainctl({"validate", spec_}, overrides).err, notice);
  EXPECT_THAT(Train("out", overrides).err, notice);
}

}  // namespace
}  // namespace traind
