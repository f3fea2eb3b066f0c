
#include "common/fs/folders.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

class ModelsTest : public SystemTest {
 protected:
  Json Config(const std::string& name) const {
    return Unwrap(ReadJsonObject(folder() / name / "model/config.json"));
  }

  CommandResult Generate(
      const Arguments& flags,
      const std::string& prompt = "Send 3 red mugs to Oslo.") {
    return Trainctl(With({"generate", folder() / "base", prompt, "--max-tokens",
                          "12", "-o", "json"},
                         flags));
  }

  const Arguments brief_ = {"trainer.train_steps=2", "resources.ranks=1"};
};

TEST_F(ModelsTest, EveryFamilyTrainsAndGoesOnFromItsExport) {
  for (const std::string family :
       {"gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"}) {
    const std::string sizes =
        family == "gpt2" ? ""
        : family == "gpt_neox"
            ? ", intermediate_size: 64"
            : ", intermediate_size: 64, num_key_value_heads: 2";
    Train(
        family,
        {"trainer.train_steps=3",
         absl::StrCat(
             "model.config={model_type: ", family,
             ", hidden_size: 32, num_hidden_layers: 2, num_attention_heads: 4",
             sizes, "}")});
    const Json losses = Summary(family)["eval"]["orders"];
    EXPECT_LT(losses["after"], losses["before"]) << family;
    Train("next-" + family,
          With(brief_, {"model={from: " + family + ", lora: {}}"}));
    EXPECT_NEAR(Summary("next-" + family)["eval"]["orders"]["before"],
                losses["after"], 1e-5)
        << family;
  }
}

TEST_F(ModelsTest, AnExportKeepsTheSourcesTypeAndIsSharded) {
  Train("half", With(brief_, {"output={dtype: fp16, max_shard_size: 20kB}"}));
  EXPECT_EQ(Config("half")["dtype"], "float16");
  const Json index = Unwrap(
      ReadJsonObject(folder() / "half/model/model.safetensors.index.json"));
  EXPECT_EQ(index["metadata"]["total_size"],
            2 * Summary("half")["parameters"].get<int>());
  EXPECT_EQ(index["weight_map"]["model.embed_tokens.weight"]
                .get<std::string>()
                .substr(0, 15),
            "model-00001-of-");

  // The tensors count, and not what the config says of them.
  Json config = Config("half");
  config["dtype"] = config["torch_dtype"] = "float32";
  Write("half/model/config.json", config.dump());
  Write("half/model/generation_config.json", R"({"top_k": 7})");
  const Arguments next =
      With(brief_, {"model={from: half}", "checkpoint={every_steps: 1}"});
  Train("kept", next);
  EXPECT_EQ(Config("kept")["dtype"], "float16");
  EXPECT_THAT(Weights("kept"), HasSubstr(R"("dtype":"F16")"));
  EXPECT_EQ(Unwrap(ReadJsonObject(
                folder() / "kept/model/generation_config.json"))["top_k"],
            7);
  Rewind("kept", "resumed", 1);
  Train("resumed", next);
  ExpectSameRun("kept", "resumed");
}

