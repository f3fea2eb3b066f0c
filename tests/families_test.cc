// Runs whole jobs on the small recorded model of each newer family.

#include <cmath>
#include <random>

#include "common/job/output_folder.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

class FamiliesTest : public SystemTest {
 protected:
  FamiliesTest() {
    // The models have only 41 tokens, so the jobs take ids.
    std::mt19937 random;
    std::string lines;
    for (int i = 0; i < 60; ++i) {
      std::vector<int> ids(3 + random() % 14);
      for (int& id : ids) id = 3 + random() % 9;
      lines += Json{{"input_ids", ids}}.dump() + "\n";
    }
    Write("ids.jsonl", lines);
    Write("job.yaml", R"(
model: {from: base, tokenizer: bytes}
data:
  max_seq_len: 32
  packing_ratio: 2
  train: [{path: ids.jsonl, eval_fraction: 0.1}]
trainer: {learning_rate: 3e-3, batch_size: 3, train_steps: 4,
          optimizer: {type: adamw}}
checkpoint: {every_steps: 2}
resources: {device: cpu}
max_restarts: 0
)");
  }

  void UseModel(const std::string& name) const {
    std::filesystem::copy("worker/model/testdata/" + name, folder() / "base");
  }

  double Loss(const std::string& name, const char* when) const {
    return Summary(name)["eval"]["ids"][when];
  }

  const Arguments sharded_ = {"resources.ranks=2", "trainer.shard_weights=true",
                              "trainer.micro_batch_size=1",
                              "trainer.recompute=true"};
};

class EachFamilyTest : public FamiliesTest,
                       public testing::WithParamInterface<std::string> {
 protected:
  EachFamilyTest() { UseModel(GetParam()); }
};

TEST_P(EachFamilyTest, ItTrainsShardedResumesAndExports) {
  Train("one");
  Train("two", sharded_);
  ExpectSameSteps("one", "two");
  EXPECT_LT(Loss("two", "after"), Loss("two", "before"));
  const Path checkpoint = Rewind("two", "resumed", 2);
  Train("resumed", sharded_);
  ExpectSameRun("two", "resumed");

  // An export and a checkpoint each hold all that the model had.
  Train("next", {"model.from=two/model", "trainer.train_steps=1"});
  EXPECT_NEAR(Loss("next", "before"), Loss("one", "after"), 1e-4);
  Train("other",
        {"model.from=" + checkpoint.string(), "trainer.train_steps=1"});
  EXPECT_EQ(Weights("other").size(), Weights("one").size());
  const int64_t before =
      std::filesystem::file_size(folder() / "base/model.safetensors");
  // Only the header differs, if the experts' layout does.
  EXPECT_NEAR(Weights("one").size(), before, 3000);
}

TEST_P(EachFamilyTest, ItTrainsOnAFourBitBaseAndMerges) {
  const Arguments job = {"model.quantize=nf4", "model.lora={r: 2, merge: true}",
                         "output.dtype=fp32"};
  Train("one", job);
  Train("two", With(job, sharded_));
  ExpectSameSteps("one", "two");
  EXPECT_GT(std::abs(Loss("two", "after") - Loss("two", "before")), 1e-3);
  // With a rate of 0, the merged model is the dequantised base.
  Train("rounded",
        With(job, {"trainer.learning_rate=0", "trainer.train_steps=1"}));
  Train("plain",
        With(job, {"model.from=rounded/model", "model.quantize=null"}));
  ExpectSameSteps("one", "plain");
  Train("merged", {"model.from=two/model", "trainer.train_steps=1"});
  EXPECT_NEAR(Loss("merged", "before"), Loss("one", "after"), 1e-4);
  Train("adapter",
        With(job, {"model.from=two/adapter", "trainer.train_steps=1"}));
  EXPECT_NEAR(Loss("adapter", "before"), Loss("one", "after"), 1e-4);
}

std::vector<std::string> Families() {
  if (!RunsLongTests()) return {"gemma3", "mixtral", "qwen3_5_moe_fused"};
  return {"gemma2",
          "gemma3_text",
          "gemma3",
          "granite",
          "ministral",
          "ministral3",
          "mistral3",
          "olmo2",
          "olmo3",
          "phi3",
          "smollm3",
          "mixtral",
          "qwen3_moe",
          "qwen3_5_text",
          "qwen3_5_moe_text",
          "qwen3_5",
          "qwen3_5_moe_fused"};
}

