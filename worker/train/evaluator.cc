#include "worker/train/evaluator.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "worker/dist/progress_counters.h"
#include "worker/train/stop_order.h"

namespace traind {

Evaluator::Batch Evaluator::NextBatch(const Source& source,
                                      Cursor& cursor) const {
  Batch batch;
  TokenBatch& tokens = batch.tokens;
  for (int64_t& i = cursor.sample;
       i < source.size() && cursor.tokens < options_.max_tokens; ++i) {
    if (i % group_.ranks() == group_.rank()) {
      if (tokens.size() > 0 &&
          tokens.size() + source.Length(i) > options_.tokens_per_batch)
        break;
      tokens.Append(source.Read(i), /*key=*/0);
      batch.target_ends.push_back(tokens.targets.size());
    }
    cursor.tokens += source.Length(i);
  }
  return batch;
}

void Evaluator::AddScores(const Batch& batch, Sums& sums) const {
  const TargetScores scores = score_(batch.tokens);
  // One copy makes the host wait only once.
  const at::Tensor figures = at::cat({scores.losses.sum(at::kDouble).view({1}),
                                      scores.hits.to(at::kDouble)})
                                 .cpu();
  const double* loss = figures.const_data_ptr<double>();
  const double* hits = loss + 1;
  sums[kLoss] += *loss;
  size_t begin = 0;
  for (const size_t end : batch.target_ends) {
    if (end == begin) continue;
    const double own = std::accumulate(hits + begin, hits + end, 0.0);
    sums[kTrainedTokens] += end - begin;
    sums[kHits] += own;
    sums[kExamples] += 1;
    sums[kRightExamples] += own == end - begin;
    begin = end;
  }
}

absl::StatusOr<Evaluator::Sums> Evaluator::EvaluateOwnShare(
    const Source& source) const {
  enum Flag { kHasData, kStop, kFlags };
  Sums sums{};
  Cursor cursor;
  while (true) {
    Batch batch = NextBatch(source, cursor);
    std::vector<double> flags(kFlags);
    flags[kHasData] = batch.tokens.size() > 0;
    flags[kStop] = ToldToStop();
    if (options_.in_lockstep) {
      ASSIGN_OR_RETURN(flags,
                       group_.AllReduce(flags, ProcessGroup::Reduction::kMax));
    }
    if (flags[kHasData] == 0 || flags[kStop] > 0) return sums;
    if (batch.tokens.size() == 0) batch.tokens = TokenBatch::Filler();
    AddScores(batch, sums);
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
    Sums own{};
    if (source.preferences()) {
      ASSIGN_OR_RETURN(scores.back().of_preferences,
                       EvaluatePreferences(source));
    } else {
      ASSIGN_OR_RETURN(own, EvaluateOwnShare(source));
    }
    sums.insert(sums.end(), own.begin(), own.end());
  }
  sums.push_back(ToldToStop());
  ASSIGN_OR_RETURN(sums, group_.AllReduce(sums, ProcessGroup::Reduction::kSum));
  if (sums.back() > 0) return std::nullopt;
  for (size_t i = 0; i < scores.size(); ++i) {
    SetScore& score = scores[i];
    if (const std::optional<v1::Score>& whole = score.of_preferences) {
      score.loss = whole->loss();
      if (!whole->has_token_accuracy()) continue;
      score.accuracy = {whole->token_accuracy(), whole->example_accuracy()};
    } else {
      const double* all = &sums[i * kSums];
      score.loss = all[kLoss] / all[kTrainedTokens];
      if (all[kExamples] == 0) continue;
      score.accuracy = {all[kHits] / all[kTrainedTokens],
                        all[kRightExamples] / all[kExamples]};
    }
  }
  return scores;
}

bool Evaluator::HasFiniteLoss() const {
  TokenBatch batch;
  batch.Append(dataset_.At(0).Read(), /*key=*/0);
  return std::isfinite(score_(batch).losses.sum(at::kDouble).item<double>());
}

}  // namespace traind
