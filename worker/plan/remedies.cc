// What would make a job fit.

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "common/spec/optimizer_spec.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "worker/plan/memory_plan.h"

namespace traind {
namespace {

constexpr size_t kMostRemedies = 5;
// Is for a device of which nothing says how many there are.
constexpr int kMostRanks = 8;
constexpr int kShortestRow = 128;

// Changes the plan, unless it has no bearing on that.
using Change = bool (*)(MemoryPlan& plan);

bool ChangeOptimizer(MemoryPlan& plan, const std::string& type) {
  v1::TrainerSpec trainer = plan.spec.trainer();
  if (type == trainer.optimizer().type()) return false;
  trainer.mutable_optimizer()->set_type(type);
  if (!ValidateOptimizer(trainer).ok()) return false;
  *plan.spec.mutable_trainer() = trainer;
  return true;
}

// Those that change the least of the result come first.
constexpr Change kChanges[] = {
    [](MemoryPlan& plan) {
      const bool applies = plan.spec.trainer().micro_batch_size() > 1;
      if (applies) plan.spec.mutable_trainer()->clear_micro_batch_size();
      return applies;
    },
    [](MemoryPlan& plan) {
      const bool applies = !plan.spec.trainer().recompute();
      plan.spec.mutable_trainer()->set_recompute(true);
      return applies;
    },
    [](MemoryPlan& plan) {
      return ChangeOptimizer(plan,
                             "paged_" + plan.spec.trainer().optimizer().type());
    },
    [](MemoryPlan& plan) {
      return ChangeOptimizer(plan,
                             plan.spec.trainer().optimizer().type() + "_8bit");
    },
    [](MemoryPlan& plan) {
      // It lifts what the spec has said against sharding over all ranks.
      v1::TrainerSpec& trainer = *plan.spec.mutable_trainer();
      const bool was_open = std::exchange(plan.sharding_is_open, true);
      const bool applies =
          was_open
              ? plan.spec.resources().ranks() > 1 && !trainer.shard_optimizer()
              : !trainer.shard_weights() || trainer.has_dp_shard_size();
      trainer.set_shard_optimizer(true);
      return applies;
    },
    [](MemoryPlan& plan) {
      // More ranks than rows need a larger batch, which only a cluster is
      // worth.
      return !std::exchange(plan.batch_is_open, true) &&
             plan.capacity->most_ranks > kMostRanks;
    },
    [](MemoryPlan& plan) {
      // Ranks that share their memory each need some for themselves.
      const int most = plan.capacity->most_ranks.value_or(kMostRanks);
      int ranks = plan.capacity->shared ? 1
                  : plan.batch_is_open
                      ? most
                      : std::min(most, plan.spec.trainer().batch_size());
      // Nodes must be full.
      const int node = plan.spec.resources().ranks_per_node();
      if (node > 0 && ranks > node) ranks -= ranks % node;
      const int before = plan.spec.resources().ranks();
      if (plan.capacity->shared ? before == 1 : before >= ranks) return false;
      if (!plan.sharding_is_open && plan.spec.trainer().has_dp_shard_size())
        return false;
      // In a cluster, more ranks bring more hosts.
      auto& host = plan.capacity->host_bytes;
      if (host && !plan.capacity->ranks_per_node)
        *host = *host * before / ranks;
      plan.spec.mutable_resources()->set_ranks(ranks);
      if (ranks > 1 || plan.sharding_is_open || !ShardSizeOf(plan.spec))
        plan.spec.mutable_trainer()->set_shard_optimizer(ranks > 1);
      return true;
    },
    [](MemoryPlan& plan) {
      if (plan.spec.model().has_lora() || plan.spec.model().has_config())
        return false;
      v1::LoraSpec& lora = *plan.spec.mutable_model()->mutable_lora();
      FillLora(lora);
      plan.architecture.lora =
          plan.adapter.value_or(ChooseLora(plan.architecture, lora).value());
      plan.architecture.lora.dropout = lora.dropout();
      plan.architecture.frozen = true;
      return true;
    },
    [](MemoryPlan& plan) {
      Architecture& model = plan.architecture;
      if (!model.frozen || model.quantization) return false;
      model.quantization = {.modules = model.Quantizable()};
      plan.spec.mutable_model()->set_quantize("nf4");
      return true;
    },
    [](MemoryPlan& plan) {
      const bool applies = PrecisionOf(plan.spec.trainer()) != Precision::kBf16;
      plan.spec.mutable_trainer()->set_precision("bf16");
      return applies;
    },
    [](MemoryPlan& plan) {
      // It comes last, so it can go just as far as is needed.
      v1::DataSpec& data = *plan.spec.mutable_data();
      const int before = data.max_seq_len();
      while (data.max_seq_len() >= 2 * kShortestRow &&
             !plan.WithDefaultSharding().Fits())
        data.set_max_seq_len(data.max_seq_len() / 2);
      return data.max_seq_len() < before;
    },
};

// Of a plan that fits with more ranks than `least`.
void UseFewestRanks(int least, MemoryPlan& plan) {
  for (int ranks = 2 * least; ranks < plan.spec.resources().ranks();
       ranks *= 2) {
    const int node = plan.spec.resources().ranks_per_node();
    if (node > 0 && ranks > node && ranks % node != 0) continue;
    MemoryPlan fewer = plan;
    fewer.spec.mutable_resources()->set_ranks(ranks);
    if (fewer.WithDefaultSharding().Fits()) plan = fewer;
  }
}

std::vector<std::string> Assignments(const MemoryPlan& start,
                                     const MemoryPlan& plan) {
  const v1::JobSpec& before = start.spec;
  const v1::JobSpec& after = plan.spec;
  const v1::TrainerSpec& old = before.trainer();
  const v1::TrainerSpec& now = after.trainer();
  std::vector<std::string> all;
  const auto add = [&](bool changed, const char* key, const auto& value) {
    if (changed) all.push_back(absl::StrCat(key, "=", value));
  };
  add(old.has_micro_batch_size() != now.has_micro_batch_size(),
      "trainer.micro_batch_size", plan.MicroBatch());
  add(old.recompute() != now.recompute(), "trainer.recompute", "true");
  add(old.optimizer().type() != now.optimizer().type(),
      "trainer.optimizer.type", now.optimizer().type());
  add(before.resources().ranks() != after.resources().ranks(),
      "resources.ranks", after.resources().ranks());
  add(!start.batch_is_open && old.batch_size() < after.resources().ranks(),
      "trainer.batch_size", after.resources().ranks());
  add(!ShardSizeOf(before) && ShardSizeOf(after), "trainer.shard_weights",
      "true");
  add(!start.sharding_is_open && old.has_dp_shard_size() &&
          plan.sharding_is_open,
      "trainer.dp_shard_size",
      ShardSizeOf(after).value_or(after.resources().ranks()));
  add(before.resources().ranks() > 1 && !old.shard_optimizer() &&
          now.shard_optimizer(),
      "trainer.shard_optimizer", "true");
  const bool adds_lora = before.model().has_lora() != after.model().has_lora();
  add(adds_lora && !plan.adapter, "model.lora.r", after.model().lora().r());
  add(adds_lora && plan.adapter, "model.lora",
      FormatLora(plan.architecture, plan.architecture.lora));
  add(before.model().quantize() != after.model().quantize(), "model.quantize",
      after.model().quantize());
  add(old.precision() != now.precision(), "trainer.precision", now.precision());
  add(before.data().max_seq_len() != after.data().max_seq_len(),
      "data.max_seq_len", after.data().max_seq_len());
  return all;
}

}  // namespace

std::vector<std::vector<std::string>> MemoryPlan::Remedies() const {
  const MemoryPlan start = WithDefaultSharding();
  if (start.Fits()) return {};
  // Bit i stands for change i.
  std::vector<unsigned> sets((1 << std::size(kChanges)) - 1);
  std::iota(sets.begin(), sets.end(), 1);
  std::ranges::stable_sort(sets, {}, std::popcount<unsigned>);
  std::vector<unsigned> found;
  std::vector<std::vector<std::string>> remedies;
  for (const unsigned set : sets) {
    if (std::ranges::any_of(found, [&](unsigned smaller) {
          return (set & smaller) == smaller;
        }))
      continue;
    MemoryPlan changed = *this;
    bool applies = true;
    for (size_t i = 0; applies && i < std::size(kChanges); ++i) {
      if ((set >> i & 1) != 0) applies = kChanges[i](changed);
    }
    if (!applies || !changed.WithDefaultSharding().Fits()) continue;
    UseFewestRanks(spec.resources().ranks(), changed);
    found.push_back(set);
    remedies.push_back(Assignments(start, changed.WithDefaultSharding()));
    if (remedies.size() == kMostRemedies) break;
  }
  return remedies;
}

}  // namespace traind
