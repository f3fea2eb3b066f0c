#include "worker/plan/workload.h"

#include <algorithm>

#include "common/spec/objective_spec.h"
#include "kernels/portable.h"
#include "worker/job/batch_sampler.h"
#include "worker/model/frozen_model.h"

namespace traind {
namespace {

constexpr int64_t kMostSimulatedSamples = 50'000;

// Estimates the forward passes that a sample takes besides its training.
class FrozenFlops {
 public:
  explicit FrozenFlops(const Job& job) : own_(ForwardOf(job.model)) {
    const v1::JobSpec& spec = job.spec.proto();
    if (job.teacher) teacher_ = ForwardOf(*job.teacher);
    if (HasReference(job.spec.objective()))
      new_passes_ = 1 / std::max(1.0, spec.trainer().epochs());
    if (MismatchesAnswers(spec)) new_passes_ += 2;
    replay_passes_ = LossOf(spec.replay()) == ReplayLoss::kKl ? 1 : 0;
  }

  // The counts of a frozen model are half forward and half backward.
  double Of(const Sample& sample) const {
    const int length = sample.Length();
    if (sample.replay) return replay_passes_ * own_.OfSample(length) / 2;
    return (new_passes_ * own_.OfSample(length) + teacher_.OfSample(length)) /
           2;
  }

 private:
  static FlopCounts ForwardOf(const ModelSource& source) {
    return FlopCounts(FrozenShape::Of(source, {}).architecture);
  }

  FlopCounts own_, teacher_;
  double new_passes_ = 0, replay_passes_ = 0;
};

}  // namespace

Workload Workload::Of(const Job& job, const PlanOptions& packing,
                      int64_t steps) {
  const BatchSampler sampler(job);
  Workload workload{.steps = steps};
  const int ranks = job.spec.ranks();
  Planner planner(sampler.WholeJob(), packing);
  const FrozenFlops frozen(job);
  double all_tokens = 0, samples = 0, frozen_flops = 0;
  for (int64_t step = 0;
       step < steps &&
       (step == 0 || planner.state().position * ranks < kMostSimulatedSamples);
       ++step) {
    const std::vector<Row> rows = planner.NextStep();
    if (rows.empty()) break;
    for (const Row& row : rows) {
      all_tokens += row.tokens;
      samples += row.items.size();
      for (const Item& item : row.items)
        frozen_flops += frozen.Of(job.dataset.At(item.position));
    }
    workload.frozen_flops = frozen_flops / ranks / (step + 1);
    workload.mean_length = all_tokens / samples;
    double most_flops = 0;
    for (const std::vector<Row>& own : sampler.ShareOut(rows)) {
      std::vector<int>& share = workload.shares.emplace_back();
      double flops = 0;
      for (const Row& row : own) {
        share.push_back(row.tokens);
        for (const Item& item : row.items)
          flops += sampler.flops().OfSample(item.length);
      }
      most_flops = std::max(most_flops, flops);
    }
    workload.busiest_flops +=
        (most_flops - workload.busiest_flops) / (step + 1);
  }
  for (const Source& source : job.dataset.held_out()) {
    int64_t tokens = 0;
    for (int64_t i = 0; i < std::min(source.size(), kMostSimulatedSamples);
         i += ranks)
      tokens += source.Length(i);
    workload.held_out_tokens =
        std::max(workload.held_out_tokens,
                 std::min(tokens, job.spec.eval().max_tokens()));
  }
  return workload;
}

int64_t Workload::MostTokens(size_t micro_batch, int row_length) const {
  int64_t most = 0;
  for (const std::vector<int>& rows : shares) {
    int64_t tokens = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      tokens =
          (i % micro_batch == 0 ? 0 : tokens) + std::min(rows[i], row_length);
      most = std::max(most, tokens);
    }
  }
  return most;
}

int Workload::MostRows() const {
  size_t most = 1;
  for (const std::vector<int>& rows : shares)
    most = std::max(most, rows.size());
  return most;
}

double Workload::MeanMicroBatches(int micro_batch, int ranks) const {
  double sum = 0;
  for (size_t first = 0; first < shares.size(); first += ranks) {
    size_t most = 0;
    for (int rank = 0; rank < ranks; ++rank)
      most = std::max(most, shares[first + rank].size());
    sum += kernels::DivideUp(most, micro_batch);
  }
  return sum * ranks / shares.size();
}

}  // namespace traind
