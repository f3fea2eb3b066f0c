#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

// The folder `base` has a model that was trained a little, mostly on prose.
class LoraTest : public ServedTest {
 protected:
  LoraTest() {
    Train("base",
          {"trainer.train_steps=30", "trainer.learning_rate=1e-2",
           "replay.fraction=0.9", "resources.ranks=1", "output.dtype=bf16"});
  }

  CommandResult TryTrain(const std::string& name, const Arguments& overrides) {
    return Trainctl({"run", spec_, "--output-dir", folder() / name}, overrides);
  }

  double Loss(const std::string& name, const char* when) const {
    return Summary(name)["eval"]["orders"][when];
  }

  const Arguments lora_ = {
      "model={from: base, lora: {r: 4, dropout: 0.1}}", "trainer.train_steps=6",
      "trainer.learning_rate=1e-2", "data.packing_ratio=3"};
};

TEST_F(LoraTest, OnlyTheAdapterIsTrainedAndWritten) {
  EXPECT_THAT(Train("a", With(lora_, {"trainer.optimizer.type=adamw"})).out,
              HasSubstr("a/adapter"));
  const Json summary = Summary("a");
  // In each of two layers, q and o; k and v; and the MLP's three.
  const int trained = 2 * 4 * (2 * 64 + 2 * 48 + 3 * 160);
  EXPECT_EQ(summary["trainable_parameters"], trained);
  EXPECT_EQ(summary["parameters"],
            Summary("base")["parameters"].get<int>() + trained);
  EXPECT_EQ(summary["optimizer_fp32_state_bytes"], 8 * trained);
  EXPECT_NEAR(Loss("a", "before"), Loss("base", "after"), 0.01);
  EXPECT_LT(Loss("a", "after"), Loss("a", "before") - 0.05);
  EXPECT_FALSE(Exists(folder() / "a/model"));
  const Json config =
      Unwrap(ReadJsonObject(folder() / "a/adapter/adapter_config.json"));
  EXPECT_EQ(config["base_model_name_or_path"],
            (folder() / "base/model").string());
  EXPECT_EQ(config["target_modules"].size(), 7);
}

TEST_F(LoraTest, RanksAndRecomputationChangeNoResult) {
  const Arguments exact = With(lora_, {"trainer.optimizer.type=adamw"});
  Train("one", With(exact, {"resources.ranks=1"}));
  Train("three", With(exact, {"resources.ranks=3", "trainer.recompute=true"}));
  ExpectSameSteps("one", "three");
}

TEST_F(LoraTest, AResumedJobGivesTheSameBytes) {
  for (const char* precision : {"fp32", "bf16_mixed"}) {
    const Arguments job =
        With(lora_, {"checkpoint={every_steps: 2}",
                     absl::StrCat("trainer.precision=", precision)});
    const std::string resumed = absl::StrCat(precision, "-resumed");
    Train(precision, job);
    Rewind(precision, resumed, 2);
    Train(resumed, job);
    ExpectSameRun(precision, resumed);
  }
}

TEST_F(LoraTest, TheRowsOfANewTemplateTrainResumeAndCarryOver) {
  const Arguments job = With(
      lora_, {"model.add_tokens=['<|im_start|>', '<|im_end|>']",
              "data.train.0.template=chatml", "checkpoint={every_steps: 3}",
              "model.lora.merge=true", "output.dtype=fp32"});
  Train("a", job);
  Rewind("a", "resumed", 3);
  Train("resumed", job);
  ExpectSameRun("a", "resumed");
  EXPECT_EQ(
      Unwrap(ReadJsonObject(folder() / "a/model/config.json"))["vocab_size"],
      259);
  for (const std::string start : {"adapter", "model"}) {
    Train(start,
          With(lora_, {"model.from=a/" + start, "trainer.train_steps=1"}));
    EXPECT_NEAR(Loss(start, "before"), Loss("a", "after"), 1e-4);
  }
  EXPECT_THAT(Weights("adapter"), HasSubstr("trainable_tokens_delta"));
}

TEST_F(LoraTest, EveryOptimizerLowersTheLoss) {
  // The paged and 8-bit forms share these rules; a rank of 32 is large enough
  // for 8 bits.
  const std::pair<const char*, double> rates[] = {
      {"sgd", 0.01},       {"adam_8bit", 2e-4},    {"paged_adamw_8bit", 2e-4},
      {"adagrad", 2e-4},   {"rmsprop_8bit", 2e-5}, {"lamb", 2e-4},
      {"lars_8bit", 0.01}, {"paged_lion", 1e-4}};
  for (const auto& [type, rate] : rates) {
    Train(type, With(lora_, {"model.lora.r=32",
                             absl::StrCat("trainer.optimizer.type=", type),
                             absl::StrCat("trainer.learning_rate=", rate)}));
    EXPECT_LT(Loss(type, "after"), Loss(type, "before") - 0.005) << type;
  }
}

