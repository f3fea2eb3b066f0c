#include "worker/job/job.h"

#include "worker/job/batch_sampler.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

TEST_F(JobTest, TheModelAndTheDataFillInTheirDefaults) {
  const auto job = Unwrap(OpenJob(Spec(), nullptr));
  EXPECT_EQ(job->spec.data().max_seq_len(), 128);
  EXPECT_EQ(job->spec.data().train(0).train_on(), "");
  ASSERT_OK(LoadJobData(*job, nullptr));
  EXPECT_EQ(job->spec.data().train(0).train_on(), "response");
}

TEST_F(JobTest, AKeyThatNeedsAHeldOutSetIsRefusedWithoutOne) {
  const auto job = Unwrap(OpenJob(Spec({"eval.keep_best=true"}), nullptr));
  EXPECT_THAT(LoadJobData(*job, nullptr), FailsWith("need data.eval"));
}

TEST_F(JobTest, TheChecksumTellsOtherDataApart) {
  const uint32_t checksum = ChecksumOfInputs(*Load());
  EXPECT_EQ(ChecksumOfInputs(*Load()), checksum);
  EXPECT_NE(ChecksumOfInputs(*Load({"data.train=[{path: old.jsonl}]"})),
            checksum);
}

TEST_F(JobTest, AResumedJobTakesItsLineageFromItsCheckpoint) {
  v1::JobSpec spec = Spec().proto();
  spec.mutable_replay()->set_from(folder() / "gone");
  EXPECT_THAT(FindLineage(spec, nullptr, nullptr).status(),
              FailsWith("replay.from"));
  v1::Manifest checkpoint;
  checkpoint.add_seen_before()->set_job_id("earlier");
  EXPECT_EQ(
      Unwrap(FindLineage(spec, &checkpoint, nullptr)).seen_before[0].job_id(),
      "earlier");
}

TEST_F(JobTest, TheSamplerCountsStepsByEpochsOrAsTheSpecSays) {
  const auto steps = [&](const std::string& length) {
    const auto job = Load({length});
    const BatchSampler sampler(*job);
    return sampler.CountSteps(sampler.Packing(1));
  };
  // A step has two rows of two samples, and an epoch has 60 samples.
  EXPECT_EQ(steps("trainer.epochs=2"), 30);
  EXPECT_EQ(steps("trainer.train_steps=7"), 7);
}

}  // namespace
}  // namespace traind
