#include "worker/export/gguf_family.h"

namespace traind::gguf {
namespace {

constexpr uint32_t kBiases = kQkvBias | kOutBias | kMlpBias;
constexpr uint32_t kScaledRope = kLinearRope | kYarn;
constexpr uint32_t kLlama = kPairsNeighbours | kAnyRope | kScaledRope | kBiases;
constexpr uint32_t kGemma3 = kLinearRope | kWindows | kGelu;
constexpr uint32_t kOlmo = kScaledRope | kSquareAttention | kNeedsHead;
constexpr uint32_t kQwen35 = kRopeSections | kScaledRope;

constexpr Family kFamilies[] = {
    {"gemma2", "gemma2", kWindows | kGelu},
    {"gemma3", "gemma3", kGemma3, 1e6},
    {"gemma3_text", "gemma3", kGemma3, 1e6},
    {"gpt2", "gpt2", kBiases | kGelu},
    {"gpt_neox", "gptneox",
     kScaledRope | kBiases | kNeedsBias | kNeedsHead | kGelu},
    {"granite", "granite", kLlama},
    {"llama", "llama", kLlama},
    {"ministral", "llama", kLlama},
    {"ministral3", "mistral3", kLlama},
    {"mistral", "llama", kLlama},
    {"mistral3", "mistral3", kLlama},
    {"mixtral", "llama", kLlama, 1e6},
    {"olmo2", "olmo2", kOlmo},
    {"olmo3", "olmo2", kOlmo | kWindows, 5e5},
    {"phi3", "phi3", kLongRope | kSquareAttention},
    {"qwen2", "qwen2", kScaledRope | kQkvBias | kSquareAttention},
    {"qwen3", "qwen3", kScaledRope},
    {"qwen3_5", "qwen35", kQwen35},
    {"qwen3_5_moe", "qwen35moe", kQwen35},
    {"qwen3_5_moe_text", "qwen35moe", kQwen35},
    {"qwen3_5_text", "qwen35", kQwen35},
    {"qwen3_moe", "qwen3moe", kScaledRope},
    {"smollm3", "smollm3", kPairsNeighbours | kScaledRope | kSkipsRope, 2e6},
};

}  // namespace

absl::StatusOr<Family> FindFamily(std::string_view model_type) {
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
  }
  return Refusal("model_type", "'", model_type,
                 "' has no architecture in llama.cpp");
}

}  // namespace traind::gguf
