#include "worker/train/batch_loader.h"

#include <utility>

#include "worker/data/permutation.h"

namespace traind {

BatchLoader::BatchLoader(const JobInputs& inputs, const PlanOptions& packing,
                         int rank, int rows_per_micro_batch, PlannerState start)
    : inputs_(inputs),
      packing_(packing),
      rank_(rank),
      rows_per_micro_batch_(rows_per_micro_batch),
      next_(StartLoading(std::move(start))) {}

StepBatch BatchLoader::Next() {
  StepBatch batch = next_.get();
  next_ = StartLoading(batch.planner_state);
  return batch;
}

std::future<StepBatch> BatchLoader::StartLoading(PlannerState state) const {
  return std::async(std::launch::async, &BatchLoader::Load, this,
                    std::move(state));
}

StepBatch BatchLoader::Load(PlannerState state) const {
  const v1::JobSpec& spec = inputs_.spec();
  Planner planner(inputs_.WholeJob(), packing_, std::move(state));
  StepBatch batch;
  std::vector<Row> rows = planner.NextStep();
  for (const Row& row : rows) {
    for (const Item& item : row.items) batch.positions.push_back(item.position);
  }

  for (const Row& row : inputs_.RowsOf(rank_, std::move(rows))) {
    if (batch.rows++ % rows_per_micro_batch_ == 0) {
      batch.micro_batches.emplace_back();
    }
    for (const Item& item : row.items) {
      const Sample sample = inputs_.dataset().At(item.position);
      const Example example = sample.Read();
      batch.micro_batches.back().Append(
          example, CombineKeys(spec.trainer().seed(), item.position));
      const int64_t trained = example.TrainedTokens();
      batch.replayed.insert(batch.replayed.end(), trained, sample.replay);
      ++batch.samples;
      batch.tokens += item.length;
      batch.trained_tokens += trained;
      if (sample.replay) {
        ++batch.replay_samples;
        batch.replay_trained_tokens += trained;
      }
    }
  }
  for (const TokenBatch& part : batch.micro_batches)
    batch.flops += inputs_.flops().Of(part);
  batch.planner_state = planner.state();
  return batch;
}

}  // namespace traind
