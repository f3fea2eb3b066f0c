#include "common/job/output_folder.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// The folder `base` has a model in fp32 that was trained a little.
class QloraTest : public SystemTest {
 protected:
  QloraTest() {
    Train("base", {"trainer.train_steps=30", "trainer.learning_rate=1e-2",
                   "replay.fraction=0.9", "resources.ranks=1"});
  }

  double Loss(const std::string& name, const char* when) const {
    return Summary(name)["eval"]["orders"][when];
  }

  Json Generate(const Path& model) {
    const CommandResult result =
        Trainctl({"generate", model, "Send 3 red mugs.", "--max-tokens", "24",
                  "-o", "json"});
    EXPECT_EQ(result.code, 0) << result.err;
    return result.json()["ids"];
  }

  void ExpectRefusal(const Arguments& overrides, int code,
                     const testing::Matcher<std::string>& message) {
    const CommandResult result = Trainctl({"validate", spec_}, overrides);
    EXPECT_EQ(result.code, code);
    EXPECT_THAT(result.err, message);
  }

  const Arguments qlora_ = {
      "model={from: base, quantize: nf4, lora: {r: 4, merge: true}}",
      "trainer.train_steps=6", "trainer.learning_rate=1e-2",
      "data.packing_ratio=3"};
};

TEST_F(QloraTest, TheMergedModelIsTheOneThatWasTrainedAndNamesItsBase) {
  EXPECT_THAT(
      Train("a", qlora_).err,
      HasSubstr("merged, in bf16, into the dequantised 4-bit weights of"));
  EXPECT_NE(Loss("a", "before"), Loss("base", "after"));
  EXPECT_NEAR(Loss("a", "before"), Loss("base", "after"), 0.1);
  EXPECT_LT(Loss("a", "after"), Loss("a", "before") - 0.05);
  const Json config = Unwrap(ReadJsonObject(folder() / "a/model/config.json"));
  EXPECT_EQ(config["dtype"], "bfloat16");
  const Json base =
      Unwrap(ReadJsonObject(folder() / "a/model/merged_base.json"));
  EXPECT_EQ(base["base_model_name_or_path"],
            (folder() / "base/model").string());
  EXPECT_EQ(base["quantize"], "nf4");

  Train("b", With(qlora_, {"output.dtype=fp32"}));
  Train("merged", {"model={from: b/model}", "trainer.train_steps=1"});
  EXPECT_NEAR(Loss("merged", "before"), Loss("b", "after"), 1e-5);
  EXPECT_FALSE(Exists(folder() / "merged/model/merged_base.json"));
  EXPECT_EQ(Generate(folder() / "b/adapter"), Generate(folder() / "b/model"));
}

TEST_F(QloraTest, ItResumesToTheSameBytesAndGoesOnFromItsAdapter) {
  const Arguments job = With(
      qlora_, {"checkpoint={every_steps: 2}", "trainer.precision=bf16_mixed"});
  Train("a", job);
  Rewind("a", "b", 2);
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "b"},
                       With(job, {"model.quantize=null"}))
                  .err,
              HasSubstr("differs in model.quantize"));
  Train("b", job);
  ExpectSameRun("a", "b");

  const Arguments next =
      With(job, {"model.from=a/adapter", "trainer.train_steps=1"});
  Train("next", next);
  EXPECT_NEAR(Loss("next", "before"), Loss("a", "after"), 1e-6);
  EXPECT_THAT(
      Trainctl({"validate", spec_}, With(next, {"model.quantize=null"})).err,
      HasSubstr("was trained on a base in nf4"));
}

TEST_F(QloraTest, APublishedCheckpointTrainsAndMerges) {
  std::filesystem::copy("worker/model/testdata/llama_tied/four_bit",
                        folder() / "published");
  // The model has only 41 tokens, so the job takes their ids.
  std::string lines;
  for (int i = 0; i < 16; ++i)
    absl::StrAppend(&lines, R"({"input_ids": [3, 4, 5, 6, 7, )", 8 + i, "]}\n");
  Write("ids.jsonl", lines);
  const Arguments job = {"model={from: published, tokenizer: bytes}",
                         "replay=null",
                         "data={max_seq_len: 32, train: [{path: ids.jsonl}]}",
                         "trainer.train_steps=8", "trainer.learning_rate=1e-2"};
  ExpectRefusal(job, 2,
                AllOf(HasSubstr("is in 4 bits"), HasSubstr("lora: {}")));
  Train("a", With(job, {"model.lora.merge=true"}));
  EXPECT_LT(Metrics("a").back()["loss"], Metrics("a").front()["loss"]);
  EXPECT_FALSE(Unwrap(ReadJsonObject(folder() / "a/model/config.json"))
                   .contains("quantization_config"));
  EXPECT_TRUE(Exists(folder() / "a/model/merged_base.json"));
}

TEST_F(QloraTest, WhatCannotWorkIsRefusedWithWhatWould) {
  ExpectRefusal({"model={from: base, quantize: nf4}"}, 2,
                AllOf(HasSubstr("model.quantize: needs model.lora"),
                      HasSubstr("trainer.shard_weights")));
  ExpectRefusal(With(qlora_, {"model.quantize=int4"}), 2,
                AllOf(HasSubstr("model.quantize"), HasSubstr("nf4")));
  Json config = Unwrap(ReadJsonObject(folder() / "base/model/config.json"));
  for (const auto& [section, cause] :
       {std::pair(R"({"quant_method": "gptq", "bits": 4})", "'gptq'"),
        {R"({"quant_method": "awq"})", "'awq'"},
        {R"({"quant_method": "bitsandbytes", "load_in_8bit": true})",
         "8-bit"}}) {
    config["quantization_config"] = Json::parse(section);
    Write("other/config.json", config.dump());
    ExpectRefusal(With(qlora_, {"model.from=other"}), 2,
                  AllOf(HasSubstr(cause), HasSubstr("16-bit checkpoint")));
  }
}

}  // namespace
}  // namespace traind
