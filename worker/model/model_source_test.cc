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

TEST(ModelSourceTest, AFreshConfigGetsWhatTransformersCannotDoWithout) {
  const auto exported = [](const std::string& keys) {
    return Unwrap(OpenConfig(keys)).export_files.at("config.json");
  };
  EXPECT_THAT(exported("model_type: ministral"),
              testing::HasSubstr(R"("head_dim": 128,)"));
  EXPECT_THAT(exported("model_type: phi3"),
              testing::HasSubstr(R"("pad_token_id": null,)"));
}

TEST(ModelSourceTest, BothSpellingsOfRotaryOptionsAgree) {
  const auto frequencies = [](const std::string& keys) {
    return Unwrap(OpenConfig("model_type: llama, " + keys))
        .architecture.ropes[0]
        .inv_freq;
  };
  const auto old = frequencies(
      "rope_theta: 5e5, rope_scaling: {rope_type: llama3, factor: 8}");
  EXPECT_EQ(
      old,
      frequencies(
          "rope_parameters: {rope_theta: 5e5, rope_type: llama3, factor: 8}"));
  EXPECT_NE(old, frequencies("rope_theta: 5e5"));
  EXPECT_EQ(
      frequencies("rope_theta: 5e5"),
      frequencies("rope_scaling: {}, rope_parameters: {rope_theta: 5e5}"));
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
  EXPECT_EQ(neox.ropes[0].inv_freq.size(), 24);
  EXPECT_EQ(neox.ropes[0].inv_freq,
            describe("model_type: gpt_neox, rope_parameters: "
                     "{partial_rotary_factor: 0.5, rope_theta: 50}")
                .ropes[0]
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
  EXPECT_THAT(windows("model_type: mistral, num_hidden_layers: 2, layer_types: "
                      "[full_attention, sliding_attention]"),
              testing::ElementsAre(0, 4096));
  EXPECT_THAT(windows("model_type: gemma2, num_hidden_layers: 3"),
              testing::ElementsAre(4096, 0, 4096));
  EXPECT_THAT(windows("model_type: olmo3, num_hidden_layers: 4"),
              testing::ElementsAre(4096, 4096, 4096, 0));

  const std::string gemma =
      "model_type: gemma3_text, num_hidden_layers: 3, sliding_window_pattern: "
      "3, ";
  EXPECT_THAT(windows(gemma + "sliding_window: 9"),
              testing::ElementsAre(9, 9, 0));
  const Architecture old =
      describe(gemma +
               "rope_theta: 300, rope_local_base_freq: 20, rope_scaling: "
               "{rope_type: linear, factor: 8}");
  const Architecture nested = describe(
      gemma +
      "rope_parameters: {sliding_attention: {rope_theta: 20}, full_attention: "
      "{rope_theta: 300, rope_type: linear, factor: 8}}");
  for (const int i : {0, 1})
    EXPECT_EQ(old.ropes[i].inv_freq, nested.ropes[i].inv_freq);
  for (const std::string type : {"su", "yarn", "longrope"}) {
    const Rope rope =
        describe(
            "model_type: phi3, head_dim: 2, max_position_embeddings: 131072, "
            "rope_scaling: {short_factor: [2], long_factor: [4], type: " +
            type + "}")
            .ropes[0];
    EXPECT_THAT(rope.long_inv_freq, testing::ElementsAre(0.25));
    EXPECT_EQ(rope.short_context, 4096);
    EXPECT_NEAR(rope.scale, 1.19024, 1e-5);
  }
}

TEST(ModelSourceTest, AKeyThatTransformersPassesOverGetsANotice) {
  const std::string yarn =
      "model_type: qwen3, rope_scaling: {rope_type: yarn, factor: 4";
  EXPECT_THAT(Unwrap(OpenConfig(yarn + "}")).notices, testing::IsEmpty());
  for (const auto& [keys, name] :
       {std::pair(yarn + ", attn_factor: 0.88}", "rope_scaling.attn_factor"),
        {yarn + ", mscale: 2}", "rope_scaling.mscale"},
        {"model_type: gemma3_text, attn_logit_softcapping: 50",
         "attn_logit_softcapping"},
        {"model_type: phi3, embd_pdrop: 0.1", "embd_pdrop"}}) {
    EXPECT_THAT(Unwrap(OpenConfig(keys)).notices,
                testing::ElementsAre(testing::HasSubstr(name)));
  }
}

TEST(ModelSourceTest, LoraTargetsAmongExpertsAreThoseOfPeft) {
  const auto choose = [](const std::string& type,
                         const std::vector<std::string>& targets,
                         double dropout = 0) -> absl::StatusOr<std::string> {
    const Architecture model =
        Unwrap(OpenConfig("num_hidden_layers: 1, model_type: " + type))
            .architecture;
    v1::LoraSpec spec;
    spec.mutable_target_modules()->Add(targets.begin(), targets.end());
    spec.set_dropout(dropout);
    ASSIGN_OR_RETURN(const Lora lora, ChooseLora(model, spec));
    const std::string text = FormatLora(model, lora);
    return text.substr(text.find('['));
  };
  EXPECT_EQ(Unwrap(choose("mixtral", {"all-linear"})),
            "[k_proj, mlp.experts.down_proj, mlp.experts.gate_up_proj, "
            "mlp.gate, o_proj, q_proj, v_proj, w1, w3]}");
  EXPECT_EQ(Unwrap(choose("mixtral", {"w2", "gate_up_proj"})),
            "[mlp.experts.down_proj, mlp.experts.gate_up_proj]}");
  EXPECT_EQ(Unwrap(choose("qwen3_5_moe_text", {"down_proj"})), "[down_proj]}");
  EXPECT_THAT(Unwrap(choose("qwen3_5_moe_text", {"all-linear"})),
              testing::Not(testing::HasSubstr("mlp.")));
  EXPECT_EQ(Unwrap(choose("qwen3_5_moe_text", {"experts.down_proj"})),
            "[mlp.experts.down_proj]}");
  EXPECT_THAT(choose("qwen3_moe", {"up_proj"}).status(),
              FailsWith("give both or neither"));
  EXPECT_THAT(choose("qwen3_moe", {"all-linear"}, 0.1).status(),
              FailsWith("model.lora.dropout"));
  EXPECT_EQ(Unwrap(choose("qwen3_moe", {"q_proj"}, 0.1)), "[q_proj]}");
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

TEST(ModelSourceTest, SavedModulesGetNoLoraAndNamesThatDoNotOverlap) {
  const Architecture model =
      Unwrap(OpenConfig("model_type: qwen3_5_text, num_hidden_layers: 1"))
          .architecture;
  const auto choose = [&](const std::vector<std::string>& saved) {
    v1::LoraSpec spec;
    spec.add_target_modules("up_proj");
    spec.add_target_modules("out_proj");
    spec.mutable_modules_to_save()->Assign(saved.begin(), saved.end());
    return FormatLora(model, Unwrap(ChooseLora(model, spec)));
  };
  EXPECT_THAT(
      choose({"norm"}),
      testing::EndsWith("[out_proj, up_proj], modules_to_save: [norm]}"));
  EXPECT_THAT(choose({"norm", "linear_attn"}),
              testing::EndsWith("[up_proj], modules_to_save: "
                                "[model.layers.0.linear_attn, model.norm]}"));
}

using AdapterTest = FolderTest;

TEST_F(AdapterTest, WhatIsMoreThanPlainLoraIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("use_dora": true)", "use_dora: is not"},
      {R"("rank_pattern": {"q_proj": 4})", "rank_pattern: is not"},
      {R"("modules_to_save": "lm_head")", "modules_to_save: expected a list"},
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
       "model.config.model_type: 'mamba' is not supported; the known ones are "
       "gemma2, gemma3, "},
      {"model_type: gemma3, text_config: {}", "only be those of a text model"},
      {"model_type: gemma3, text_config: {head_dim: 3}",
       "text_config.head_dim: must be even"},
      {"model_type: mistral3, text_config: {model_type: llama}",
       "text_config.model_type"},
      {"model_type: gemma3_text, use_bidirectional_attention: true",
       "use_bidirectional_attention: only false"},
      {"model_type: olmo3, rope_parameters: {rope_theta: 100}",
       "rope_parameters.rope_theta: is not"},
      {"model_type: mixtral, router_jitter_noise: 0.01", "router_jitter_noise"},
      {"model_type: mixtral, num_experts_per_tok: 9",
       "num_experts_per_tok: exceeds"},
      {"model_type: phi3, rope_scaling: {type: linear, factor: 2}",
       "'linear' is not supported"},
      {"model_type: qwen3_5_text, linear_num_key_heads: 5",
       "linear_num_key_heads: must divide"},
      {"model_type: qwen3_5_text, attn_output_gate: false", "attn_output_gate"},
      {"model_type: llama, rope_scaling: {type: dynamic}",
       "'dynamic' is not supported"},
      {"model_type: llama, hiden_size: 8", "did you mean 'hidden_size'?"},
      {"model_type: llama, hidden_size: big",
       "hidden_size: expected a whole number"},
      {"model_type: llama, num_key_value_heads: 5",
       "num_key_value_heads: must divide"},
      {"model_type: llama, rope_scaling: {type: longrope}",
       "long_factor: needs 64 numbers"},
      {"model_type: qwen2, rope_scaling: {type: yarn, factor: 2, alpha: 1}",
       "rope_scaling.alpha: is not supported"},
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
      {"model_type: llama, hidden_size: 16777216, head_dim: 65536",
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
