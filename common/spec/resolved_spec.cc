#include "common/spec/resolved_spec.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "common/spec/dataset_url.h"
#include "common/spec/location.h"
#include "common/spec/objective_spec.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/spec.h"
#include "common/spec/step_keys.h"
#include "common/spec/task_spec.h"
#include "common/spec/training_defaults.h"
#include "common/spec/validate.h"

namespace traind {
namespace {

constexpr int64_t kLongestDefaultRow = 4096;
// A job evaluates this often if it needs evaluations and does not say when.
constexpr int64_t kDefaultEvaluations = 20;

void Default(std::string* value, std::string_view fallback) {
  if (value->empty()) *value = fallback;
}

// Returns the name of a file without its extensions, or that of a folder.
std::string StemOf(const std::string& reference) {
  Path path = reference;
  if (const auto url = DatasetUrl::Parse(reference); url.ok())
    path = Path(url->id) / url->path;
  // A glob, or a folder with its slash, is named after the folder.
  if (!path.has_filename() || absl::StrContains(path.filename().string(), '*'))
    path = path.parent_path();
  return WithoutCompression(path).stem();
}

// Names each source and each task after its file. If that name is taken, a task
// adds its metric, and either adds a number.
void NameSourcesAndTasks(v1::JobSpec& spec) {
  std::set<std::string> taken;
  if (spec.replay().has_generate()) taken.insert(kGeneratedSource);
  const auto take = [&](const std::string& stem) {
    std::string name = stem;
    for (int n = 2; !taken.insert(name).second; ++n)
      name = absl::StrCat(stem, "-", n);
    return name;
  };
  for (const auto& [key, source] : SourcesOf(spec))
    taken.insert(source->name());
  for (const v1::TaskSpec& task : spec.eval().tasks())
    taken.insert(task.name());
  for (const auto& [key, source] : SourcesOf(spec)) {
    if (source->name().empty()) source->set_name(take(StemOf(source->path())));
  }
  for (v1::TaskSpec& task : *spec.mutable_eval()->mutable_tasks()) {
    if (!task.name().empty()) continue;
    const std::string stem = StemOf(task.path());
    task.set_name(
        take(taken.contains(stem) ? stem + "-" + task.metric() : stem));
  }
}

// Gives each source what the job has recorded for it: the revision of a URL,
// and what decides its chat template's text.
void KeepSourceDecisions(v1::JobSpec saved, v1::JobSpec& spec) {
  const auto keep = [](const std::string& pinned, std::string& reference) {
    if (Location::Parse(pinned).is_supported_url()) reference = pinned;
  };
  const auto before = SourcesOf(saved);
  const auto now = SourcesOf(spec);
  for (size_t i = 0; i < std::min(before.size(), now.size()); ++i) {
    keep(before[i].second->path(), *now[i].second->mutable_path());
    keep(before[i].second->labels(), *now[i].second->mutable_labels());
    Default(now[i].second->mutable_template_date(),
            before[i].second->template_date());
    // The first reader took a built-in template for the model's own.
    if (saved.data().reader_version() < 2)
      Default(now[i].second->mutable_template_(),
              before[i].second->template_());
  }
}

// The job may have taken its settings from the adapter that it started from.
void KeepLoraSettings(const v1::ModelSpec& saved, v1::ModelSpec& model) {
  if (!saved.has_lora() || !model.has_lora()) return;
  v1::LoraSpec lora = saved.lora();
  lora.set_merge(model.lora().merge());
  *lora.mutable_trainable_token_indices() =
      model.lora().trainable_token_indices();
  *model.mutable_lora() = std::move(lora);
}

// A task on the hub stays at the revision that the job has recorded, unless the
// user has named another file since.
void KeepTaskRevisions(const v1::EvalSpec& saved, const v1::EvalSpec& submitted,
                       v1::EvalSpec& eval) {
  const int count =
      std::min({saved.tasks_size(), submitted.tasks_size(), eval.tasks_size()});
  for (int i = 0; i < count; ++i) {
    if (eval.tasks(i).path() == submitted.tasks(i).path() &&
        eval.tasks(i).name() == saved.tasks(i).name() &&
        Location::Parse(saved.tasks(i).path()).is_supported_url())
      eval.mutable_tasks(i)->set_path(saved.tasks(i).path());
  }
}

void FillService(v1::JobSpec& spec) {
  spec.set_priority(spec.priority());
  if (!spec.has_max_restarts()) spec.set_max_restarts(3);
  v1::CheckpointSpec& checkpoint = *spec.mutable_checkpoint();
  if (!checkpoint.has_every_steps() && !checkpoint.has_every_epochs())
    Default(checkpoint.mutable_every(), "30m");
  if (!checkpoint.has_keep() && !checkpoint.keep_all()) checkpoint.set_keep(3);
  v1::TimeoutsSpec& timeouts = *spec.mutable_timeouts();
  Default(timeouts.mutable_heartbeat(), "20s");
  Default(timeouts.mutable_progress(), "30m");
  Default(timeouts.mutable_stop(), "10m");
  Default(timeouts.mutable_orphan(), "30m");
}

void FillData(v1::DataSpec& data) {
  if (!data.has_shuffle()) data.set_shuffle(true);
  Default(data.mutable_overlong(), "truncate");
  Default(data.mutable_on_bad_record(), "fail");
  Default(data.mutable_attention(), "document");
  Default(data.mutable_weight_by(), "samples");
  if (OnBadRecordOf(data) == OnBadRecord::kSkip &&
      !data.has_max_skipped_fraction()) {
    data.set_max_skipped_fraction(0.01);
  }
}

void FillReplay(const v1::DataSpec& data, v1::ReplaySpec& replay) {
  Default(replay.mutable_unit(), "samples");
  const bool weighted =
      !replay.sources().empty() && replay.sources(0).has_weight();
  Default(replay.mutable_weight_by(),
          weighted || replay.has_epochs() ? "samples" : data.weight_by());
  if (IsAuto(replay.fraction())) {
    if (!replay.has_max_forgetting()) replay.set_max_forgetting(0.1);
    if (!replay.has_max_fraction())
      replay.set_max_fraction(std::max(0.5, replay.min_fraction()));
    if (!replay.has_min_fraction())
      replay.set_min_fraction(std::min(0.01, replay.max_fraction()));
  }
  if (!replay.has_fraction() && !replay.has_epochs())
    replay.mutable_fraction()->set_number_value(0.05);
  if (!replay.has_reshuffle()) replay.set_reshuffle(true);
  if (!replay.has_seed()) replay.set_seed(kDefaultReplaySeed);
  Default(replay.mutable_loss(),
          replay.has_generate() ? "kl" : "cross_entropy");
  if (replay.has_generate() && !replay.generate().has_temperature())
    replay.mutable_generate()->set_temperature(1);
}

void FillEval(v1::EvalSpec& eval) {
  if (!eval.has_max_tokens()) eval.set_max_tokens(kDefaultEvalTokens);
  for (v1::TaskSpec& task : *eval.mutable_tasks()) FillTask(task);
  if (!eval.has_early_stopping()) return;
  v1::EarlyStoppingSpec& stopping = *eval.mutable_early_stopping();
  if (!stopping.has_patience()) stopping.set_patience(3);
  stopping.set_min_delta(stopping.min_delta());
}

void FillTrainer(v1::TrainerSpec& trainer) {
  FillOptimizer(*trainer.mutable_optimizer());
  if (!trainer.has_max_grad_norm()) trainer.set_max_grad_norm(1);
  if (!trainer.has_seed()) trainer.set_seed(42);
  trainer.set_label_smoothing(trainer.label_smoothing());
  trainer.set_neftune_noise_alpha(trainer.neftune_noise_alpha());
}

}  // namespace

void FillLora(v1::LoraSpec& lora) {
  if (!lora.has_r()) lora.set_r(16);
  if (!lora.has_alpha()) lora.set_alpha(2.0 * lora.r());
  lora.set_dropout(lora.dropout());
  if (lora.target_modules().empty()) lora.add_target_modules(kAllLinear);
  lora.set_merge(lora.merge());
  lora.set_use_rslora(lora.use_rslora());
}

absl::Status CompleteSpec(v1::JobSpec& spec) {
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return BadSpec("spec: is over ", kMaxSpecBytes >> 10, " KiB");
  }
  if (spec.model().has_config()) {
    Default(spec.mutable_model()->mutable_tokenizer(), kBytesTokenizer);
  }
  if (spec.model().has_lora()) FillLora(*spec.mutable_model()->mutable_lora());
  Default(spec.mutable_output()->mutable_max_shard_size(), kDefaultShardSize);
  FillData(*spec.mutable_data());
  if (spec.has_replay()) FillReplay(spec.data(), *spec.mutable_replay());
  FillService(spec);
  FillTrainer(*spec.mutable_trainer());
  FillObjective(spec);
  FillKnownDefaults(spec);
  Default(spec.mutable_resources()->mutable_device(), "auto");
  FillEval(*spec.mutable_eval());
  NameSourcesAndTasks(spec);
  return ValidateSpec(spec);
}

