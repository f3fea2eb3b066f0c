#include "worker/job/job.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/base/text.h"
#include "common/job/manifest.h"
#include "common/spec/location.h"
#include "common/spec/size_limits.h"
#include "common/spec/spec.h"
#include "common/spec/task_spec.h"
#include "common/spec/validate.h"
#include "google/protobuf/util/message_differencer.h"
#include "kernels/cpu/bf16_instructions.h"
#include "worker/data/formats/files.h"
#include "worker/data/inheritance.h"
#include "worker/job/generated_replay.h"
#include "worker/job/remembered_prompt.h"
#include "worker/job/replay_epochs.h"
#include "worker/job/teacher.h"
#include "worker/job/trained_tokens.h"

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

// Replaces each output folder that `model` names with the model inside it.
absl::StatusOr<v1::ModelSpec> LocateModel(v1::ModelSpec model,
                                          const Ancestor& parent) {
  if (!parent.model.empty()) model.set_from(parent.model.string());
  if (Location::Parse(model.tokenizer()).is_absolute_path() &&
      IsFolder(model.tokenizer())) {
    ASSIGN_OR_RETURN(
        const Ancestor owner,
        Annotate(FindAncestor(model.tokenizer(), /*pre_anneal=*/false),
                 "model.tokenizer"));
    model.set_tokenizer(owner.model.string());
  }
  return model;
}

// Fails if a key needs a held-out set that the job does not have.
absl::Status CheckHeldOut(const ResolvedSpec& spec, const Dataset& dataset) {
  const std::vector<Source>& sets = dataset.held_out();
  if (IsAuto(spec.replay().fraction()) &&
      (sets.empty() || !dataset.IsReplayed(sets.back()))) {
    return BadSpec(
        "replay.fraction: `auto` needs a held-out set of the older data; give "
        "a replayed source an eval_fraction, or list one under replay.eval");
  }
  const v1::EvalSpec& eval = spec.eval();
  if (sets.empty() && eval.tasks().empty() &&
      (eval.has_early_stopping() || eval.keep_best())) {
    return BadSpec(
        "eval: early_stopping and keep_best need data.eval, or a source with "
        "an eval_fraction, or eval.tasks");
  }
  std::vector<std::string> names(sets.size());
  std::ranges::transform(sets, names.begin(),
                         [](const Source& set) { return set.spec().name(); });
  for (const v1::TaskSpec& task : eval.tasks()) names.push_back(task.name());
  if (eval.monitor().empty() || std::ranges::count(names, eval.monitor()) > 0)
    return absl::OkStatus();
  return BadSpec("eval.monitor: there is no held-out set ",
                 eval.tasks().empty() ? "'" : "or task '", eval.monitor(),
                 "'; ", SuggestFrom(eval.monitor(), names));
}

// The mean length comes from samples that are spread over the first epoch.
SizeFacts MeasureSize(const Job& job) {
  constexpr int64_t kMostMeasured = 10'000;
  const int64_t samples = job.dataset.LengthOfEpochs(1);
  const int64_t measured = std::min(samples, kMostMeasured);
  const int64_t stride = samples / measured;
  double tokens = 0;
  for (int64_t i = 0; i < measured; ++i) {
    // An even stride could keep in step with the replayed samples.
    tokens += job.dataset.At(i * samples / measured + i % stride).Length();
  }
  return {.samples = samples,
          .mean_length = tokens / measured,
          .hidden_size = job.model.architecture.hidden_size,
          .earlier = job.lineage.parent.manifest.spec().trainer()};
}

// Fills in the defaults that follow from the data, unless the job resumes.
absl::Status ChooseFromData(bool resumes, Job& job, v1::JobSpec& spec) {
  const bool generates = spec.replay().has_generate();
  if (generates)
    RETURN_IF_ERROR(StandInForSamples(spec, job.dataset, job.chosen));
  if (resumes) return absl::OkStatus();
  ApplyReplayEpochs(spec, job.dataset);
  const SizeFacts size = MeasureSize(job);
  std::ranges::move(ChooseDefaults(size, spec), std::back_inserter(job.chosen));
  RETURN_IF_ERROR(
      CheckStepSize(spec, job.spec.row_length() / size.mean_length));
  if (!generates) return absl::OkStatus();
  ChooseSampleCount(job.dataset, size.mean_length, spec, job.chosen);
  return StandInForSamples(spec, job.dataset, job.chosen);
}