TEST_F(ModelsTest, AJobResumesOnTheCommitThatItBeganWith) {
  Train("base", brief_);
  const Path repository = "hf/models--org--model";
  for (const Path& file : ListFolder(folder() / "base/model")) {
    Write((repository / "snapshots/aaaa" / file.filename()).string(),
          Unwrap(ReadFile(file)));
  }
  Write((repository / "refs/main").string(), "aaaa");
  setenv("HF_HUB_CACHE", (folder() / "hf").c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);
  const Arguments job = With(brief_, {"model={from: org/model, lora: {}}",
                                      "checkpoint={every_steps: 1}"});
  Train("whole", job);
  EXPECT_THAT(Unwrap(ReadFile(folder() / "whole/spec.yaml")),
              HasSubstr("aaaa"));
  EXPECT_EQ(Unwrap(ReadJsonObject(
                folder() / "whole/adapter/adapter_config.json"))["revision"],
            "aaaa");

  Write((repository / "refs/main").string(), "bbbb");
  Write((repository / "snapshots/bbbb/config.json").string(), "{}");
  Rewind("whole", "resumed", 1);
  Train("resumed", job);
  ExpectSameRun("whole", "resumed");
  EXPECT_NE(Trainctl({"validate", spec_}, job).code, 0);
  EXPECT_EQ(
      Trainctl({"validate", spec_}, With(job, {"model.revision=aaaa"})).code,
      0);

  // PEFT names no commit for the model under an adapter.
  Json config =
      Unwrap(ReadJsonObject(folder() / "whole/adapter/adapter_config.json"));
  config["revision"] = nullptr;
  Write("whole/adapter/adapter_config.json", config.dump());
  const Arguments next = With(job, {"model.from=whole/adapter"});
  Write((repository / "refs/main").string(), "aaaa");
  Train("next", next);
  Write((repository / "refs/main").string(), "bbbb");
  Rewind("next", "next-resumed", 1);
  Train("next-resumed", next);
  ExpectSameRun("next", "next-resumed");
}

TEST_F(ModelsTest, APickleIsRefusedBeforeTheDataIsRead) {
  Write("old/config.json", R"({"model_type": "llama"})");
  Write("old/pytorch_model.bin", "");
  Write("orders.jsonl", "not JSON");
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"model={from: old, tokenizer: bytes}"})
          .err,
      HasSubstr("pickled weights"));
}

TEST_F(ModelsTest, APromptIsWhatPrecededAnAnswerInTraining) {
  Write(
      "one.jsonl",
      R"({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "Yes, ½."}]})");
  const Arguments job = {
      "replay=null", "data.train=[{path: one.jsonl, template: alpaca}]",
      "data.packing_ratio=1", "resources.ranks=1",
      "trainer={batch_size: 1, train_steps: 100, learning_rate: 1e-2}"};
  Train("base", job);
  const Json example =
      Trainctl({"data", "show", spec_, "-o", "json"}, job).json();
  const Json answer = Generate({"--system", "Be brief."}, "Tea?").json();
  Json all = answer["prompt_ids"];
  all.insert(all.end(), answer["ids"].begin(), answer["ids"].end());
  EXPECT_EQ(all, example["input_ids"]);
  EXPECT_EQ(answer["finish_reason"], "stop");
  EXPECT_EQ(
      Trainctl({"generate", folder() / "base", "Tea?", "--system", "Be brief."})
          .out,
      "Yes, ½.\n");
  EXPECT_EQ(Generate({"--raw"}, "Tea?").json()["prompt_ids"].size(), 4);
}

TEST_F(ModelsTest, SamplesFollowTheSeedAndStayText) {
  Train("base", brief_);
  const auto sample = [&](const char* seed) {
    return Generate({"--temperature", "1", "--seed", seed}).out;
  };
  EXPECT_EQ(sample("1"), sample("1"));
  EXPECT_NE(sample("1"), sample("2"));
  EXPECT_EQ(Generate({"--top-k", "1"}).out, Generate({}).out);
  const std::string noise = Trainctl({"generate", folder() / "base", "a",
                                      "--temperature", "9", "--seed", "1"})
                                .out;
  EXPECT_THAT(noise, HasSubstr("\\x"));
  EXPECT_EQ(noise.find_first_of("\a\b\r\x1b"), std::string::npos);

  for (const Arguments& flags :
       std::vector<Arguments>{{"--seed", "1"},
                              {"--top-p", "2"},
                              {"--template", "none"},
                              {"--revision", "a"},
                              {"--base", folder() / "base"}}) {
    const CommandResult result = Generate(flags);
    EXPECT_EQ(result.code, 2);
    EXPECT_THAT(result.err, HasSubstr(flags[0]));
  }
  EXPECT_THAT(Generate({}, std::string(2048, 'a')).err,
              HasSubstr("takes at most 2048"));
  EXPECT_EQ(Generate({"--raw"}, std::string(2047, 'a')).json()["ids"].size(),
            1);
}

}  // namespace
}  // namespace traind
