#include "worker/train/evaluate.h"

#include <vector>
#include "worker/dist/progress_counters.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

// Appends this rank's summed loss, and its trained tokens.
void AddShare(const Decoder& model, const Source& source, int64_t max_tokens,
              int64_t tokens_per_batch, const ProcessGroup& group,
              std::vector<double>& sums) {
  double loss = 0;
  double trained_tokens = 0;
  TokenBatch batch;
  const auto flush = [&] {
    if (batch.size() == 0) return;
    loss += model.Evaluate(batch).sum(at::kDouble).item<double>();
    trained_tokens += batch.targets.size();
    batch = {};
    NoteProgress();
  };
  int64_t tokens = 0;
  for (int64_t i = 0; i < source.size() && tokens < max_tokens && !ToldToStop();
       ++i) {
    tokens += source.Length(i);
    if (i % group.ranks() != group.rank()) continue;
    if (batch.size() + source.Length(i) > tokens_per_batch) flush();
    batch.Append(source.Read(i), /*key=*/0);
  }
  flush();
  sums.insert(sums.end(), {loss, trained_tokens});
}

}  // namespace

absl::StatusOr<std::optional<Scores>> Evaluate(const Decoder& model,
                                               const Dataset& dataset,
                                               int64_t max_tokens,
                                               int64_t tokens_per_batch,
                                               ProcessGroup& group) {
  std::vector<double> sums;
  for (const Source& source : dataset.held_out())
    AddShare(model, source, max_tokens, tokens_per_batch, group, sums);
  sums.push_back(ToldToStop());
  ASSIGN_OR_RETURN(sums, group.AllReduce(sums, ProcessGroup::Reduction::kSum));
  if (sums.back() > 0) return std::nullopt;
  Scores scores;
  for (const Source& source : dataset.held_out()) {
    const size_t at = 2 * scores.size();
    scores.push_back({source.spec().name(), dataset.IsReplayed(source),
                      sums[at] / sums[at + 1]});
  }
  return scores;
}

}  // namespace traind
