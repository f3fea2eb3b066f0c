// An attempt, from its last step on.

#include <vector>
#include "common/base/text.h"
#include "common/job/manifest.h"
#include "worker/model/export.h"
#include "worker/train/run.h"

namespace traind {
namespace {

using Reduction = ProcessGroup::Reduction;

// Returns the manifest of the weights that the model has afterwards.
absl::StatusOr<v1::Manifest> RevertToBest(Run& run) {
  const int64_t step = run.summary().best_step();
  if (step == 0 || step == run.state.step()) return run.state;
  const Notify notify = [&](const std::string& line) {
    run.reporter.Log(line);
  };
  ASSIGN_OR_RETURN(const std::optional<Checkpoint> best,
                   FindCheckpoint(run.output, run.assignment.attempt(),
                                  run.group, notify, step));
  if (!best) {
    run.Announce(absl::StrCat("Warning: the best checkpoint, of step ", step,
                              ", is gone; the model is that of the last step"));
    run.summary().clear_best_step();
    return run.state;
  }
  RETURN_IF_ERROR(LoadCheckpoint(*best, run.inputs.model().architecture.names,
                                 *run.optimizer));
  return best->manifest;
}

absl::Status Summarize(Run& run) {
  v1::Summary& summary = run.summary();
  ASSIGN_OR_RETURN(
      const std::vector<double> peak,
      run.group.AllReduce(std::vector{1.0 * run.device.PeakMemoryBytes()},
                          Reduction::kMax));
  summary.set_peak_memory_bytes(peak[0]);
  summary.set_trainable_parameters(CountElements(run.model.parameters().all()));
  summary.set_parameters(summary.trainable_parameters() +
                         CountElements(run.model.parameters().frozen()));
  summary.set_packing_ratio(
      run.packing.ratio.value_or(1.0 * summary.samples() / run.state.rows()));
  summary.set_padding(run.inputs.Padding(summary.tokens(), run.state.rows()));
  ASSIGN_OR_RETURN(
      const std::vector<double> state,
      run.group.AllReduce(std::vector{1.0 * run.optimizer->state_bytes()},
                          Reduction::kSum));
  summary.set_optimizer_state_bytes(state[0]);
  const int64_t fp32_bytes = (run.sharded() ? 1 : run.group.ranks()) *
                             sizeof(float) * summary.trainable_parameters();
  summary.set_optimizer_fp32_state_bytes(run.optimizer->states() * fp32_bytes);
  if (run.model.parameters().layout().precision == Precision::kBf16Mixed)
    summary.set_master_weight_bytes(fp32_bytes);
  return absl::OkStatus();
}

absl::Status WriteModel(const Run& run, NamedTensors weights,
                        const Merger* merger) {
  const v1::OutputSpec& options = run.spec.output();
  return WriteExport(
      {.weights = std::move(weights),
       .conversion = {WeightTypeNamed(options.dtype()), merger},
       .companions = run.inputs.model().ModelCompanions(options.dtype()),
       .max_shard_bytes = ParseBytes(options.max_shard_size()).value()},
      run.staging / "model", run.output.model());
}

// Only what is not there yet.
absl::Status WriteResults(Run& run, v1::Manifest manifest) {
  ASSIGN_OR_RETURN(const NamedTensors weights, run.optimizer->GatherWeights());
  if (!run.leads()) return absl::OkStatus();
  const ModelSource& source = run.inputs.model();
  if (!run.had_model) {
    manifest.clear_files();
    RETURN_IF_ERROR(WriteManifest(std::move(manifest), run.staging));
    RETURN_IF_ERROR(
        RenameDurably(run.staging / kManifestFile, run.output.manifest()));
    if (!source.architecture.frozen) return WriteModel(run, weights, nullptr);
    RETURN_IF_ERROR(WriteExport({.weights = weights,
                                 .conversion = {at::kFloat},
                                 .companions = source.AdapterCompanions(),
                                 .weights_file = kAdapterWeightsFile},
                                run.staging / "adapter", run.output.adapter()));
  }
  if (!run.spec.model().lora().merge() || Exists(run.output.model()))
    return absl::OkStatus();
  // The stored weights may be more precise than the frozen ones.
  ASSIGN_OR_RETURN(NamedTensors base,
                   ViewWeights(run.model.parameters().frozen(),
                               source.architecture.names, source.weights));
  const Merger merger(source.architecture, weights);
  return WriteModel(run, std::move(base), &merger);
}

}  // namespace

absl::Status FinishRun(Run& run) {
  for (const std::string& line :
       run.inputs.dataset().DescribeWraps(run.planner.position))
    run.Announce(line);
  ASSIGN_OR_RETURN(v1::Manifest manifest, RevertToBest(run));
  // Here an order to stop ends the process.
  ASSIGN_OR_RETURN(const std::optional<Scores> scores,
                   run.EvaluateHeldOut("of the trained model"));
  v1::Summary& summary = run.summary();
  NoteLatest(scores.value(), run.spec.replay(), summary);
  if (!run.spec.eval().has_every_steps() && !run.had_model)
    RETURN_IF_ERROR(run.Chart(*scores));
  if (summary.has_forgetting_within_budget() &&
      !summary.forgetting_within_budget()) {
    run.Announce(absl::StrCat(
        "Warning: replay.max_forgetting was not kept: forgetting ended at ",
        FormatShare(summary.forgetting()),
        "; raise replay.max_fraction, or lower trainer.learning_rate"));
  }
  if (summary.best_step() > 0 &&
      GainedNothing(*scores, run.spec.eval(), summary)) {
    run.Announce(
        "Warning: even the best step is no better than the model before "
        "training");
  }
  RETURN_IF_ERROR(Summarize(run));
  RETURN_IF_ERROR(WriteResults(run, std::move(manifest)));
  summary.set_peak_memory_bytes(std::max<int64_t>(
      summary.peak_memory_bytes(), run.device.PeakMemoryBytes()));
  return absl::OkStatus();
}

}  // namespace traind