TEST_F(LoraTest, AChangedBaseIsRefusedOnResumingUnlessItWasKept) {
  const Arguments job = With(lora_, {"checkpoint={every_steps: 2}"});
  Train("a", job);
  Rewind("a", "b", 2);
  Rewind("a", "kept", 2);
  RemoveAll(OutputFolder(folder() / "b").kept_models());
  std::string weights = Weights("base");
  weights[weights.size() - 2] ^= 1;
  Write("base/model/model.safetensors", weights);
  EXPECT_THAT(TryTrain("b", job).err,
              HasSubstr("under the adapter have changed"));
  Train("kept", job);
  EXPECT_TRUE(Weights("kept") == Weights("a"));
}

TEST_F(LoraTest, LaterJobsGoOnFromTheAdapterOrItsMergedModel) {
  Train("a", lora_);
  const Arguments next = With(lora_, {"model.from=a"});
  Train("same", With(next, {"trainer.keep_optimizer_state=true"}));
  EXPECT_EQ(Loss("same", "before"), Loss("a", "after"));
  Train("full", With(next, {"model.lora=null"}));
  EXPECT_NEAR(Loss("full", "before"), Loss("a", "after"), 1e-4);
  const CommandResult other = TryTrain("other", With(next, {"model.lora.r=8"}));
  EXPECT_EQ(other.code, 2);
  EXPECT_THAT(other.err, HasSubstr("an adapter with {r: 4, alpha: 8"));

  // The merged model can be asked for afterwards.
  const std::string adapter = Weights("a");
  Train("a", With(lora_, {"model.lora.merge=true", "output.dtype=fp32"}));
  EXPECT_TRUE(Weights("a") == adapter);
  Train("merged", With(next, {"model.lora.r=8"}));
  EXPECT_NEAR(Loss("merged", "before"), Loss("a", "after"), 1e-4);
  EXPECT_THAT(
      TryTrain("stale", With(next, {"trainer.keep_optimizer_state=true"})).err,
      HasSubstr("that of its adapter"));

  const auto generate = [&](const Path& model) {
    return Trainctl({"generate", model, "Send 3 red mugs to Oslo.",
                     "--max-tokens", "20", "-o", "json"})
        .json()["ids"];
  };
  const Json merged = generate(folder() / "a");
  EXPECT_EQ(generate(folder() / "a/adapter"), merged);
  EXPECT_EQ(generate(OutputFolder(folder() / "a").ListCheckpoints()[0]),
            merged);
  // An adapter counts beside a config, and beside its model's weights.
  EXPECT_NE(generate(folder() / "base"), merged);
  std::filesystem::copy(folder() / "a/adapter", folder() / "both");
  for (const char* name : {"config.json", "model.safetensors"}) {
    std::filesystem::copy(folder() / "base/model" / name, folder() / "both");
    EXPECT_EQ(generate(folder() / "both"), merged);
  }
}

TEST_F(LoraTest, AdviceAboutAnAdapterCanBeFollowed) {
  Train("a", With(lora_, {"model.lora.target_modules=[layers.1.mlp.up_proj]"}));
  const std::string own =
      "{r: 4, alpha: 8, target_modules: [model.layers.1.mlp.up_proj]}";
  EXPECT_THAT(TryTrain("b", {"model={from: a, lora: {r: 8}}"}).err,
              HasSubstr(own));
  const auto plan = [&](const std::string& memory, const std::string& lora) {
    return Trainctl({"plan", spec_, "-o", "json", "--device-memory", memory},
                    {"model={from: a}", "model.lora=" + lora,
                     "trainer.micro_batch_size=1"})
        .json();
  };
  const std::string tight = plan("1TiB", own)["needed_memory_bytes"].dump();
  EXPECT_THAT(plan(tight, "null")["remedies"].dump(),
              HasSubstr("model.lora=" + own));
}

TEST_F(LoraTest, AnAdapterTravelsAsAModelDoes) {
  const std::string first = Submit(lora_);
  ASSERT_EQ(Call({"wait", first}).code, 0);
  ASSERT_EQ(Call({"download", first, folder() / "copy"}).code, 0);
  EXPECT_TRUE(Exists(folder() / "copy/adapter/adapter_model.safetensors"));
  const std::string second = Submit(With(
      lora_, {"model.from=job:" + first, "replay={from: 'job:" + first + "'}",
              "data.train=[{path: prose.txt}]"}));
  const CommandResult result = Call({"wait", second});
  EXPECT_EQ(result.code, 0) << result.err;
  EXPECT_NEAR(Get(second).summary().eval().at("orders").before(),
              Loss("copy", "after"), 1e-6);
}

TEST_F(LoraTest, AnAdapterCannotNameABaseOutsideTheDataRoots) {
  Train("inside/a", lora_);
  // The job would otherwise read its own copy of the base.
  std::filesystem::remove_all(folder() / "inside/a/kept_inputs");
  flags_ = {"--slots", "2", "--data-root", folder() / "inside"};
  StartCoordinator();
  const CommandResult result =
      Call({"run", spec_}, With(lora_, {"model.from=inside/a"}));
  EXPECT_NE(result.code, 0);
  EXPECT_THAT(result.err, HasSubstr("base/model lies outside"));
}

}  // namespace
}  // namespace traind
