// Fills in a spec's defaults in stages, as facts about the machine, the
// checkpoint, the model and the data become known. No stage reads a file.
#ifndef COMMON_SPEC_RESOLVED_SPEC_H_
#define COMMON_SPEC_RESOLVED_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr std::string_view kDefaultShardSize = "5GB";
inline constexpr int64_t kDefaultReplaySeed = 1234;
inline constexpr int64_t kDefaultEvalTokens = 10'000'000;

// Runs the first stage, which fills in each default that needs no facts and
// checks every key. Running it twice changes nothing. Errors are
// INVALID_ARGUMENT and start with the key.
absl::Status CompleteSpec(v1::JobSpec& spec);

// Fills in the defaults of a LoRA adapter, as CompleteSpec does.
void FillLora(v1::LoraSpec& lora);

// Describes the model that a spec names.
struct ModelFacts {
  int64_t vocab_size = 0;
  int64_t max_position_embeddings = 0;
  // These are the hub's commits. They are empty for local files.
  std::string commit;
  std::string tokenizer_commit;
  std::string teacher_commit;
};

// Describes what a source's files turned out to hold.
struct SourceFacts {
  // Is empty for files that have no columns.
  v1::Columns columns;
  // Names the template of the source's conversations, if it has any.
  std::optional<std::string> chat_template;
  // Is the date that the template took for today's, if it asks for one.
  std::string template_date;
  bool holds_preferences = false;
};

// Fills in the defaults of one source. It works in place, because an earlier
// job's source is resolved without the rest of that job's spec.
void ResolveSource(const SourceFacts& facts, v1::SourceSpec& source);

// Describes what the ranks know just before they train.
struct TrainingFacts {
  int micro_batch_size = 1;
  int64_t total_steps = 0;
  // Is the type of the stored weights, as `output.dtype` would name it.
  std::string weight_type;
  // Is true if the frozen base is kept in 4 bits.
  bool quantized = false;
};

// Holds an immutable spec whose resources are decided. Each stage returns a
// copy with more defaults filled in. The stages are declared in the order in
// which they apply.
class ResolvedSpec {
 public:
  // Decides the device and the ranks of a completed spec, for a machine with
  // `gpus` GPUs, and the defaults that follow from them.
  static absl::StatusOr<ResolvedSpec> ForMachine(v1::JobSpec spec, int gpus);

  // Takes the proto of an earlier ResolvedSpec, which was stored or sent.
  explicit ResolvedSpec(v1::JobSpec spec) : spec_(std::move(spec)) {}

  // Takes over what an earlier attempt decided, so that a resumed job keeps its
  // defaults. `saved` is that attempt's final spec, and `submitted` is the spec
  // that the job first started with.
  ResolvedSpec ForCheckpoint(const v1::JobSpec& saved,
                             const v1::JobSpec& submitted) const;

  // Fails if `data.max_seq_len` is more than the model takes.
  absl::StatusOr<ResolvedSpec> ForModel(const ModelFacts& model) const;

  // Applies once the memory plan has decided to shard the weights.
  ResolvedSpec WithShardedWeights(int dp_shard_size) const;

  // `saved` is as for ForCheckpoint, and is empty at a job's first start.
  ResolvedSpec ForTraining(const TrainingFacts& facts,
                           const v1::JobSpec& saved) const;

  const v1::JobSpec& proto() const { return spec_; }
  const v1::ModelSpec& model() const { return spec_.model(); }
  const v1::DataSpec& data() const { return spec_.data(); }
  const v1::ReplaySpec& replay() const { return spec_.replay(); }
  const v1::TrainerSpec& trainer() const { return spec_.trainer(); }
  const v1::EvalSpec& eval() const { return spec_.eval(); }
  const v1::CheckpointSpec& checkpoint() const { return spec_.checkpoint(); }
  const v1::OutputSpec& output() const { return spec_.output(); }

  int ranks() const { return spec_.resources().ranks(); }
  // The result is never kAuto.
  DeviceType device() const { return DeviceOf(spec_); }
  Precision precision() const { return PrecisionOf(spec_.trainer()); }
  ObjectiveType objective() const { return ObjectiveOf(spec_); }
  int row_length() const { return RowLengthOf(spec_); }
  Overlong overlong() const { return OverlongOf(spec_.data()); }

 private:
  v1::JobSpec spec_;
};

}  // namespace traind

#endif  // COMMON_SPEC_RESOLVED_SPEC_H_
