#include "worker/job/batch_sampler.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/spec/spec.h"
#include "worker/dist/progress_counters.h"
#include "worker/job/epochs.h"

namespace traind {

Lengths BatchSampler::StreamOf(int64_t count) const {
  const auto length = [&dataset = dataset_](int64_t position) {
    // A dry run over a large source takes minutes, and must not look hung.
    if (position % 4096 == 0) NoteProgress();
    return dataset.At(position).Length();
  };
  Lengths lengths{length, count};
  if (spec_.trainer().split_epochs()) {
    lengths.end_within_epoch = [&dataset = dataset_](int64_t first,
                                                     int64_t end) {
      return EndWithinEpoch(dataset, first, end);
    };
  }
  return lengths;
}

Lengths BatchSampler::OneEpoch() const {
  return StreamOf(dataset_.LengthOfEpochs(1));
}

Lengths BatchSampler::WholeJob() const {
  const v1::TrainerSpec& trainer = spec_.trainer();
  if (!trainer.has_epochs()) return StreamOf(kEndless);
  return StreamOf(trainer.split_epochs()
                      ? LengthOfSplitEpochs(dataset_, trainer.epochs(),
                                            trainer.examples_per_step())
                      : dataset_.LengthOfEpochs(trainer.epochs()));
}

std::vector<std::string> BatchSampler::DescribeSources() const {
  const int64_t samples = WholeJob().count;
  return dataset_.Describe(samples == kEndless ? 0 : samples);
}

bool BatchSampler::ratio_is_auto() const {
  return IsAuto(spec_.data().packing_ratio());
}

Profile BatchSampler::ProfileRank(int rank) const {
  if (spec_.trainer().has_examples_per_step()) return {};
  ProfileOptions options{.row_length = spec_.row_length(),
                         .rows_per_step = spec_.trainer().batch_size(),
                         .rank = rank,
                         .ranks = spec_.ranks()};
  if (spec_.data().has_max_packing_ratio()) {
    options.max_ratio = spec_.data().max_packing_ratio();
  }
  return ProfilePacking(OneEpoch(), options);
}

PlanOptions BatchSampler::Packing(double auto_ratio) const {
  PlanOptions options{.row_length = spec_.row_length(),
                      .rows_per_step = spec_.trainer().batch_size(),
                      .seed = static_cast<uint64_t>(spec_.trainer().seed()),
                      .examples_per_step = spec_.trainer().examples_per_step(),
                      .ranks = spec_.ranks()};
  if (ratio_is_auto()) {
    options.ratio = auto_ratio;
  } else if (spec_.data().packing_ratio().has_number_value()) {
    options.ratio = spec_.data().packing_ratio().number_value();
  }
  return options;
}

PlanOptions BatchSampler::PackingOfAllRanks() const {
  std::optional<double> least;
  for (int rank = 0; ratio_is_auto() && rank < spec_.ranks(); ++rank) {
    const double ratio = ProfileRank(rank).ratio;
    least = std::min(least.value_or(ratio), ratio);
  }
  return Packing(least.value_or(1));
}

int64_t BatchSampler::CountSteps(const PlanOptions& packing,
                                 const PlannerState& state,
                                 PlanTotals done) const {
  const v1::TrainerSpec& trainer = spec_.trainer();
  if (trainer.has_train_steps()) return trainer.train_steps();
  const int64_t tokens = trainer.has_train_tokens()
                             ? trainer.train_tokens() - done.tokens
                             : kEndless;
  return done.steps + DryRun(Planner(WholeJob(), packing, state), tokens).steps;
}

std::vector<std::vector<Row>> BatchSampler::ShareOut(
    std::vector<Row> rows) const {
  return SharesOfRanks(std::move(rows), spec_.ranks(),
                       [&](int length) { return flops_.OfSample(length); });
}

double BatchSampler::Padding(int64_t tokens, int64_t rows) const {
  return 1 - static_cast<double>(tokens) / rows / spec_.row_length();
}

}  // namespace traind
