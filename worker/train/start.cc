// An attempt, up to its first step.

#include <algorithm>
#include <vector>
#include "absl/strings/str_join.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"
#include "worker/model/product.h"
#include "worker/model/weights.h"
#include "worker/optim/state_file.h"
#include "worker/train/notices.h"
#include "worker/train/run.h"

namespace traind {
namespace {

// If the spec needs evaluations and does not say how often.
constexpr int64_t kDefaultEvaluations = 20;

// Each rank reads the files for itself.
absl::Status RequireSame(ProcessGroup& group, uint32_t checksum,
                         std::string_view what) {
  ASSIGN_OR_RETURN(const std::vector<double> all, group.AllGather(checksum));
  if (std::ranges::count(all, checksum) == group.ranks())
    return absl::OkStatus();
  return Failure("the ranks read different ", what,
                 ", which changed while the job started; run it again");
}

absl::Status LoadBase(Run& run) {
  const ModelSource& source = run.inputs.model();
  const uint32_t checksum = Checksum(source.weights);
  RETURN_IF_ERROR(RequireSame(run.group, checksum, "weights"));
  if (run.checkpoint != nullptr &&
      checksum != run.checkpoint->manifest.base_crc32c()) {
    return Failure(
        "model.from: the weights under the adapter have changed since the "
        "job's checkpoint; put them back, or choose another --output-dir");
  }
  if (source.architecture.frozen) run.state.set_base_crc32c(checksum);
  RETURN_IF_ERROR(
      Annotate(LoadSource(source, run.model.parameters()), "model.from"));
  if (run.sizing.packs_frozen_weights) run.model.PackFrozenWeights();
  return absl::OkStatus();
}

absl::Status SetWeights(Run& run) {
  const ModelSource& source = run.inputs.model();
  if (source.files == nullptr || source.architecture.frozen)
    InitializeWeights(run.model.parameters(), run.spec.trainer().seed());
  if (source.files == nullptr) return absl::OkStatus();
  const Ancestor& parent = run.inputs.parent();
  if (parent.checkpoint == parent.model && !parent.model.empty()) {
    RETURN_IF_ERROR(
        Annotate(VerifyShare({parent.checkpoint, parent.manifest}, run.group),
                 "model.from: " + parent.model.string()));
  }
  RETURN_IF_ERROR(LoadBase(run));
  if (source.adapter)
    run.Announce(
        source.architecture.frozen
            ? "Going on with the adapter in model.from"
            : "The adapter in model.from is merged into its base model");
  if (!parent.manifest_folder.empty()) {
    run.Announce(absl::StrCat(
        "The model is that of job ", parent.manifest.job_id(), " after step ",
        parent.manifest.step(),
        run.spec.trainer().keep_optimizer_state() ? ", with its optimizer state"
                                                  : ""));
  }
  if (!run.spec.trainer().keep_optimizer_state()) return absl::OkStatus();
  return Annotate(LoadOptimizer(parent.checkpoint, *run.optimizer),
                  "trainer.keep_optimizer_state");
}

absl::Status StartAfresh(Run& run) {
  RETURN_IF_ERROR(SetWeights(run));
  const std::vector<double>& found = run.sizing.rank_ratios;
  run.summary().mutable_rank_ratios()->Add(found.begin(), found.end());
  if (!found.empty()) {
    run.Announce(absl::StrCat("Packing ratio ", run.sizing.ratio,
                              "; the ranks found ",
                              absl::StrJoin(found, ", ")));
  }
  run.packing = run.inputs.Packing(run.sizing.ratio);
  run.summary().set_packing_ratio(run.packing.ratio.value_or(0));
  run.RecountSteps();
  run.state.set_parent_job_id(run.inputs.parent().manifest.job_id());
  *run.state.mutable_submitted_spec() = run.assignment.spec();
  return absl::OkStatus();
}

absl::Status Resume(Run& run) {
  const Checkpoint& checkpoint = *run.checkpoint;
  if (run.inputs.model().architecture.frozen) RETURN_IF_ERROR(LoadBase(run));
  RETURN_IF_ERROR(
      Annotate(LoadCheckpoint(checkpoint, run.inputs.model().architecture.names,
                              *run.optimizer),
               checkpoint.folder.string()));
  run.state = checkpoint.manifest;
  run.state.clear_files();
  run.packing = run.inputs.Packing(run.sizing.ratio);
  run.planner = run.inputs.RestorePlanner(run.state.stream());
  run.Announce(run.had_model
                   ? "The job had finished; its model is left as it is"
                   : "Loaded the checkpoint " + checkpoint.folder.string());
  if (run.inputs.weights_changed() && !run.trained()) {
    run.RecountSteps();
    run.Announce(absl::StrCat("The sources' new weights hold from sample ",
                              run.planner.position, " of the stream"));
  }
  const v1::EvalSpec& before = run.state.spec().eval();
  const v1::EvalSpec& now = run.spec.eval();
  if (before.max_tokens() != now.max_tokens()) {
    run.Announce(
        "Warning: eval.max_tokens has changed, so the losses before and after "
        "training may be of different samples");
  }
  const bool same_contest = before.max_tokens() == now.max_tokens() &&
                            before.monitor() == now.monitor() &&
                            before.keep_best() == now.keep_best();
  if (!same_contest && !run.had_model) {
    run.state.clear_standing();
    run.summary().clear_best_step();
  }
  return absl::OkStatus();
}

void SettleEvaluations(Run& run) {
  v1::EvalSpec& eval = *run.spec.mutable_eval();
  const bool needed = IsAuto(run.spec.replay().fraction()) ||
                      eval.has_early_stopping() || eval.keep_best();
  if (!needed || eval.has_every_steps()) return;
  // The number of steps may have moved since the first start.
  const v1::EvalSpec& saved = run.state.spec().eval();
  eval.set_every_steps(
      saved.has_every_steps()
          ? saved.every_steps()
          : std::max<int64_t>(1, run.summary().steps() / kDefaultEvaluations));
}

absl::Status OpenOutput(Run& run) {
  if (!run.had_model) {
    RETURN_IF_ERROR(
        WriteFileAtomically(run.staging / "spec", FormatSpec(run.spec)));
    RETURN_IF_ERROR(RenameDurably(run.staging / "spec", run.output.spec()));
  }
  // The coordinator lacks the steps whose reports died with their rank.
  v1::JobEvent event;
  const auto report = [&](const v1::StepMetrics& metrics) {
    *event.mutable_metrics() = metrics;
    run.Report(event);
  };
  const int64_t kept = run.state.step() - run.state.has_unreported_step();
  const int64_t reported = run.assignment.reported_step();
  ASSIGN_OR_RETURN(run.metrics_file,
                   MetricsFile::Rewind(run.output.metrics(), run.staging, kept,
                                       reported, report));
  ASSIGN_OR_RETURN(
      run.tensorboard,
      TensorBoardFile::Create(run.output, run.assignment.attempt(),
                              run.checkpoint != nullptr ? kept + 1 : 0));
  if (run.state.step() > 0 || reported > 0) {
    v1::Resumption& resumed = *event.mutable_resumed();
    resumed.set_step(kept);
    resumed.set_previous_step(reported);
    resumed.set_checkpoint_step(run.state.step());
    run.Report(event);
  }
  return absl::OkStatus();
}

void ReportOutline(Run& run) {
  v1::JobEvent event;
  v1::Outline& outline = *event.mutable_outline();
  outline.set_packing_ratio(run.packing.ratio.value_or(0));
  for (const ProfileEntry& entry : run.sizing.profile) {
    v1::Outline::Trial& trial = *outline.add_profile();
    trial.set_ratio(entry.ratio);
    trial.set_padding(entry.padding);
    trial.set_waste(entry.waste);
  }
  *outline.mutable_eval() = run.summary().eval();
  outline.set_eval_every_steps(run.spec.eval().every_steps());
  run.Report(event);
}

}  // namespace

absl::Status StartRun(Run& run) {
  if (run.leads()) {
    for (const std::string& line : run.inputs.Describe()) run.Announce(line);
    for (const std::string& line : Notices(run.inputs)) run.Announce(line);
  }
  RETURN_IF_ERROR(RequireSame(run.group, run.inputs.Checksum(),
                              "data, configs or tokenizers"));
  ASSIGN_OR_RETURN(
      const std::vector<double> rate,
      run.group.AllReduce(
          std::vector{MeasureGemmRate(run.device, run.model.compute_type())},
          ProcessGroup::Reduction::kSum));
  run.gemm_rate = rate[0];
  ASSIGN_OR_RETURN(run.optimizer,
                   Optimizer::Create(run.TrainerWithinMemory(),
                                     {run.model.parameters(), run.device,
                                      run.sharded() ? &run.group : nullptr},
                                     run.staging));
  RETURN_IF_ERROR(run.checkpoint != nullptr ? Resume(run) : StartAfresh(run));
  if (run.had_model && !run.trained()) {
    return Failure(
        run.output.result().string(),
        " exists and would be overwritten; choose another --output-dir");
  }
  SettleEvaluations(run);
  *run.state.mutable_spec() = run.spec;
  run.state.set_job_id(run.assignment.job_id());
  run.state.set_attempt(run.assignment.attempt());
  run.state.set_threads(run.threads);
  const ModelSource& source = run.inputs.model();
  run.state.set_model_crc32c(source.checksum);
  if (source.adapter) run.state.set_base_commit(source.files->commit());
  run.summary().set_job_id(run.assignment.job_id());
  if (run.leads()) RETURN_IF_ERROR(OpenOutput(run));
  if (run.checkpoint == nullptr) {
    // Here an order to stop ends the process.
    ASSIGN_OR_RETURN(const std::optional<Scores> scores,
                     run.EvaluateHeldOut("before training"));
    NoteStart(scores.value(), run.summary());
    RETURN_IF_ERROR(run.Chart(*scores));
  }
  ReportOutline(run);
  return absl::OkStatus();
}

}  // namespace traind