absl::StatusOr<ResolvedSpec> ResolvedSpec::ForMachine(v1::JobSpec spec,
                                                      int gpus) {
  v1::ResourcesSpec& resources = *spec.mutable_resources();
  if (DeviceOf(spec) == DeviceType::kAuto)
    resources.set_device(gpus > 0 ? "cuda" : "cpu");
  const bool cuda = DeviceOf(spec) == DeviceType::kCuda;
  if (cuda && gpus == 0) {
    return BadSpec("resources.device: is cuda, but no GPU is visible");
  }
  if (!resources.has_ranks()) resources.set_ranks(cuda ? gpus : 1);
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  Default(trainer.mutable_precision(), cuda ? "bf16_mixed" : "fp32");
  if (!trainer.has_shard_optimizer()) {
    trainer.set_shard_optimizer(resources.ranks() > 1 ||
                                ShardSizeOf(spec).has_value());
  }
  RETURN_IF_ERROR(ValidateSpec(spec));
  return ResolvedSpec(std::move(spec));
}

ResolvedSpec ResolvedSpec::ForCheckpoint(const v1::JobSpec& saved,
                                         const v1::JobSpec& submitted) const {
  v1::JobSpec spec = spec_;
  FillSavedDefaults(saved, spec);
  // A micro-batch that shrank for lack of memory stays small, unless the user
  // has given another size since.
  if (!trainer().has_micro_batch_size() ||
      trainer().micro_batch_size() == submitted.trainer().micro_batch_size()) {
    spec.mutable_trainer()->set_micro_batch_size(
        saved.trainer().micro_batch_size());
  }
  spec.mutable_model()->set_revision(saved.model().revision());
  spec.mutable_model()->set_tokenizer_revision(
      saved.model().tokenizer_revision());
  if (!trainer().objective().teacher().empty()) {
    spec.mutable_trainer()->mutable_objective()->set_teacher_revision(
        saved.trainer().objective().teacher_revision());
  }
  KeepLoraSettings(saved.model(), *spec.mutable_model());
  KeepSourceDecisions(saved, spec);
  KeepTaskRevisions(saved.eval(), submitted.eval(), *spec.mutable_eval());
  Default(spec.mutable_output()->mutable_dtype(), saved.output().dtype());
  // The first release recorded no version.
  spec.mutable_data()->set_reader_version(
      std::max(saved.data().reader_version(), 1));
  return ResolvedSpec(std::move(spec));
}

