// Lists the model families. Each has one file in this folder, which turns its
// config.json into an Architecture. The defaults are those of Transformers.
#ifndef WORKER_MODEL_FAMILIES_FAMILIES_H_
#define WORKER_MODEL_FAMILIES_FAMILIES_H_

#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"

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
