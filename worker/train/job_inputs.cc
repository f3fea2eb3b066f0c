#include "worker/train/job_inputs.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/crc/crc32c.h"
#include "common/manifest.h"
#include "worker/dist/pulse.h"

namespace traind {

absl::StatusOr<std::unique_ptr<const JobInputs>> JobInputs::Load(
    v1::JobSpec spec, const Notify& notify, const v1::Manifest* checkpoint) {
  if (checkpoint != nullptr) {
    RETURN_IF_ERROR(CheckResumable(spec, *checkpoint));
    spec.mutable_trainer()->set_micro_batch_size(
        checkpoint->spec().trainer().micro_batch_size());
  }
  std::unique_ptr<JobInputs> inputs(new JobInputs);
  ASSIGN_OR_RETURN(
      inputs->model_,
      OpenModel(spec.model(), notify, spec.trainer().precision() == "bf16"));
  if (checkpoint != nullptr &&
      checkpoint->model_crc32c() != inputs->model_.checksum) {
    return Failure(
        "model: its config.json has changed since the job's "
        "checkpoint; put it back, or choose another --output-dir");
  }
  const Architecture& architecture = inputs->model_.architecture;
  if (spec.model().has_config()) {
    auto& config = *spec.mutable_model()->mutable_config()->mutable_fields();
    config["vocab_size"].set_number_value(architecture.vocabulary);
  }
  v1::DataSpec& data = *spec.mutable_data();
  if (!data.has_max_seq_len()) {
    data.set_max_seq_len(std::min<int64_t>(architecture.max_positions, 4096));
  }
  if (data.max_seq_len() > architecture.max_positions) {
    return BadSpec("data.max_seq_len: is ", data.max_seq_len(),
                   ", and the model takes at most ",
                   architecture.max_positions);
  }
  ASSIGN_OR_RETURN(inputs->dataset_,
                   Dataset::Load(spec, inputs->model_.tokenizer,
                                 architecture.vocabulary, notify));
  if (checkpoint != nullptr) {
    ASSIGN_OR_RETURN(inputs->weights_changed_,
                     inputs->dataset_.Resume(checkpoint->stream()));
  }
  if (const auto templates = inputs->dataset_.Templates(); !templates.empty()) {
    std::vector<int32_t> stops(templates.size());
    std::ranges::transform(templates, stops.begin(), &ChatTemplate::stop_token);
    RETURN_IF_ERROR(
        ExportChatTemplate(templates[0]->jinja, stops, inputs->model_));
  }
  inputs->spec_ = std::move(spec);
  return inputs;
}

uint32_t JobInputs::Checksum() const {
  std::string all;
  for (const auto& [name, contents] : model_.export_files) all += contents;
  for (const Source* source : dataset_.TrainingSources()) {
    absl::StrAppend(&all, " ", source->content_hash());
  }
  return static_cast<uint32_t>(absl::ComputeCrc32c(all));
}

Lengths JobInputs::StreamOf(int64_t count) const {
  const auto length = [this](int64_t position) {
    // A dry run over a large source takes minutes.
    if (position % 4096 == 0) NoteProgress();
    return dataset_.At(position).Length();
  };
  return {length, count};
}

Lengths JobInputs::OneEpoch() const {
  return StreamOf(dataset_.LengthOfEpochs(1));
}

Lengths JobInputs::WholeJob() const {
  const v1::TrainerSpec& trainer = spec_.trainer();
  return StreamOf(trainer.has_epochs()
                      ? dataset_.LengthOfEpochs(trainer.epochs())
                      : kEndless);
}

bool JobInputs::ratio_is_auto() const {
  return spec_.data().packing_ratio().string_value() == "auto";
}

Profile JobInputs::ProfileRank(int rank) const {
  ProfileOptions options{.row_length = spec_.data().max_seq_len(),
                         .rows_per_step = spec_.trainer().batch_size(),
                         .rank = rank,
                         .ranks = spec_.resources().ranks()};
  if (spec_.data().has_max_packing_ratio()) {
    options.max_ratio = spec_.data().max_packing_ratio();
  }
  return ProfilePacking(OneEpoch(), options);
}

PlanOptions JobInputs::Packing(double auto_ratio) const {
  PlanOptions options{.row_length = spec_.data().max_seq_len(),
                      .rows_per_step = spec_.trainer().batch_size(),
                      .seed = static_cast<uint64_t>(spec_.trainer().seed())};
  if (ratio_is_auto()) {
    options.ratio = auto_ratio;
  } else if (spec_.data().packing_ratio().has_number_value()) {
    options.ratio = spec_.data().packing_ratio().number_value();
  }
  return options;
}

int64_t JobInputs::CountSteps(const PlanOptions& packing,
                              const PlannerState& state,
                              PlanTotals done) const {
  const v1::TrainerSpec& trainer = spec_.trainer();
  if (trainer.has_train_steps()) return trainer.train_steps();
  const int64_t tokens = trainer.has_train_tokens()
                             ? trainer.train_tokens() - done.tokens
                             : kEndless;
  return done.steps + DryRun(Planner(WholeJob(), packing, state), tokens).steps;
}

v1::StreamState JobInputs::RecordStream(
    const PlannerState& state, const std::vector<int64_t>& skipped) const {
  v1::StreamState stream;
  stream.set_position(state.position);
  for (const Row& row : state.waiting) {
    v1::StreamState::Row& entry = *stream.add_waiting();
    for (const Item& item : row.items) entry.add_positions(item.position);
  }
  for (const Item& item : state.loose) {
    stream.mutable_loose()->add_positions(item.position);
  }
  stream.mutable_skipped()->mutable_positions()->Add(skipped.begin(),
                                                     skipped.end());
  dataset_.Record(stream);
  return stream;
}

PlannerState JobInputs::RestorePlanner(const v1::StreamState& stream) const {
  const auto restore = [&](const v1::StreamState::Row& entry) {
    Row row;
    for (const int64_t position : entry.positions()) {
      row.Add({position, dataset_.At(position).Length()});
    }
    return row;
  };
  PlannerState state{.position = stream.position(),
                     .loose = restore(stream.loose()).items};
  std::ranges::transform(stream.waiting(), std::back_inserter(state.waiting),
                         restore);
  return state;
}

double JobInputs::Padding(int64_t tokens, int64_t rows) const {
  return 1 - static_cast<double>(tokens) / rows / spec_.data().max_seq_len();
}

}  // namespace traind
