#include "worker/model/model_source.h"

#include "common/spec/yaml.h"
#include "common/test_util.h"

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
  EXPECT_EQ(model.architecture.vocabulary, 257);
  EXPECT_EQ(model.architecture.head_width, 12);
  EXPECT_THAT(model.export_files.at("config.json"),
              testing::AllOf(testing::HasSubstr(R"("n_embd": 24,)"),
                             testing::HasSubstr(R"("attn_pdrop": 0.0,)"),
                             testing::HasSubstr(R"("eos_token_id": 256,)")));
}

TEST(ModelSourceTest, BothSpellingsOfRotaryOptionsAgree) {
  const auto frequencies = [](const std::string& keys) {
    return Unwrap(OpenConfig("model_type: llama, " + keys))
        .architecture.rotary_frequencies;
  };
  const auto old =
      frequencies("rope_theta: 5e5, rope_scaling: {rope_type: llama3}");
  EXPECT_EQ(old, frequencies(
                     "rope_parameters: {rope_theta: 5e5, rope_type: llama3}"));
  EXPECT_NE(old, frequencies("rope_theta: 5e5"));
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
      {"model_type: llama, rope_scaling: {type: yarn}",
       "'yarn' is not supported"},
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
