#ifndef WORKER_TRAIN_TRAINER_H_
#define WORKER_TRAIN_TRAINER_H_

#include <memory>
#include <optional>
#include <string_view>

#include "common/base/status.h"
#include "worker/checkpoint/saver.h"
#include "worker/model/decoder.h"
#include "worker/objective/objective.h"
#include "worker/optim/optimizer.h"
#include "worker/train/checkpointer.h"
#include "worker/train/data_pipeline.h"
#include "worker/train/evaluator.h"
#include "worker/train/exporter.h"
#include "worker/train/metrics_writer.h"
#include "worker/train/rank_context.h"
#include "worker/train/references.h"
#include "worker/train/sizing.h"
#include "worker/train/stepper.h"
#include "worker/train/train_state.h"

namespace traind {

// Runs the training loop of one rank, and calls each component at its time. All
// ranks go through it together. RunAttempt describes the results.
class Trainer {
 public:
  // Allocates the model's weights and gradients.
  Trainer(const RankContext& rank, Sizing sizing, DeviceMesh mesh);

  // Is called once.
  absl::StatusOr<std::optional<v1::Summary>> Train();

 private:
  // These come before the first step.
  absl::Status Start();
  absl::Status CreateOptimizer();
  absl::Status LoadState();
  // Deals with a result that the output folder has already.
  absl::Status CheckEarlierResult();
  void BeginJob();
  void ResumeJob();
  void TakeUpChanges();
  void DescribeAttemptInManifest();
  absl::Status OpenOutput();
  void ReportOutline() const;

  // These run up to the last step, or to the one at which the ranks are told to
  // stop, and save a checkpoint there.
  absl::Status RunSteps();
  absl::StatusOr<ControlFlags> TakeStep(Stepper& stepper,
                                        const Checkpointer& checkpointer);
  absl::Status CloseStep(ControlFlags& flags);
  Checkpointer::Actions CheckpointActions(Saver& saver);

  // These follow the last step.
  absl::Status Finish();
  absl::Status Summarize();

  // These are in trainer_evaluation.cc.
  void CreateEvaluator();
  // Forgets the scores so far that a resumed job no longer measures alike.
  void DropIncomparableScores();
  // Returns nothing if a rank was told to stop meanwhile.
  absl::StatusOr<std::optional<Evaluation>> Evaluate(std::string_view when);
  void LogScores(const Evaluation& evaluation, std::string_view when) const;
  void ActOnScores(const Evaluation& evaluation, ControlFlags& flags);
  void SteerReplay();
  // Fails if the last update has left a loss that is not finite.
  absl::Status CheckLastUpdate();
  // Puts the scores of the model that is exported into the summary.
  absl::Status EvaluateResult();

  void RecountSteps();
  void ReportTotalSteps() const;

  const RankContext rank_;
  const DeviceMesh mesh_;
  const Sizing sizing_;
  const OutputFolder output_;
  // Is the job's spec. Start adds the defaults that depend on the steps.
  ResolvedSpec spec_;
  PhaseClock clock_;
  Decoder model_;
  References references_;
  // Start makes these two, and the evaluator.
  std::unique_ptr<Objective> objective_;
  std::unique_ptr<Optimizer> optimizer_;

  TrainState state_;
  DataPipeline data_;
  std::unique_ptr<Evaluator> evaluator_;
  MetricsWriter metrics_;
  Exporter exporter_;

  // Is set once this attempt has evaluated the job's last step.
  std::optional<Evaluation> last_evaluation_;
  // Is the matrix rate of all ranks together, in FLOP/s.
  double gemm_rate_ = 0;
  // Is the time that the previous step's report took.
  double report_seconds_ = 0;
};

}  // namespace traind

#endif  // WORKER_TRAIN_TRAINER_H_
