#include "worker/train/data_pipeline.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "kernels/portable.h"
#include "worker/data/permutation.h"

namespace traind {
namespace {

PlannerState RestorePlanner(const v1::StreamState& stream,
                            const Dataset& dataset) {
  const auto restore = [&](const v1::StreamState::Row& entry) {
    Row row;
    for (const int64_t position : entry.positions())
      row.Add({position, dataset.At(position).Length()});
    return row;
  };
  PlannerState state{.position = stream.position(),
                     .loose = restore(stream.loose()).items};
  std::ranges::transform(stream.waiting(), std::back_inserter(state.waiting),
                         restore);
  return state;
}

void RecordPlanner(const PlannerState& state, v1::StreamState& stream) {
  stream.set_position(state.position);
  for (const Row& row : state.waiting) {
    v1::StreamState::Row& entry = *stream.add_waiting();
    for (const Item& item : row.items) entry.add_positions(item.position);
  }
  for (const Item& item : state.loose)
    stream.mutable_loose()->add_positions(item.position);
}

std::vector<int64_t> PositionsIn(const std::vector<Row>& rows) {
  std::vector<int64_t> positions;
  for (const Row& row : rows) {
    for (const Item& item : row.items) positions.push_back(item.position);
  }
  return positions;
}

// Returns the replayed or the new examples among `positions`, in the order of
// the stream.
std::vector<Example> ReadInOrder(const Dataset& dataset,
                                 std::vector<int64_t> positions,
                                 bool replayed) {
  std::ranges::sort(positions);
  std::vector<Example> examples;
  for (const int64_t position : positions) {
    const Sample sample = dataset.At(position);
    if (sample.replay == replayed) examples.push_back(sample.Read());
  }
  return examples;
}

}  // namespace

DataPipeline::DataPipeline(Job& job, const Options& options,
                           const v1::StreamState& stream)
    : job_(job),
      options_(options),
      sampler_(job),
      packing_(sampler_.Packing(options.auto_ratio)),
      planner_state_(RestorePlanner(stream, job.dataset)) {}

StepBatch DataPipeline::Next() {
  if (!next_.valid()) StartLoading();
  Loaded loaded = next_.get();
  planner_state_ = std::move(loaded.planner_state);
  StartLoading();
  return std::move(loaded.batch);
}

absl::Status DataPipeline::VisitLaterSteps(int64_t steps,
                                           ExamplesVisitor visit) const {
  Planner planner(sampler_.WholeJob(), packing_, planner_state_);
  for (int64_t step = 0; step < steps; ++step) {
    RETURN_IF_ERROR(
        visit(ReadInOrder(job_.dataset, PositionsIn(planner.NextStep()),
                          /*replayed=*/false)));
  }
  return absl::OkStatus();
}

void DataPipeline::SetReplayShare(double share) {
  // This waits for the step that is read ahead and drops it, as it has the old
  // share.
  next_ = {};
  job_.dataset.SetReplayShare(position(), share);
}

absl::Status DataPipeline::Record(v1::Manifest& manifest) const {
  RETURN_IF_ERROR(job_.dataset.CheckUnchanged());
  v1::StreamState stream;
  *stream.mutable_skipped() = manifest.stream().skipped();
  RecordPlanner(planner_state_, stream);
  job_.dataset.Record(stream);
  const Lineage& lineage = job_.lineage;
  *manifest.mutable_seen_before() = lineage.seen_before;
  *manifest.mutable_inherited() = lineage.inherited;
  *manifest.mutable_seen() = job_.dataset.Seen(stream, lineage.seen_before);
  for (v1::SeenSource& seen : *manifest.mutable_seen()) {
    if (seen.job_id().empty()) seen.set_job_id(manifest.job_id());
  }
  *manifest.mutable_stream() = std::move(stream);
  return absl::OkStatus();
}

void DataPipeline::StartLoading() {
  next_ =
      std::async(std::launch::async, &DataPipeline::Load, this, planner_state_);
}

DataPipeline::Loaded DataPipeline::Load(PlannerState state) const {
  Planner planner(sampler_.WholeJob(), packing_, std::move(state));
  StepBatch batch;
  std::vector<Row> rows = planner.NextStep();
  batch.positions = PositionsIn(rows);
  if (LearnsPreferences(job_.spec.objective())) {
    batch.all_preferences =
        ReadInOrder(job_.dataset, batch.positions, /*replayed=*/false);
    batch.all_replayed =
        ReadInOrder(job_.dataset, batch.positions, /*replayed=*/true);
  }

  const std::vector<std::vector<Row>> shares =
      sampler_.ShareOut(std::move(rows));
  for (const std::vector<Row>& share : shares) {
    batch.most_micro_batches = std::max<int>(
        batch.most_micro_batches,
        kernels::DivideUp(share.size(), options_.rows_per_micro_batch));
  }
  for (const Row& row : shares[options_.rank]) {
    if (batch.rows++ % options_.rows_per_micro_batch == 0)
      batch.micro_batches.emplace_back();
    for (const Item& item : row.items) {
      const Sample sample = job_.dataset.At(item.position);
      Example example = sample.Read();
      const int64_t trained = example.TrainedTokens();
      batch.flops += sampler_.flops().Of(example);
      // Dropout masks follow the sample, whichever rank or row it lands in.
      batch.micro_batches.back().push_back(
          {std::move(example),
           CombineKeys(job_.spec.trainer().seed(), item.position),
           sample.replay});
      ++batch.samples;
      batch.tokens += item.length;
      batch.trained_tokens += trained;
      if (sample.replay) {
        ++batch.replay_samples;
        batch.replay_trained_tokens += trained;
      }
    }
  }
  return {std::move(batch), planner.state()};
}

}  // namespace traind
