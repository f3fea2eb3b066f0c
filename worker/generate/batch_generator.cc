#include "worker/generate/batch_generator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/device/torch_threads.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

constexpr int32_t kNoToken = -1;

}  // namespace

int64_t CacheBytesOfASlot(const Architecture& model, at::ScalarType type,
                          int64_t tokens) {
  int64_t bytes = 0;
  for (const LayerSpec& layer : model.layers) {
    if (const auto* attention =
            std::get_if<AttentionSpec>(&layer.token_mixer)) {
      bytes += 2 * tokens * attention->key_width() * c10::elementSize(type);
    } else {
      const auto& delta_net = std::get<GatedDeltaNetSpec>(layer.token_mixer);
      bytes +=
          sizeof(float) * (delta_net.key_head_dim * delta_net.value_width() +
                           delta_net.conv_kernel_dim * delta_net.conv_width());
    }
  }
  return bytes;
}

bool BatchGenerator::idle() const {
  return waiting_.empty() &&
         std::ranges::none_of(running_, &std::optional<Sequence>::has_value);
}

void BatchGenerator::StartWaiting() {
  int64_t started = 0;
  for (size_t slot = 0; slot < running_.size() && !waiting_.empty(); ++slot) {
    if (running_[slot]) continue;
    GenerationRequest& next = waiting_.front();
    if (started > 0 && started + std::ssize(next.prompt) > kPromptTokensOfAPass)
      return;
    started += std::ssize(next.prompt);
    cache_.lengths[slot] = 0;
    running_[slot] = {next, Sampler(next.sampling), next.prompt};
    waiting_.pop_front();
  }
}

absl::Status BatchGenerator::Step() {
  NoteProgress();
  StartWaiting();
  std::vector<CachedSequence> batch;
  std::vector<Sequence*> sequences;
  for (int slot = 0; slot < std::ssize(running_); ++slot) {
    std::optional<Sequence>& sequence = running_[slot];
    if (!sequence) continue;
    batch.push_back({slot, sequence->tokens});
    sequences.push_back(&*sequence);
  }
  if (batch.empty()) {
    model_.Evaluate(TokenBatch::Filler());
    return absl::OkStatus();
  }
  const at::Tensor logits = model_.NextLogits(batch, cache_);
  std::vector<int32_t> drawn(batch.size(), kNoToken);
  const auto draw = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* first =
          logits.const_data_ptr<float>() + i * logits.stride(0);
      std::vector<float> row(first, first + logits.size(1));
      if (std::ranges::all_of(row, [](float x) { return std::isfinite(x); }))
        drawn[i] =
            sequences[i]->sampler.Next(std::move(row), sequences[i]->tokens);
    }
  };
  TorchThreads().parallel_for(std::ssize(batch), /*grain=*/1, draw);

  for (size_t i = 0; i < batch.size(); ++i) {
    if (drawn[i] == kNoToken)
      return Failure("the model's logits are not finite");
    auto& [request, sampler, tokens] = *sequences[i];
    tokens.push_back(drawn[i]);
    const auto answer = std::span(tokens).subspan(request.prompt.size());
    const bool stopped = request.ends && request.ends(answer);
    if (!stopped && std::ssize(answer) < request.max_tokens) continue;
    request.done(answer, stopped);
    running_[batch[i].slot].reset();
  }
  return absl::OkStatus();
}

int PrepareToGenerate(Decoder& model, int wanted, int64_t most_tokens,
                      int64_t memory_bytes) {
  const Parameters& parameters = model.parameters();
  const WeightBytes weights = model.weights().CountBytes(parameters);
  int64_t spare = memory_bytes - weights.frozen - weights.gathered;
  // Otherwise a CPU would lay out all weights anew for every token. The copy is
  // at most twice their size.
  if (!model.architecture().quantization &&
      !parameters.layout().shard_weights && 2 * weights.frozen < spare / 2) {
    model.PackFrozenWeights(/*backward=*/false);
    spare -= 2 * weights.frozen;
  }
  return std::clamp<int64_t>(
      spare / 2 /
          CacheBytesOfASlot(model.architecture(), model.compute_type(),
                            most_tokens),
      1, wanted);
}

}  // namespace traind