absl::Status LoadGenerated(const GeneratedSamples& generated,
                           const Notify& notify, Job& job) {
  const v1::GenerateSpec& generate = job.spec.replay().generate();
  if (!generated) {
    if (generate.prompts().empty()) return absl::OkStatus();
    return Annotate(ReadPromptsFor(job.model, generate.prompts(),
                                   /*given=*/std::nullopt, /*flag=*/"", notify)
                        .status(),
                    "replay.generate.prompts");
  }
  ASSIGN_OR_RETURN(const Path path,
                   Annotate(generated(job), "replay.generate"));
  const double held_out = HeldOutSamples(generate);
  return job.dataset.LoadGenerated(
      path, held_out / (held_out + generate.samples()), job.spec.data(),
      job.model.tokenizer, job.model.architecture.vocab_size, notify);
}

// A syntax error must not wait for the sources before it to be tokenized.
absl::Status CheckTemplatesOf(v1::JobSpec spec) {
  const auto check = [](const std::string& key, const v1::SourceSpec& source) {
    const absl::Status status = CheckRowTemplates(source);
    return status.ok() ? status : BadSpec(key, ".", status.message());
  };
  for (const auto& [key, source] : SourcesOf(spec))
    RETURN_IF_ERROR(check(key, *source));
  for (int i = 0; i < spec.eval().tasks_size(); ++i) {
    RETURN_IF_ERROR(check(absl::StrCat("eval.tasks[", i, "]"),
                          SourceOf(spec.eval().tasks(i))));
  }
  return absl::OkStatus();
}

// Returns the task as the checkpoint has it, if the job started with it so.
const v1::TaskSpec* SavedTask(v1::TaskSpec task,
                              const v1::Manifest* checkpoint) {
  if (checkpoint == nullptr) return nullptr;
  const auto named = [&](const v1::JobSpec& spec) -> const v1::TaskSpec* {
    const auto& tasks = spec.eval().tasks();
    const auto found =
        std::ranges::find(tasks, task.name(), &v1::TaskSpec::name);
    return found == tasks.end() ? nullptr : &*found;
  };
  const v1::TaskSpec* saved = named(checkpoint->spec());
  const v1::TaskSpec* submitted = named(checkpoint->submitted_spec());
  if (saved == nullptr || submitted == nullptr) return nullptr;
  // The job has pinned the path's revision since.
  if (task.path() == saved->path()) task.set_path(submitted->path());
  return google::protobuf::util::MessageDifferencer::Equals(task, *submitted)
             ? saved
             : nullptr;
}

