#include "worker/job/job.h"

#include "worker/job/batch_sampler.h"
#include "worker/job/defaults_report.h"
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

constexpr const char* kOpen[] = {"trainer=null", "data.packing_ratio=null"};

int64_t StepsOf(const Job& job) {
  const BatchSampler sampler(job);
  return sampler.CountSteps(sampler.PackingOfAllRanks());
}

TEST_F(JobTest, OpenKeysAreChosenFromTheDataAndReported) {
  const auto job = Load({kOpen[0], kOpen[1]});
  EXPECT_EQ(StepsOf(*job), 150);
  EXPECT_THAT(DescribeChosen(*job),
              testing::Contains(
                  "Chose trainer.epochs: 10 (one pass has about 15 steps)"));
  EXPECT_EQ(WarnOfFewSteps(*job), std::nullopt);
  EXPECT_THAT(DescribeChosen(*Load()), testing::IsEmpty());
}

TEST_F(JobTest, VeryFewStepsGiveAWarningThatNamesTheKeys) {
  const std::pair<const char*, const char*> cases[] = {
      {"trainer.train_steps=9", "only 9 steps.*trainer.train_steps"},
      {"trainer.train_tokens=1", "only 1 step,.*trainer.train_tokens"},
      {"trainer.batch_size=32", "epochs.*batch_size.*data.packing_ratio"}};
  for (const auto& [given, warning] : cases) {
    EXPECT_THAT(WarnOfFewSteps(*Load({given})),
                testing::Optional(testing::ContainsRegex(warning)));
  }
  EXPECT_EQ(WarnOfFewSteps(*Load()), std::nullopt);
}

TEST_F(JobTest, AResumedJobKeepsTheDefaultsThatItBeganWith) {
  v1::JobSpec released = Spec({kOpen[0], kOpen[1]}).proto();
  FillFixedDefaults(released);
  for (const v1::JobSpec& submitted :
       {released, Spec({kOpen[0], kOpen[1]}).proto()}) {
    const auto first = Unwrap(OpenJob(ResolvedSpec(submitted), nullptr));
    ASSERT_OK(LoadJobData(*first, nullptr));
    v1::Manifest saved;
    *saved.mutable_submitted_spec() = submitted;
    *saved.mutable_spec() = first->spec.proto();
    saved.set_model_crc32c(first->model.checksum);
    first->dataset.Record(*saved.mutable_stream());

    const auto later = Unwrap(OpenJob(
        Spec({kOpen[0], kOpen[1], "resources.ranks=16"}), nullptr, &saved));
    ASSERT_OK(LoadJobData(*later, nullptr, &saved));
    const v1::TrainerSpec &now = later->spec.trainer(),
                          &before = first->spec.trainer();
    EXPECT_EQ(now.batch_size(), before.batch_size());
    EXPECT_EQ(now.epochs(), before.epochs());
    EXPECT_EQ(now.learning_rate(), before.learning_rate());
    EXPECT_EQ(now.schedule().DebugString(), before.schedule().DebugString());
    EXPECT_EQ(later->spec.data().packing_ratio().DebugString(),
              first->spec.data().packing_ratio().DebugString());
    EXPECT_THAT(OpenJob(Spec({kOpen[0], kOpen[1], "trainer.batch_size=5"}),
                        nullptr, &saved)
                    .status(),
                FailsWith("differs in trainer.batch_size;"));
  }
}

}  // namespace
}  // namespace traind
