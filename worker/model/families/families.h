// Each family turns its config.json into an Architecture. Defaults are those of
// Transformers. To add one, declare it here and list it in kFamilies.
#ifndef WORKER_MODEL_FAMILIES_FAMILIES_H_
#define WORKER_MODEL_FAMILIES_FAMILIES_H_

#include "worker/model/architecture.h"
#include "worker/model/config_reader.h"

namespace traind {

Architecture DescribeGpt2(ConfigReader& config);
Architecture DescribeGptNeox(ConfigReader& config);
Architecture DescribeLlama(ConfigReader& config);
Architecture DescribeMistral(ConfigReader& config);
Architecture DescribeQwen2(ConfigReader& config);
Architecture DescribeQwen3(ConfigReader& config);

struct Family {
  const char* model_type;
  const char* transformers_class;
  Architecture (*describe)(ConfigReader& config);
};

inline constexpr Family kFamilies[] = {
    {"gpt2", "GPT2LMHeadModel", DescribeGpt2},
    {"gpt_neox", "GPTNeoXForCausalLM", DescribeGptNeox},
    {"llama", "LlamaForCausalLM", DescribeLlama},
    {"mistral", "MistralForCausalLM", DescribeMistral},
    {"qwen2", "Qwen2ForCausalLM", DescribeQwen2},
    {"qwen3", "Qwen3ForCausalLM", DescribeQwen3},
};

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_FAMILIES_H_
