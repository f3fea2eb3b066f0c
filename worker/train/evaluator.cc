#include "worker/train/evaluator.h"

#include <cmath>
#include <vector>

#include "worker/dist/progress_counters.h"
#include "worker/train/stop_order.h"

namespace traind {

Evaluator::Sums Evaluator::EvaluateOwnShare(const Source& source) const {
  Sums sums;
  TokenBatch batch;
  const auto flush = [&] {
    if (batch.size() == 0) return;
    sums.loss += summed_loss_(batch);
    sums.trained_tokens += batch.targets.size();
    batch = {};
    NoteProgress();
  };
  int64_t tokens = 0;
  for (int64_t i = 0;
       i < source.size() && tokens < options_.max_tokens && !ToldToStop();
       ++i) {
    tokens += source.Length(i);
    if (i % group_.ranks() != group_.rank()) continue;
    if (batch.size() + source.Length(i) > options_.tokens_per_batch) flush();
    batch.Append(source.Read(i), /*key=*/0);
  }
  flush();
  return sums;
}

absl::StatusOr<std::optional<Scores>> Evaluator::Evaluate() const {
  std::vector<double> sums;
  for (const Source& source : dataset_.held_out()) {
    const Sums own = EvaluateOwnShare(source);
    sums.insert(sums.end(), {own.loss, own.trained_tokens});
  }
  sums.push_back(ToldToStop());
  ASSIGN_OR_RETURN(sums, group_.AllReduce(sums, ProcessGroup::Reduction::kSum));
  if (sums.back() > 0) return std::nullopt;
  Scores scores;
  for (const Source& source : dataset_.held_out()) {
    const size_t at = 2 * scores.size();
    scores.push_back({source.spec().name(), dataset_.IsReplayed(source),
                      sums[at] / sums[at + 1]});
  }
  return scores;
}

bool Evaluator::HasFiniteLoss() const {
  TokenBatch batch;
  batch.Append(dataset_.At(0).Read(), /*key=*/0);
  return std::isfinite(summed_loss_(batch));
}

}  // namespace traind