// The questions are asked with the template that the export will carry. `given`
// holds `data.train` as it was before it was loaded.
absl::Status LoadTasksOf(Job& job, const SourceSpecs& given,
                         const v1::Manifest* checkpoint, const Notify& notify) {
  v1::JobSpec spec = job.spec.proto();
  const Inheritance inheritance{spec.data(), BuiltInFetchers(), notify};
  for (int i = 0; i < spec.eval().tasks_size(); ++i) {
    v1::TaskSpec& task = *spec.mutable_eval()->mutable_tasks(i);
    RETURN_IF_ERROR(inheritance.ToTask(absl::StrCat("eval.tasks[", i, "]"),
                                       {given, spec.data().train()},
                                       SavedTask(task, checkpoint), task));
  }
  const std::vector<const ChatTemplate*> templates = job.dataset.Templates();
  ASSIGN_OR_RETURN(
      job.tasks, LoadTasks(*spec.mutable_eval(), job.model,
                           templates.empty() ? nullptr : templates[0], notify));
  job.spec = ResolvedSpec(std::move(spec));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> OpenJob(ResolvedSpec spec,
                                             const Notify& notify,
                                             const v1::Manifest* checkpoint,
                                             const v1::PathRules* rules,
                                             const OutputFolder* output) {
  RETURN_IF_ERROR(CheckBf16Variable());
  RETURN_IF_ERROR(CheckTemplatesOf(spec.proto()));
  if (checkpoint != nullptr) {
    RETURN_IF_ERROR(CheckResumable(spec.proto(), *checkpoint));
    spec = spec.ForCheckpoint(checkpoint->spec(), checkpoint->submitted_spec());
  }
  RETURN_IF_ERROR(CheckSizeLimits(spec.proto(), checkpoint != nullptr
                                                    ? checkpoint->spec()
                                                    : v1::JobSpec()));
  ASSIGN_OR_RETURN(Lineage lineage,
                   FindLineage(spec.proto(), checkpoint, rules, output));
  ASSIGN_OR_RETURN(const v1::ModelSpec located,
                   LocateModel(spec.model(), lineage.parent));
  ASSIGN_OR_RETURN(
      ModelSource model,
      OpenModel(
          located, notify,
          {.revision = checkpoint != nullptr ? checkpoint->base_commit() : "",
           .rules = rules},
          IsFirstReader(spec.data())));
  if (spec.model().has_lora()) {
    v1::JobSpec filled = spec.proto();
    *filled.mutable_model()->mutable_lora() = model.lora_spec;
    if (model.adapter && checkpoint == nullptr)
      RETURN_IF_ERROR(ValidateSpec(filled));
    spec = ResolvedSpec(std::move(filled));
  }
  if (model.stored_in_4_bits && !spec.model().has_lora()) {
    return BadSpec(
        "model.from: the checkpoint is in 4 bits, and such weights cannot be "
        "trained; add `lora: {}` for QLoRA, or start from the model's 16-bit "
        "checkpoint");
  }
  if (model.adapter && model.adapter->trained_in_nf4 &&
      !model.architecture.quantization) {
    model.notices.emplace_back(
        "Notice: the adapter in model.from was trained on a base in nf4, and "
        "this job does not round the base; see model.quantize");
  }
  if (checkpoint != nullptr && checkpoint->model_crc32c() != model.checksum) {
    return Failure(
        "model: its config.json has changed since the job's "
        "checkpoint; put it back, or run a new job with another --output-dir");
  }
  ModelFacts facts{
      .vocab_size = model.architecture.vocab_size,
      .max_position_embeddings = model.architecture.max_position_embeddings,
      .commit = model.commit,
      .tokenizer_commit = model.tokenizer.commit};
  std::optional<ModelSource> teacher;
  if (spec.objective() == ObjectiveType::kDistill) {
    ASSIGN_OR_RETURN(teacher,
                     OpenTeacher(spec.proto(), model, notify, rules,
                                 checkpoint != nullptr ? output : nullptr));
    facts.teacher_commit = teacher->commit;
    facts.max_position_embeddings =
        std::min(facts.max_position_embeddings,
                 teacher->architecture.max_position_embeddings);
  }
  ASSIGN_OR_RETURN(spec, spec.ForModel(facts));
  return std::make_unique<Job>(Job{.spec = std::move(spec),
                                   .model = std::move(model),
                                   .teacher = std::move(teacher),
                                   .lineage = std::move(lineage)});
}

absl::Status LoadJobData(Job& job, const Notify& notify,
                         const v1::Manifest* checkpoint,
                         const GeneratedSamples& generated) {
  v1::JobSpec spec = job.spec.proto();
  const SourceSpecs given = spec.data().train();
  ASSIGN_OR_RETURN(
      job.dataset,
      Dataset::Load(
          spec, job.model.tokenizer, job.model.architecture.vocab_size, notify,
          job.lineage.inherited, BuiltInFetchers(), job.lineage.places,
          checkpoint != nullptr ? &checkpoint->spec() : nullptr));
  RETURN_IF_ERROR(ChooseFromData(checkpoint != nullptr, job, spec));
  job.spec = ResolvedSpec(std::move(spec));
  if (job.spec.replay().has_generate())
    RETURN_IF_ERROR(LoadGenerated(generated, notify, job));
  ApplyReplayEpochs(job.spec.proto(), job.dataset);
  if (checkpoint != nullptr) {
    ASSIGN_OR_RETURN(job.source_weights_changed,
                     job.dataset.Resume(checkpoint->stream()));
  }
  if (const auto templates = job.dataset.Templates(); !templates.empty())
    ExportChatTemplate(templates[0]->jinja, templates[0]->tool_use, job.model);
  RETURN_IF_ERROR(ExportStopTokens(StopTokensOf(job), job.model));
  RETURN_IF_ERROR(ExportPrompt(job.spec.data(), job.model));
  RETURN_IF_ERROR(ChooseTokenRows(job, checkpoint));
  RETURN_IF_ERROR(LoadTasksOf(job, given, checkpoint, notify));
  return CheckHeldOut(job.spec, job.dataset);
}

bool WasChosen(const Job& job, std::string_view key) {
  return std::ranges::count(job.chosen, key, &ChosenValue::key) > 0;
}

uint32_t ChecksumOfInputs(const Job& job) {
  std::string all;
  for (const auto& [name, contents] : job.model.export_files) all += contents;
  for (const Source* source : job.dataset.TrainingSources())
    absl::StrAppend(&all, " ", source->content_hash());
  for (const Source& set : job.dataset.held_out())
    absl::StrAppend(&all, " ", set.content_hash());
  for (const Task& task : job.tasks)
    absl::StrAppend(&all, " ", task.Checksum());
  return static_cast<uint32_t>(absl::ComputeCrc32c(all));
}

}  // namespace traind