INSTANTIATE_TEST_SUITE_P(All, EachFamilyTest, testing::ValuesIn(Families()),
                         [](const auto& test) { return test.param; });

TEST_F(FamiliesTest, TheBalancingLossIsAMetricOfItsOwnAndEvensTheLoad) {
  UseModel("qwen3_moe");
  const Arguments job = {"trainer.train_steps=12", "trainer.learning_rate=2e-2",
                         "checkpoint=null"};
  Train("off", With(job, {"model.router_aux_loss_coef=0"}));
  const Arguments strong = With(job, {"model.router_aux_loss_coef=20"});
  Train("on", strong);
  Train("split", With(strong, sharded_));
  const std::vector<Json> off = Metrics("off"), on = Metrics("on"),
                          split = Metrics("split");
  EXPECT_EQ(on[0]["loss"], off[0]["loss"]);
  EXPECT_LT(on.back()["aux_loss"], off.back()["aux_loss"]);
  for (size_t i = 0; i < on.size(); ++i) {
    for (const char* key :
         {"loss", "aux_loss", "max_expert_load", "min_expert_load"})
      EXPECT_NEAR(split[i][key], on[i][key], 1e-4) << key;
    // A token chooses two of the four experts.
    EXPECT_THAT(on[i]["max_expert_load"].get<double>(),
                testing::AllOf(testing::Ge(1), testing::Le(2)));
    EXPECT_LE(on[i]["min_expert_load"], 1);
  }
}

TEST_F(FamiliesTest, AMultimodalQwensAdapterHasTheNamesOfBothClasses) {
  UseModel("qwen3_5");
  Train("a", {"model.lora={}", "trainer.train_steps=1"});
  for (const std::string body : {"model.", "model.language_model."})
    EXPECT_THAT(Weights("a"), HasSubstr("base_model.model." + body +
                                        "layers.0.mlp.up_proj.lora_A"));
}

TEST_F(FamiliesTest, AHeadThatOnlyTheIndexRevealsIsPlanned) {
  UseModel("mistral3");
  const auto parameters = [&] {
    return Trainctl({"plan", spec_, "-o", "json"}).json()["parameters"];
  };
  const Json whole = parameters();
  Json config = Unwrap(ReadJsonObject(folder() / "base/config.json"));
  config.erase("tie_word_embeddings");
  Write("base/config.json", config.dump());
  EXPECT_EQ(parameters(), whole);
  std::filesystem::remove(folder() / "base/model.safetensors");
  EXPECT_LT(parameters(), whole);
  Write(
      "base/model.safetensors.index.json",
      R"({"weight_map": {"language_model.lm_head.weight": "absent.safetensors"}})");
  EXPECT_EQ(parameters(), whole);
}

TEST_F(FamiliesTest, ADenseModelHasNoBalancingLoss) {
  UseModel("granite");
  Train("dense", {"trainer.train_steps=1"});
  EXPECT_FALSE(Metrics("dense")[0].contains("aux_loss"));
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"model.router_aux_loss_coef=0.1"}).err,
      HasSubstr("model.router_aux_loss_coef: the model has no experts"));
}

TEST_F(FamiliesTest, AMultimodalExportKeepsItsProcessorAndGrowsItsTextModel) {
  UseModel("gemma3");
  Write("base/preprocessor_config.json", R"({"do_resize": true})");
  Train("a", {"model.add_tokens=[<call>]", "trainer.train_steps=1",
              "output.dtype=bf16"});
  EXPECT_TRUE(Exists(folder() / "a/model/preprocessor_config.json"));
  const Json config = Unwrap(ReadJsonObject(folder() / "a/model/config.json"));
  EXPECT_EQ(config["architectures"][0], "Gemma3ForConditionalGeneration");
  EXPECT_EQ(config["text_config"]["vocab_size"], 258);
  EXPECT_EQ(config["text_config"]["dtype"], "bfloat16");
}

}  // namespace
}  // namespace traind
