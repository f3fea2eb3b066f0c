// Lists the model families. Each has one file in this folder, which turns its
// config.json into an Architecture. The defaults are those of Transformers.
#ifndef WORKER_MODEL_FAMILIES_FAMILIES_H_
#define WORKER_MODEL_FAMILIES_FAMILIES_H_

#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"

namespace traind {

Architecture DescribeGemma2(ConfigReader& config);
Architecture DescribeGemma3(ConfigReader& config);
Architecture DescribeGemma3Text(ConfigReader& config);
Architecture DescribeGpt2(ConfigReader& config);
Architecture DescribeGptNeox(ConfigReader& config);
Architecture DescribeGranite(ConfigReader& config);
Architecture DescribeLlama(ConfigReader& config);
Architecture DescribeMinistral3(ConfigReader& config);
Architecture DescribeMistral(ConfigReader& config);
Architecture DescribeMistral3(ConfigReader& config);
Architecture DescribeMixtral(ConfigReader& config);
Architecture DescribeOlmo2(ConfigReader& config);
Architecture DescribeOlmo3(ConfigReader& config);
Architecture DescribePhi3(ConfigReader& config);
Architecture DescribeQwen2(ConfigReader& config);
Architecture DescribeQwen3(ConfigReader& config);
Architecture DescribeQwen3Moe(ConfigReader& config);
Architecture DescribeQwen35(ConfigReader& config);
Architecture DescribeQwen35Moe(ConfigReader& config);
Architecture DescribeQwen35MoeText(ConfigReader& config);
Architecture DescribeQwen35Text(ConfigReader& config);
Architecture DescribeSmolLm3(ConfigReader& config);

struct Family {
  const char* model_type;
  const char* transformers_class;
  Architecture (*describe)(ConfigReader& config);
};

inline constexpr Family kFamilies[] = {
    {"gemma2", "Gemma2ForCausalLM", DescribeGemma2},
    {"gemma3", "Gemma3ForConditionalGeneration", DescribeGemma3},
    {"gemma3_text", "Gemma3ForCausalLM", DescribeGemma3Text},
    {"gpt2", "GPT2LMHeadModel", DescribeGpt2},
    {"gpt_neox", "GPTNeoXForCausalLM", DescribeGptNeox},
    {"granite", "GraniteForCausalLM", DescribeGranite},
    {"llama", "LlamaForCausalLM", DescribeLlama},
    {"ministral", "MinistralForCausalLM", DescribeMistral},
    {"ministral3", "Ministral3ForCausalLM", DescribeMinistral3},
    {"mistral", "MistralForCausalLM", DescribeMistral},
    {"mistral3", "Mistral3ForConditionalGeneration", DescribeMistral3},
    {"mixtral", "MixtralForCausalLM", DescribeMixtral},
    {"olmo2", "Olmo2ForCausalLM", DescribeOlmo2},
    {"olmo3", "Olmo3ForCausalLM", DescribeOlmo3},
    {"phi3", "Phi3ForCausalLM", DescribePhi3},
    {"qwen2", "Qwen2ForCausalLM", DescribeQwen2},
    {"qwen3", "Qwen3ForCausalLM", DescribeQwen3},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", DescribeQwen35},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", DescribeQwen35Moe},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", DescribeQwen35MoeText},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", DescribeQwen35Text},
    {"qwen3_moe", "Qwen3MoeForCausalLM", DescribeQwen3Moe},
    {"smollm3", "SmolLM3ForCausalLM", DescribeSmolLm3},
};

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_FAMILIES_H_
