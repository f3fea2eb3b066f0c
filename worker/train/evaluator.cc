#include "worker/train/evaluator.h"

#include <ATen/ops/zeros.h>

#include <cmath>
#include <vector>

#include "worker/dist/progress_counters.h"
#include "worker/train/stop_order.h"

namespace traind {

TokenBatch Evaluator::NextBatch(const Source& source, Cursor& cursor) const {
  TokenBatch batch;
  for (int64_t& i = cursor.sample;
       i < source.size() && cursor.tokens < options_.max_tokens; ++i) {
    if (i % group_.ranks() == group_.rank()) {
      if (batch.size() > 0 &&
          batch.size() + source.Length(i) > options_.tokens_per_batch)
        break;
      batch.Append(source.Read(i), /*key=*/0);
    }
    cursor.tokens += source.Length(i);
  }
  return batch;
}

absl::StatusOr<Evaluator::Sums> Evaluator::EvaluateOwnShare(
    const Source& source) const {
  enum Flag { kHasData, kStop, kFlags };
  Sums sums;
  Cursor cursor;
  while (true) {
    const TokenBatch batch = NextBatch(source, cursor);
    std::vector<double> flags(kFlags);
    flags[kHasData] = batch.size() > 0;
    flags[kStop] = ToldToStop();
    if (options_.in_lockstep) {
      ASSIGN_OR_RETURN(flags,
                       group_.AllReduce(flags, ProcessGroup::Reduction::kMax));
    }
    if (flags[kHasData] == 0 || flags[kStop] > 0) return sums;
    sums.loss += batch.size() > 0 ? summed_loss_(batch)
                                  : summed_loss_(TokenBatch::Filler());
    sums.trained_tokens += batch.targets.size();
    NoteProgress();
  }
}

absl::StatusOr<v1::Score> Evaluator::EvaluatePreferences(
    const Source& source) const {
  const at::Tensor sums = at::zeros({objective_->sum_count()}, at::kDouble);
  const auto add = [&](std::span<const Example> preferences) -> absl::Status {
    ASSIGN_OR_RETURN(
        const double stop,
        group_.AllReduce(ToldToStop(), ProcessGroup::Reduction::kMax));
    if (stop > 0) return absl::CancelledError();
    ASSIGN_OR_RETURN(const at::Tensor more, objective_->Evaluate(preferences));
    sums.add_(more);
    return absl::OkStatus();
  };
  const absl::Status status = source.VisitGroups(options_.max_tokens, add);
  if (!absl::IsCancelled(status)) RETURN_IF_ERROR(status);
  return objective_->ScoreOf(
      {sums.const_data_ptr<double>(), static_cast<size_t>(sums.numel())});
}

absl::StatusOr<std::optional<Scores>> Evaluator::Evaluate() const {
  Scores scores;
  std::vector<double> sums;
  for (const Source& source : dataset_.held_out()) {
    scores.push_back({source.spec().name(), dataset_.IsReplayed(source)});
    Sums own;
    if (source.preferences()) {
      ASSIGN_OR_RETURN(scores.back().of_preferences,
                       EvaluatePreferences(source));
    } else {
      ASSIGN_OR_RETURN(own, EvaluateOwnShare(source));
    }
    sums.insert(sums.end(), {own.loss, own.trained_tokens});
  }
  sums.push_back(ToldToStop());
  ASSIGN_OR_RETURN(sums, group_.AllReduce(sums, ProcessGroup::Reduction::kSum));
  if (sums.back() > 0) return std::nullopt;
  for (size_t i = 0; i < scores.size(); ++i) {
    const std::optional<v1::Score>& whole = scores[i].of_preferences;
    scores[i].loss = whole ? whole->loss() : sums[2 * i] / sums[2 * i + 1];
  }
  return scores;
}

bool Evaluator::HasFiniteLoss() const {
  TokenBatch batch;
  batch.Append(dataset_.At(0).Read(), /*key=*/0);
  return std::isfinite(summed_loss_(batch));
}

}  // namespace traind
