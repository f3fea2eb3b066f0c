#ifndef WORKER_MODEL_FLOPS_H_
#define WORKER_MODEL_FLOPS_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <utility>

#include "worker/data/example.h"
#include "worker/model/config/architecture.h"

namespace traind {

// Counts the useful operations of training. They are those of the matrix
// products and of causal attention, forward and backward, without any
// recomputation.
struct FlopCounts {
  FlopCounts() = default;
  explicit FlopCounts(const Architecture& model)
      : shares_prompts(model.CanSharePrompts()) {
    // A frozen weight needs no gradient.
    const auto per_weight = [&](const std::string& module) {
      return model.frozen && !model.Saves(module) ? 4.0 : 6.0;
    };
    per_target = per_weight(kHeadModule) * model.vocab_size * model.hidden_size;
    const auto add_mixing = [&](const auto& sublayer) {
      const MixingFlops mixing = sublayer.Flops();
      per_pair[mixing.window] += mixing.per_pair;
      per_token += mixing.per_token;
    };
    for (int64_t layer = 0; layer < model.num_hidden_layers(); ++layer) {
      std::visit(add_mixing, model.layers[layer].token_mixer);
      std::visit(add_mixing, model.layers[layer].feed_forward);
      for (const Projection& part : model.ProjectionsOf(layer)) {
        const int64_t active = std::max<int64_t>(1, part.active_experts);
        per_token += per_weight(part.name) * active * part.in_features *
                     part.out_features;
        if (model.lora.modules.contains(part.name))
          per_token += 6.0 * active * model.lora.RankOf(part) *
                       (part.in_features + part.out_features);
      }
    }
  }

  double OfSegment(int64_t tokens) const {
    double sum = tokens * per_token;
    for (const auto& [window, flops] : per_pair) {
      const double seen = window > 0 ? std::min(window, tokens) : tokens;
      sum += flops * seen * (tokens - (seen - 1) / 2);
    }
    return sum;
  }

  // A length does not tell how many tokens are trained, so all count as such.
  double OfSample(int64_t tokens) const {
    return OfSegment(tokens) + per_target * tokens;
  }

  double Of(const Example& example) const {
    double sum = per_target * example.TrainedTokens();
    if (shares_prompts) sum -= OfSegment(example.SharedPrompt());
    int64_t end = example.tokens.size();
    for (const int32_t start : example.segment_starts | std::views::reverse)
      sum += OfSegment(std::exchange(end, start) - start);
    return sum;
  }

  bool shares_prompts = false;
  double per_token = 0;
  // Maps a window to the cost of a token and one that it sees, summed over the
  // layers that have this window.
  std::map<int64_t, double> per_pair;
  double per_target = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_FLOPS_H_
