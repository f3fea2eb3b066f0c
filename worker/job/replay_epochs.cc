#include "worker/job/replay_epochs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

// A job is warned if it replays fewer samples than both of these.
constexpr int64_t kFewSamples = 50;
constexpr double kFewOfTheOld = 0.25;

struct Sizes {
  int64_t fresh = 0, old = 0;
};

Sizes SizesOf(const Dataset& dataset) {
  Sizes sizes;
  for (const Source& source : dataset.new_sources())
    sizes.fresh += source.size();
  for (const Source* source : dataset.TrainingSources())
    sizes.old += source->size();
  sizes.old -= sizes.fresh;
  return sizes;
}

}  // namespace

void ApplyReplayEpochs(const v1::JobSpec& spec, Dataset& dataset) {
  if (!spec.replay().has_epochs()) return;
  const Sizes sizes = SizesOf(dataset);
  const v1::TrainerSpec& trainer = spec.trainer();
  const auto count = [](double epochs, int64_t size) -> __int128 {
    return std::max(1LL, std::llround(epochs * size));
  };
  const __int128 replayed = count(spec.replay().epochs(), sizes.old);
  const __int128 all =
      replayed +
      count(trainer.has_epochs() ? trainer.epochs() : 1, sizes.fresh);
  // The stream rounds down, so the share is rounded up.
  const int64_t billionths = (replayed * Mix::kBillion + all - 1) / all;
  dataset.SetReplayShare(0, 1.0 * billionths / Mix::kBillion);
}

int64_t EstimateSamples(const Job& job) {
  const v1::TrainerSpec& trainer = job.spec.trainer();
  if (trainer.has_epochs()) return job.dataset.LengthOfEpochs(trainer.epochs());
  constexpr int64_t kMeasured = 257;
  double length = 0;
  for (int64_t position = 0; position < kMeasured; ++position)
    length += 1.0 * job.dataset.At(position).Length() / kMeasured;
  if (trainer.has_train_tokens())
    return std::llround(trainer.train_tokens() / length);
  if (trainer.has_examples_per_step())
    return trainer.train_steps() * trainer.examples_per_step();
  const double ratio = job.spec.data().packing_ratio().number_value();
  const double full_row = std::max(1.0, job.spec.row_length() / length);
  return std::llround((ratio > 0 ? std::min(ratio, full_row) : full_row) *
                      trainer.batch_size() * trainer.train_steps());
}

std::optional<std::string> WarnOfLittleReplay(const Job& job) {
  const v1::ReplaySpec& replay = job.spec.replay();
  const int64_t old = SizesOf(job.dataset).old;
  const double share = job.dataset.replay_share();
  if (old == 0 || share == 0 || IsAuto(replay.fraction())) return std::nullopt;
  // A share of tokens takes a walk through the stream, which stops early.
  const int64_t samples = EstimateSamples(job);
  int64_t replayed = 0;
  for (int64_t length = 0; length < samples && replayed < kFewSamples;) {
    length = std::min(samples, 2 * length + 1024);
    const std::vector<int64_t> draws = job.dataset.CountDraws(length);
    replayed = std::reduce(
        draws.begin() + std::ssize(job.dataset.new_sources()), draws.end());
  }
  if (replayed >= kFewSamples || replayed >= kFewOfTheOld * old)
    return std::nullopt;
  const bool exact = job.spec.trainer().has_epochs();
  const bool offers_epochs =
      exact && !replay.has_generate() && UnitOf(replay) == ReplayUnit::kSamples;
  return absl::StrFormat(
      "Warning: the job replays only %s%d of the %d old samples, which will "
      "hardly keep the model from forgetting; %s",
      exact ? "" : "about ", replayed, old,
      replay.has_epochs()
          ? "raise replay.epochs"
          : absl::StrFormat("raise replay.fraction from %g%s", share,
                            offers_epochs
                                ? ", or replace it with `replay.epochs: 1`, "
                                  "which replays each of them once"
                                : ""));
}

}  // namespace traind
