#ifndef WORKER_TRAIN_EVALUATOR_H_
#define WORKER_TRAIN_EVALUATOR_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "worker/data/dataset.h"
#include "worker/dist/process_group.h"
#include "worker/model/token_batch.h"
#include "worker/objective/objective.h"
#include "worker/train/monitor.h"

namespace traind {

// Measures the model's loss and accuracy on the held-out sets.
class Evaluator {
 public:
  // Works as Decoder::Score.
  using ScoreFunction = std::function<TargetScores(const TokenBatch&)>;

  struct Options {
    // A set is read up to the sample that reaches this many tokens.
    int64_t max_tokens;
    int64_t tokens_per_batch;
    // Makes all ranks run equally many batches, as sharded weights need.
    bool in_lockstep = false;
  };

  // The references must outlive the evaluator. `objective` scores the sets of
  // preferences, and may be null if there are none.
  Evaluator(Options options, ScoreFunction score, const Dataset& dataset,
            ProcessGroup& group, Objective* objective = nullptr)
      : options_(options),
        score_(std::move(score)),
        dataset_(dataset),
        group_(group),
        objective_(objective) {}

  // Returns each set's accuracy, and its mean loss per trained token or per
  // preference. All ranks call it, and share the work. It returns nothing if a
  // rank was told to stop meanwhile.
  absl::StatusOr<std::optional<Scores>> Evaluate() const;

  // Returns true if the loss on the first training sample is finite. It serves
  // after the last update, whose damage no later step would reveal. All ranks
  // call it.
  bool HasFiniteLoss() const;

 private:
  enum Sum { kLoss, kTrainedTokens, kHits, kExamples, kRightExamples, kSums };
  using Sums = std::array<double, kSums>;

  struct Batch {
    TokenBatch tokens;
    // Says for each example where its targets end.
    std::vector<size_t> target_ends;
  };

  // Says how far the reading of a set has come, over all ranks.
  struct Cursor {
    int64_t sample = 0;
    int64_t tokens = 0;
  };

  // Returns an empty batch once this rank's share of the set is read.
  Batch NextBatch(const Source& source, Cursor& cursor) const;
  void AddScores(const Batch& batch, Sums& sums) const;
  absl::StatusOr<Sums> EvaluateOwnShare(const Source& source) const;
  // Ends early if a rank was told to stop.
  absl::StatusOr<v1::Score> EvaluatePreferences(const Source& source) const;

  const Options options_;
  const ScoreFunction score_;
  const Dataset& dataset_;
  ProcessGroup& group_;
  Objective* const objective_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_EVALUATOR_H_