absl::StatusOr<ResolvedSpec> ResolvedSpec::ForModel(
    const ModelFacts& model) const {
  v1::JobSpec spec = spec_;
  spec.mutable_model()->set_revision(model.commit);
  if (!spec.model().tokenizer().empty())
    spec.mutable_model()->set_tokenizer_revision(model.tokenizer_commit);
  if (!trainer().objective().teacher().empty()) {
    spec.mutable_trainer()->mutable_objective()->set_teacher_revision(
        model.teacher_commit);
  }
  if (spec.model().has_config()) {
    auto& config = *spec.mutable_model()->mutable_config()->mutable_fields();
    config["vocab_size"].set_number_value(model.vocab_size);
  }
  v1::DataSpec& data = *spec.mutable_data();
  if (!data.has_reader_version()) data.set_reader_version(kReaderVersion);
  if (!data.has_max_seq_len())
    data.set_max_seq_len(
        std::min(model.max_position_embeddings, kLongestDefaultRow));
  if (data.max_seq_len() > model.max_position_embeddings) {
    return BadSpec(
        "data.max_seq_len: is ", data.max_seq_len(), ", and the model",
        objective() == ObjectiveType::kDistill ? " or its teacher" : "",
        " takes at most ", model.max_position_embeddings);
  }
  return ResolvedSpec(std::move(spec));
}

void ResolveSource(const SourceFacts& facts, v1::SourceSpec& source) {
  if (facts.columns.ByteSizeLong() > 0)
    *source.mutable_columns() = facts.columns;
  if (facts.chat_template) {
    source.set_template_(*facts.chat_template);
    Default(source.mutable_template_date(), facts.template_date);
    Default(source.mutable_train_on(), "response");
  } else if (facts.holds_preferences) {
    Default(source.mutable_train_on(), "response");
  } else {
    Default(source.mutable_sample(),
            source.columns().input_ids().empty() ? "window" : "document");
  }
}

ResolvedSpec ResolvedSpec::WithShardedWeights(int dp_shard_size) const {
  v1::JobSpec spec = spec_;
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  trainer.set_shard_weights(true);
  if (dp_shard_size < ranks()) trainer.set_dp_shard_size(dp_shard_size);
  return ResolvedSpec(std::move(spec));
}

ResolvedSpec ResolvedSpec::ForTraining(const TrainingFacts& facts,
                                       const v1::JobSpec& saved) const {
  v1::JobSpec spec = spec_;
  spec.mutable_trainer()->set_micro_batch_size(facts.micro_batch_size);
  if (!model().has_lora() || model().lora().merge()) {
    const bool in_bf16 =
        (model().has_config() && precision() == Precision::kBf16) ||
        (facts.quantized && facts.weight_type == "fp32");
    Default(spec.mutable_output()->mutable_dtype(),
            in_bf16 ? "bf16" : facts.weight_type);
  }
  const bool needs_evaluations = IsAuto(replay().fraction()) ||
                                 eval().has_early_stopping() ||
                                 eval().keep_best();
  if (needs_evaluations && !HasInterval(eval())) {
    // The saved interval wins, as the number of steps may have changed since.
    spec.mutable_eval()->set_every_steps(
        saved.eval().has_every_steps()
            ? saved.eval().every_steps()
            : std::max<int64_t>(1, facts.total_steps / kDefaultEvaluations));
  }
  return ResolvedSpec(std::move(spec));
}

}  // namespace traind
