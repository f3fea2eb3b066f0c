// Runs the Trainer in this process, with a fake in place of the coordinator.

#include "worker/train/attempt.h"
#include "worker/dist/progress_counters.h"

#include <filesystem>

#include "worker/dist/test_ranks.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

class AttemptTest : public JobTest, public Reporter {
 protected:
  void Report(v1::JobEvent event) override {
    if (event.has_metrics()) {
      losses_.push_back(event.metrics().loss());
      absl::StrAppend(&events_, " step", event.metrics().step());
    }
    if (event.has_checkpoint_step())
      absl::StrAppend(&events_, " saved", event.checkpoint_step());
    if (event.has_resumed())
      absl::StrAppend(&events_, " resumed", event.resumed().step());
  }

  // Returns the summary, and leaves the attempt's events in the members.
  v1::Summary Run(int attempt, const std::string& eval = "eval={}") {
    events_.clear();
    losses_.clear();
    v1::RegisterResponse assignment;
    *assignment.mutable_spec() =
        Spec({"trainer.train_steps=4", "checkpoint.every_steps=2",
              "data.eval=[{path: held_out.jsonl}]", eval})
            .proto();
    assignment.set_output_dir(output_.root());
    assignment.set_attempt(attempt);
    assignment.set_reported_step(attempt == 1 ? 0 : 4);
    for (const Path& path : {output_.Staging(attempt), output_.tensorboard(),
                             output_.checkpoints()})
      EXPECT_EQ(MakeFolders(path), absl::OkStatus());
    v1::Summary summary;
    OnEachRank({}, [&](ProcessGroup& group) {
      const auto checkpoint =
          Unwrap(FindCheckpoint(output_, attempt, group, nullptr, {}));
      const v1::Manifest* saved = checkpoint ? &checkpoint->manifest : nullptr;
      const auto job =
          Unwrap(OpenJob(ResolvedSpec(assignment.spec()), nullptr, saved));
      ASSERT_OK(LoadJobData(*job, nullptr, saved));
      const auto device = OpenCpu(1);
      summary = Unwrap(RunAttempt({assignment, *job,
                                   checkpoint ? &*checkpoint : nullptr, *device,
                                   1, group, *this},
                                  std::nullopt))
                    .value();
    });
    return summary;
  }

  const OutputFolder output_{folder() / "out"};
  std::string events_;
  std::vector<double> losses_;
};

TEST_F(AttemptTest, AResumedAttemptRepeatsTheStepsAfterItsCheckpoint) {
  const v1::Summary unbroken = Run(/*attempt=*/1);
  EXPECT_THAT(events_,
              testing::MatchesRegex(
                  " step1 step2 step3 (saved2 step4|step4 saved2) saved4"));
  const std::vector<double> losses = losses_;
  ASSERT_TRUE(HoldsModel(output_.model()));

  std::filesystem::remove_all(output_.model());
  std::filesystem::remove_all(output_.Checkpoint(4, 1));
  const v1::Summary resumed = Run(/*attempt=*/2);
  EXPECT_EQ(events_, " resumed2 step3 step4 saved4");
  EXPECT_THAT(losses_, testing::ElementsAre(losses[2], losses[3]));
  EXPECT_EQ(resumed.tokens(), unbroken.tokens());
  EXPECT_TRUE(HoldsModel(output_.model()));

  Run(/*attempt=*/3);
  EXPECT_EQ(events_, " resumed4");
}

TEST_F(AttemptTest, TheLastStepIsEvaluatedOnce) {
  // Each evaluation makes the same number of collectives.
  const auto count = [&](const std::string& eval) {
    std::filesystem::remove_all(output_.root());
    const int64_t before = ProcessCounters().collectives;
    Run(/*attempt=*/1, eval);
    return ProcessCounters().collectives - before;
  };
  // This job evaluates the model before training, and the trained one.
  const int64_t twice = count("eval={}");
  EXPECT_EQ(count("eval.every_steps=4"), twice);
  const int64_t each = count("eval.every_steps=2") - twice;
  EXPECT_GT(each, 0);
  EXPECT_EQ(count("eval.every_steps=1"), twice + 3 * each);
}

}  // namespace
}  // namespace traind
