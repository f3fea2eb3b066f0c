#include "worker/model/model_source.h"

#include "common/spec/yaml.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

absl::StatusOr<ModelSource> OpenConfig(const std::string& keys) {
  const v1::JobSpec spec = Unwrap(
      ParseSpec("model: {tokenizer: bytes, config: {" + keys + "}}", "test"));
  return OpenModel(spec.model(), [](const std::string&) {});
}

TEST(ModelSourceTest, AFreshConfigFitsItsTokenizer) {
  const ModelSource model = Unwrap(OpenConfig(
      "model_type: gpt2, hidden_size: 24, n_head: 2, attn_pdrop: 0"));
  EXPECT_EQ(model.architecture.vocab_size, 257);
  EXPECT_EQ(std::get<AttentionSpec>(model.architecture.layers[0].token_mixer)
                .head_dim,
            12);
  EXPECT_THAT(model.export_files.at("config.json"),
              testing::AllOf(testing::HasSubstr(R"("n_embd": 24,)"),
                             testing::HasSubstr(R"("attn_pdrop": 0.0,)"),
                             testing::HasSubstr(R"("eos_token_id": 256,)")));
}

TEST(ModelSourceTest, BothSpellingsOfRotaryOptionsAgree) {
  const auto frequencies = [](const std::string& keys) {
    return Unwrap(OpenConfig("model_type: llama, " + keys))
        .architecture.inv_freq;
  };
  const auto old = frequencies(
      "rope_theta: 5e5, rope_scaling: {rope_type: llama3, factor: 8}");
  EXPECT_EQ(
      old,
      frequencies(
          "rope_parameters: {rope_theta: 5e5, rope_type: llama3, factor: 8}"));
  EXPECT_NE(old, frequencies("rope_theta: 5e5"));
  for (const std::string type : {"llama3", "yarn"}) {
    const std::string scaling = "rope_scaling: {factor: 8, rope_type: " + type +
                                ", original_max_position_embeddings: ";
    EXPECT_EQ(
        frequencies(scaling + "999}, original_max_position_embeddings: 64"),
        frequencies(scaling + "64}"));
  }
}

TEST(ModelSourceTest, TheKeysOfTransformers4AreRead) {
  const auto describe = [](const std::string& keys) {
    return Unwrap(OpenConfig(keys)).architecture;
  };
  const Architecture neox =
      describe("model_type: gpt_neox, rotary_pct: 0.5, rotary_emb_base: 50");
  EXPECT_EQ(neox.inv_freq.size(), 24);
  EXPECT_EQ(neox.inv_freq,
            describe("model_type: gpt_neox, rope_parameters: "
                     "{partial_rotary_factor: 0.5, rope_theta: 50}")
                .inv_freq);
  const std::string qwen =
      "model_type: qwen2, num_hidden_layers: 3, sliding_window: 9, "
      "max_window_layers: 1, use_sliding_window: ";
  const auto windows = [&](const std::string& config) {
    std::vector<int64_t> all;
    for (const LayerSpec& layer : describe(config).layers)
      all.push_back(std::get<AttentionSpec>(layer.token_mixer).sliding_window);
    return all;
  };
  EXPECT_THAT(windows(qwen + "true"), testing::ElementsAre(0, 9, 9));
  EXPECT_THAT(windows(qwen + "false"), testing::Each(0));
  EXPECT_THAT(
      windows(
          "model_type: qwen2, sliding_window: 0, use_sliding_window: false"),
      testing::Each(0));
  EXPECT_THAT(windows("model_type: mistral"), testing::Each(4096));
  EXPECT_THAT(windows("model_type: mistral, sliding_window: null"),
              testing::Each(0));
}

TEST(ModelSourceTest, LoraTargetsAreMatchedByTheirLastParts) {
  const Architecture model =
      Unwrap(OpenConfig("model_type: gpt2, n_layer: 2")).architecture;
  const auto choose = [&](const std::string& target) {
    v1::LoraSpec spec;
    spec.add_target_modules(target);
    return ChooseLora(model, spec);
  };
  EXPECT_EQ(Unwrap(choose("all-linear")).modules.size(), 8);
  EXPECT_EQ(Unwrap(choose("c_proj")).modules.size(), 4);
  EXPECT_THAT(Unwrap(choose("1.mlp.c_proj")).modules,
              testing::ElementsAre("transformer.h.1.mlp.c_proj"));
  for (const char* target : {"proj", "lm_head", "q_proj"})
    EXPECT_THAT(choose(target).status(), FailsWith("no linear layer"));
}

using AdapterTest = FolderTest;

TEST_F(AdapterTest, WhatIsMoreThanPlainLoraIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("use_dora": true)", "use_dora: is not"},
      {R"("rank_pattern": {"q_proj": 4})", "rank_pattern: is not"},
      {R"("modules_to_save": ["lm_head"])", "modules_to_save: is not"},
      {R"("bias": "all")", "bias: only none"},
      {R"("init_lora_weights": "pissa")", "init_lora_weights"},
      {R"("use_dora": false)", "adapter_model.safetensors"}};
  for (const auto& [keys, message] : cases) {
    Write("adapter_config.json",
          absl::StrCat(R"({"peft_type": "LORA", )", keys, "}"));
    EXPECT_THAT(
        ReadAdapter(*Unwrap(ModelFiles::Open(folder(), nullptr))).status(),
        FailsWith(message));
  }
}

TEST(ModelSourceTest, RefusesByNameWhatItCannotRun) {
  const std::pair<const char*, const char*> cases[] = {
      {"model_type: mamba",
       "model.config.model_type: 'mamba' is not supported"},
      {"model_type: llama, hiden_size: 8", "did you mean 'hidden_size'?"},
      {"model_type: llama, hidden_size: big",
       "hidden_size: expected a whole number"},
      {"model_type: llama, num_key_value_heads: 5",
       "num_key_value_heads: must divide"},
      {"model_type: llama, rope_scaling: {type: longrope}",
       "'longrope' is not supported"},
      {"model_type: qwen2, rope_scaling: {type: yarn, factor: 2, mscale: 1}",
       "rope_scaling.mscale: is not supported"},
      {"model_type: llama, rope_scaling: {type: linear}",
       "rope_scaling.factor"},
      {"model_type: llama, partial_rotary_factor: 0.5",
       "partial_rotary_factor"},
      {"model_type: gpt_neox, rotary_pct: 0.001", "rotary_pct"},
      {"model_type: qwen3, num_hidden_layers: 1, layer_types: "
       "[linear_attention]",
       "layer_types: 'linear_attention'"},
      {"model_type: qwen3, layer_types: [full_attention]",
       "layer_types: needs one"},
      {"model_type: mistral, quantization_config: {bits: 4}",
       "quantization_config"},
      {"model_type: llama, hidden_size: 16777216, head_dim: 16777216",
       "too large"},
      {"model_type: llama, hidden_act: mish", "hidden_act: 'mish'"},
      {"model_type: gpt2, add_cross_attention: true",
       "add_cross_attention: only false"},
  };
  for (const auto& [keys, message] : cases) {
    EXPECT_THAT(OpenConfig(keys).status(), FailsWith(message));
  }
}

}  // namespace
}  // namespace traind
