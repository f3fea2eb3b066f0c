#include "worker/train/job_inputs.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/spec.h"
#include "kernels/cpu/bf16_instructions.h"
#include "worker/dist/progress_counters.h"

namespace traind {
namespace {

absl::Status CheckBf16Variable() {
  const char* variable = kernels::cpu::kBf16InstructionsVariable;
  const char* name = std::getenv(variable);
  if (name == nullptr || kernels::cpu::ParseBf16Instructions(name))
    return absl::OkStatus();
  return Failure(variable, ": expected none, avx512_bf16 or amx, not '", name,
                 "'");
}

absl::Status CheckStateFits(const v1::JobSpec& job, const Ancestor& parent) {
  const v1::TrainerSpec& trainer = job.trainer();
  constexpr char kKey[] = "trainer.keep_optimizer_state: ";
  if (parent.checkpoint.empty()) {
    return Failure(kKey,
                   "model.from has no checkpoint of its model; name the job as "
                   "job:ID, or download it with --checkpoints");
  }
  const bool had_lora = parent.manifest.spec().model().has_lora();
  if (had_lora != job.model().has_lora() ||
      (had_lora && Exists(parent.model / kConfigFile))) {
    return BadSpec(kKey,
                   had_lora ? "the earlier job's state is that of its adapter; "
                              "name that as model.from, and give model.lora"
                            : "the earlier job had no adapter");
  }
  const auto state_of = [](const v1::TrainerSpec& spec) {
    return absl::StrCat(absl::StripPrefix(spec.optimizer().type(), "paged_"),
                        " in ", spec.precision());
  };
  const std::string earlier = state_of(parent.manifest.spec().trainer());
  if (earlier == state_of(trainer)) return absl::OkStatus();
  return BadSpec(kKey, "the earlier job had ", earlier, ", and this one has ",
                 state_of(trainer));
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobInputs>> JobInputs::Open(
    v1::JobSpec spec, const Notify& notify, const v1::Manifest* checkpoint,
    const v1::PathRules* rules) {
  RETURN_IF_ERROR(CheckBf16Variable());
  if (checkpoint != nullptr) {
    RETURN_IF_ERROR(CheckResumable(spec, *checkpoint));
    const v1::JobSpec& saved = checkpoint->spec();
    v1::TrainerSpec& trainer = *spec.mutable_trainer();
    if (!trainer.has_micro_batch_size() ||
        trainer.micro_batch_size() ==
            checkpoint->submitted_spec().trainer().micro_batch_size())
      trainer.set_micro_batch_size(saved.trainer().micro_batch_size());
    spec.mutable_model()->set_revision(saved.model().revision());
    spec.mutable_model()->set_tokenizer_revision(
        saved.model().tokenizer_revision());
    if (spec.output().dtype().empty())
      spec.mutable_output()->set_dtype(saved.output().dtype());
  }
  std::unique_ptr<JobInputs> inputs(new JobInputs);
  RETURN_IF_ERROR(inputs->FindAncestors(spec, checkpoint, rules));
  v1::ModelSpec model = spec.model();
  if (!inputs->parent_.model.empty())
    model.set_from(inputs->parent_.model.string());
  if (model.tokenizer().starts_with('/') && IsFolder(model.tokenizer())) {
    ASSIGN_OR_RETURN(
        const Ancestor owner,
        Annotate(FindAncestor(model.tokenizer(), /*pre_anneal=*/false),
                 "model.tokenizer"));
    model.set_tokenizer(owner.model.string());
  }
  ASSIGN_OR_RETURN(
      inputs->model_,
      OpenModel(
          model, notify,
          {.revision = checkpoint != nullptr ? checkpoint->base_commit() : "",
           .rules = rules}));
  spec.mutable_model()->set_revision(inputs->model_.commit);
  if (!model.tokenizer().empty())
    spec.mutable_model()->set_tokenizer_revision(
        inputs->model_.tokenizer.commit);
  if (checkpoint != nullptr &&
      checkpoint->model_crc32c() != inputs->model_.checksum) {
    return Failure(
        "model: its config.json has changed since the job's "
        "checkpoint; put it back, or choose another --output-dir");
  }
  const Architecture& architecture = inputs->model_.architecture;
  if (spec.model().has_config()) {
    auto& config = *spec.mutable_model()->mutable_config()->mutable_fields();
    config["vocab_size"].set_number_value(architecture.vocab_size);
  }
  v1::DataSpec& data = *spec.mutable_data();
  if (!data.has_max_seq_len()) {
    data.set_max_seq_len(
        std::min<int64_t>(architecture.max_position_embeddings, 4096));
  }
  if (data.max_seq_len() > architecture.max_position_embeddings) {
    return BadSpec("data.max_seq_len: is ", data.max_seq_len(),
                   ", and the model takes at most ",
                   architecture.max_position_embeddings);
  }
  inputs->flops_ = FlopCounts(architecture);
  inputs->spec_ = std::move(spec);
  return inputs;
}

absl::Status JobInputs::LoadData(const Notify& notify,
                                 const v1::Manifest* checkpoint) {
  ASSIGN_OR_RETURN(dataset_, Dataset::Load(spec_, model_.tokenizer,
                                           model_.architecture.vocab_size,
                                           notify, inherited_));
  if (checkpoint != nullptr) {
    ASSIGN_OR_RETURN(weights_changed_, dataset_.Resume(checkpoint->stream()));
  }
  if (const auto templates = dataset_.Templates(); !templates.empty()) {
    std::vector<int32_t> stops(templates.size());
    std::ranges::transform(templates, stops.begin(), &ChatTemplate::stop_token);
    RETURN_IF_ERROR(ExportChatTemplate(templates[0]->jinja, stops, model_));
  }
  return CheckHeldOut();
}

absl::Status JobInputs::FindAncestors(const v1::JobSpec& spec,
                                      const v1::Manifest* checkpoint,
                                      const v1::PathRules* rules) {
  const std::string& model = spec.model().from();
  if (model.starts_with('/')) {
    ASSIGN_OR_RETURN(parent_,
                     Annotate(FindAncestor(model, FromPreAnneal(spec.model())),
                              "model.from"));
  }
  const std::string& from = spec.replay().from();
  if (checkpoint != nullptr) {
    // Those jobs may have trained on since.
    seen_before_ = checkpoint->seen_before();
    inherited_ = checkpoint->inherited();
  } else {
    if (spec.trainer().keep_optimizer_state())
      RETURN_IF_ERROR(CheckStateFits(spec, parent_));
    seen_before_ = parent_.Seen();
    if (from.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const Ancestor replayed,
        Annotate(FindAncestor(from, /*pre_anneal=*/false), "replay.from"));
    // The model may be from before that job's end.
    const bool same_job =
        FromPreAnneal(spec.model()) &&
        FindAncestor(model, /*pre_anneal=*/false)
                .value_or(Ancestor())
                .manifest.job_id() == replayed.manifest.job_id();
    inherited_ = same_job ? seen_before_ : replayed.Seen();
    if (inherited_.empty())
      return Failure("replay.from: ", from,
                     " has no record of what a job trained on");
  }
  return Annotate(CheckHistory(inherited_, rules), "replay.from");
}

absl::Status JobInputs::CheckHeldOut() const {
  const std::vector<Source>& sets = dataset_.held_out();
  if (IsAuto(spec_.replay().fraction()) &&
      (sets.empty() || !dataset_.IsReplayed(sets.back()))) {
    return BadSpec(
        "replay.fraction: `auto` needs a held-out set of the older data; give "
        "a replayed source an eval_fraction, or list one under replay.eval");
  }
  const v1::EvalSpec& eval = spec_.eval();
  if (sets.empty() && (eval.has_early_stopping() || eval.keep_best())) {
    return BadSpec(
        "eval: early_stopping and keep_best need data.eval, or a source with "
        "an eval_fraction");
  }
  std::vector<std::string> names(sets.size());
  std::ranges::transform(sets, names.begin(),
                         [](const Source& set) { return set.spec().name(); });
  if (eval.monitor().empty() || std::ranges::count(names, eval.monitor()) > 0)
    return absl::OkStatus();
  return BadSpec("eval.monitor: there is no held-out set '", eval.monitor(),
                 "'; ", SuggestFrom(eval.monitor(), names));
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
  return IsAuto(spec_.data().packing_ratio());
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

std::vector<Row> JobInputs::RowsOf(int rank, std::vector<Row> rows) const {
  // Lengths do not tell how many tokens are trained.
  const auto work = [&](int length) {
    return flops_.OfSegment(length) + flops_.per_target * length;
  };
  return ShareOfRank(std::move(rows), rank, spec_.resources().ranks(), work);
}

void JobInputs::RecordStream(const PlannerState& state,
                             v1::Manifest& manifest) const {
  v1::StreamState stream;
  *stream.mutable_skipped() = manifest.stream().skipped();
  stream.set_position(state.position);
  for (const Row& row : state.waiting) {
    v1::StreamState::Row& entry = *stream.add_waiting();
    for (const Item& item : row.items) entry.add_positions(item.position);
  }
  for (const Item& item : state.loose) {
    stream.mutable_loose()->add_positions(item.position);
  }
  dataset_.Record(stream);
  *manifest.mutable_seen_before() = seen_before_;
  *manifest.mutable_inherited() = inherited_;
  *manifest.mutable_seen() = dataset_.Seen(stream, seen_before_);
  for (v1::SeenSource& seen : *manifest.mutable_seen()) {
    if (seen.job_id().empty()) seen.set_job_id(manifest.job_id());
  }
  *manifest.mutable_stream() = std::move(stream);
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
