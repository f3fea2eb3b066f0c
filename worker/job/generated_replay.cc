#include "worker/job/generated_replay.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/spec/spec.h"

namespace traind {
namespace {

constexpr int64_t kLeastSamples = 64, kMostSamples = 8192;
constexpr double kLeastTokens = 256, kMostTokens = 2048;
// This is the share that an `auto` fraction is given samples for.
constexpr double kUsualShare = 0.25;

double MeanNewLength(const Dataset& dataset) {
  double tokens = 0, samples = 0;
  for (const Source& source : dataset.new_sources()) {
    tokens += source.tokens();
    samples += source.size();
  }
  return tokens / samples;
}

// Estimates the samples of the whole job. Beyond a million, any count will do.
int64_t StreamLength(const Dataset& dataset, double mean_length,
                     const v1::JobSpec& spec) {
  const v1::TrainerSpec& trainer = spec.trainer();
  if (trainer.has_epochs())
    return std::min(1e6, trainer.epochs() * dataset.LengthOfEpochs(1));
  if (trainer.has_train_tokens())
    return std::min(1e6, trainer.train_tokens() / mean_length);
  if (trainer.has_examples_per_step())
    return std::min(1e6,
                    1.0 * trainer.examples_per_step() * trainer.train_steps());
  const double ratio = spec.data().packing_ratio().number_value();
  const double full_row = RowLengthOf(spec) / mean_length;
  return std::min(1e6, (ratio > 0 ? std::min(ratio, full_row) : full_row) *
                           trainer.batch_size() * trainer.train_steps());
}

}  // namespace

int64_t HeldOutSamples(const v1::GenerateSpec& generate) {
  return std::clamp(generate.samples() / 16, 16, 128);
}

absl::Status StandInForSamples(v1::JobSpec& spec, Dataset& dataset,
                               std::vector<ChosenValue>& chosen) {
  v1::GenerateSpec& generate = *spec.mutable_replay()->mutable_generate();
  const int longest = spec.data().max_seq_len();
  if (!generate.has_max_tokens()) {
    const double wanted = std::clamp(std::round(MeanNewLength(dataset)),
                                     kLeastTokens, kMostTokens);
    generate.set_max_tokens(std::min<int>(wanted, longest));
    chosen.push_back({"replay.generate.max_tokens",
                      int64_t{generate.max_tokens()},
                      "to suit the new samples and data.max_seq_len"});
  }
  return dataset.StandInForGenerated(
      generate.has_samples() ? generate.samples() : kMostSamples,
      HeldOutSamples(generate), std::min(generate.max_tokens() + 1, longest));
}

void ChooseSampleCount(const Dataset& dataset, double mean_length,
                       v1::JobSpec& spec, std::vector<ChosenValue>& chosen) {
  if (spec.replay().generate().has_samples()) return;
  const int64_t length = StreamLength(dataset, mean_length, spec);
  const std::vector<int64_t> draws = dataset.CountDraws(length);
  const int64_t replayed =
      IsAuto(spec.replay().fraction())
          ? std::llround(kUsualShare * length)
          : std::reduce(draws.begin() + spec.data().train_size(), draws.end());
  const int64_t samples = std::clamp(replayed, kLeastSamples, kMostSamples);
  spec.mutable_replay()->mutable_generate()->set_samples(samples);
  chosen.push_back({"replay.generate.samples", samples,
                    absl::StrCat("the job replays about ", replayed)});
}

}  // namespace traind
