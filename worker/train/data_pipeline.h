#ifndef WORKER_TRAIN_DATA_PIPELINE_H_
#define WORKER_TRAIN_DATA_PIPELINE_H_

#include <cstdint>
#include <future>

#include "common/base/status.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/job.h"
#include "worker/job/step_batch.h"
#include "worker/packing/planner.h"

namespace traind {

// Gives one rank its share of each step, and knows the job's position in the
// stream. Another thread plans and reads each step while the one before it
// trains.
class DataPipeline {
 public:
  struct Options {
    int rank = 0;
    int rows_per_micro_batch = 1;
    // Is used only if the spec's packing ratio is `auto`.
    double auto_ratio = 1;
  };

  // Starts where `stream` says, and at the beginning if that is empty. `job`
  // must outlive the pipeline.
  DataPipeline(Job& job, const Options& options,
               const v1::StreamState& stream = {});

  StepBatch Next();

  // Returns the number of samples that the planner has taken from the stream
  // for the steps so far. What was only read ahead does not count.
  int64_t position() const { return planner_state_.position; }
  const PlanOptions& packing() const { return packing_; }
  const BatchSampler& sampler() const { return sampler_; }

  // Returns the number of steps of the whole job, of which `done` are over.
  int64_t CountSteps(PlanTotals done = {}) const {
    return sampler_.CountSteps(packing_, planner_state_, done);
  }

  // Gives `visit` the new examples of each of the next `steps` steps, as
  // StepBatch::all_preferences will have them unless the replay share changes.
  absl::Status VisitLaterSteps(int64_t steps, ExamplesVisitor visit) const;

  double replay_share() const { return job_.dataset.replay_share(); }
  // Changes the replay share from position() on.
  void SetReplayShare(double share);

  // Sets the manifest's stream and its record of what the model has seen. The
  // stream's skipped positions stay as they are. It fails if a file that is
  // read in place has changed, because a resume would then read other data.
  absl::Status Record(v1::Manifest& manifest) const;

 private:
  struct Loaded {
    StepBatch batch;
    // Is the planner's state after this batch.
    PlannerState planner_state;
  };

  void StartLoading();
  Loaded Load(PlannerState state) const;

  Job& job_;
  const Options options_;
  const BatchSampler sampler_;
  const PlanOptions packing_;
  PlannerState planner_state_;
  // Comes last, as its destructor waits for a thread that reads the others.
  std::future<Loaded> next_;
};

}  // namespace traind

#endif  // WORKER_TRAIN_DATA_PIPELINE_H_
