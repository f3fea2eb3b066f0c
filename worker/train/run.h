#ifndef WORKER_TRAIN_RUN_H_
#define WORKER_TRAIN_RUN_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "worker/model/decoder.h"
#include "worker/optim/optimizer.h"
#include "worker/train/metrics_file.h"
#include "worker/train/monitor.h"
#include "worker/train/tensorboard_file.h"
#include "worker/train/trainer.h"

namespace traind {

// What is decided before any memory is taken.
struct Sizing {
  // What each rank's profile found, and the least; at a first start with
  // `auto`.
  std::vector<double> rank_ratios;
  double ratio = 1;
  // This rank's, likewise.
  std::vector<ProfileEntry> profile;
  int micro_batch = 1;
  // The most that a micro-batch will really have.
  int rows_at_once = 1;
  int64_t tokens_at_once = 0;
  StateBudget state_budget;
  // Is true if there is room for Decoder::PackFrozenWeights.
  bool packs_frozen_weights = false;
};

// Fails if the job cannot fit.
absl::StatusOr<Sizing> SizeJob(const RankContext& context);

// What the three phases of an attempt share. All ranks go through them
// together.
struct Run : RankContext {
  Run(const RankContext& context, Sizing sizing);

  bool leads() const { return group.rank() == 0; }
  bool sharded() const { return spec.trainer().shard_optimizer(); }
  v1::Summary& summary() { return *state.mutable_summary(); }
  bool trained() const {
    return state.step() == state.summary().steps() &&
           !state.has_unreported_step();
  }

  // For what all ranks know alike.
  void Announce(const std::string& line) const {
    if (leads()) reporter.Log(line);
  }
  void Report(const v1::JobEvent& event) const {
    if (leads()) reporter.Report(event);
  }

  // The spec's, with no more paged state on a GPU than there is room for now.
  // That differs from one attempt to the next, so it is not stored.
  v1::TrainerSpec TrainerWithinMemory() const;

  // None if a rank was told to stop meanwhile.
  absl::StatusOr<std::optional<Scores>> EvaluateHeldOut(
      std::string_view when) const;
  // For an evaluation that no step's metrics hold.
  absl::Status Chart(const Scores& scores);
  // After a change to the rest of the stream. The schedule goes on from where
  // it is.
  void RecountSteps();
  // The steps that the schedule was made for, and where among them `step` lies.
  int64_t planned_steps() const {
    return state.has_stretch() ? state.stretch().planned_steps()
                               : state.summary().steps();
  }
  double PositionOf(int64_t step) const;

  const Sizing sizing;
  const OutputFolder output;
  const Path staging;
  // Or an adapter, at the attempt's start.
  const bool had_model;
  // The inputs' spec, with the defaults that depend on the device and the
  // steps.
  v1::JobSpec spec;
  Decoder model;
  std::unique_ptr<Optimizer> optimizer;
  // Of all ranks together, in FLOP/s.
  double gemm_rate = 0;
  // Only rank 0 has these.
  std::optional<MetricsFile> metrics_file;
  std::optional<TensorBoardFile> tensorboard;

  // Where the job stands, as a checkpoint keeps it. Its stream is `planner`'s.
  v1::Manifest state;
  PlanOptions packing{};
  PlannerState planner;
};

// Loads the checkpoint; or else the weights, and then plans and evaluates.
absl::Status StartRun(Run& run);
// Up to the last step, or the one at which the ranks are told to stop. It saves
// a checkpoint there.
absl::Status RunSteps(Run& run);
// Evaluates, and exports the model.
absl::Status FinishRun(Run& run);

absl::Status Diverged();

}  // namespace traind

#endif  // WORKER_TRAIN_RUN_H_
