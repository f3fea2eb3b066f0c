// Decides the defaults that make a job learn: the batch, the packing, the
// passes, the warm-up and the rate. docs/defaults.md gives the rules. No
// function here reads a file.
#ifndef COMMON_SPEC_TRAINING_DEFAULTS_H_
#define COMMON_SPEC_TRAINING_DEFAULTS_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr int kFixedBatchSize = 32;

inline bool HasLength(const v1::TrainerSpec& trainer) {
  return trainer.has_epochs() || trainer.has_train_steps() ||
         trainer.has_train_tokens();
}
inline bool HasWarmup(const v1::ScheduleSpec& schedule) {
  return schedule.has_warmup_fraction() || schedule.has_warmup_steps();
}

// Fills in what is known before the data is. That is everything for a spec that
// plans its own steps. Running it twice changes nothing.
void FillKnownDefaults(v1::JobSpec& spec);

// Fills in the values that suit no data in particular. The first release gave
// them to every job.
void FillFixedDefaults(v1::JobSpec& spec);

// Fills in the values of `saved`, the final spec of an earlier attempt.
void FillSavedDefaults(const v1::JobSpec& saved, v1::JobSpec& spec);

// Describes the size of a job's data and model.
struct SizeFacts {
  // Counts the samples of one epoch, with its replay.
  int64_t samples = 1;
  // Is their mean number of tokens.
  double mean_length = 1;
  int64_t hidden_size = 1;
  // Is that of the job that trained `model.from`, or empty.
  v1::TrainerSpec earlier;
};

struct ChosenValue {
  std::string key;
  std::variant<int64_t, double, std::string> value;
  // Tells the user why, in a phrase.
  std::string reason;
};

// Chooses the keys that are still open, and returns them. The spec must have
// been through FillKnownDefaults, and have its ranks and `data.max_seq_len`.
std::vector<ChosenValue> ChooseDefaults(const SizeFacts& facts,
                                        v1::JobSpec& spec);

}  // namespace traind

#endif  // COMMON_SPEC_TRAINING_DEFAULTS_H_
