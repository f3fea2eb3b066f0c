// Tests `trainer.examples_per_step`, `trainer.split_epochs` and the notices
// about a job's steps.

#include <algorithm>
#include <numeric>

#include "worker/job/batch_sampler.h"
#include "worker/job/step_notices.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// An epoch has 60 new samples.
std::vector<std::string> ByExamples(int examples,
                                    std::vector<std::string> more = {}) {
  more.insert(more.begin(),
              {"data.packing_ratio=null", "trainer.batch_size=null",
               absl::StrCat("trainer.examples_per_step=", examples)});
  return more;
}

// Returns the size of each step, and checks that the steps follow the stream.
// Each step is planned anew from the state before it, as after a resume.
std::vector<int> StepSizes(const Job& job) {
  const BatchSampler sampler(job);
  const PlanOptions packing = sampler.PackingOfAllRanks();
  PlannerState state;
  std::vector<int> sizes;
  for (int64_t left = sampler.CountSteps(packing); left > 0; --left) {
    Planner planner(sampler.WholeJob(), packing, state);
    const std::vector<Row> rows = planner.NextStep();
    std::vector<int64_t> positions;
    for (const Row& row : rows) {
      EXPECT_LE(row.tokens, job.spec.row_length());
      for (const Item& item : row.items) positions.push_back(item.position);
    }
    std::ranges::sort(positions);
    std::vector<int64_t> expected(positions.size());
    std::iota(expected.begin(), expected.end(), state.position);
    EXPECT_EQ(positions, expected);
    EXPECT_EQ(
        std::ranges::count_if(sampler.ShareOut(rows),
                              [](const auto& own) { return !own.empty(); }),
        std::min<int64_t>(job.spec.ranks(), std::ssize(positions)));
    state = planner.state();
    sizes.push_back(positions.size());
  }
  return sizes;
}

TEST_F(JobTest, AStepHasExactlyItsExamplesOnAnyRanks) {
  for (const int ranks : {1, 2, 3, 8, 32}) {
    const auto job = Load(ByExamples(
        25, {"trainer.epochs=2", absl::StrCat("resources.ranks=", ranks)}));
    EXPECT_THAT(StepSizes(*job), ElementsAre(25, 25, 25, 25, 20)) << ranks;
  }
  const auto pairs = Load(ByExamples(
      25, {"trainer.objective.type=dpo", "data.train.0.path=pairs.jsonl"}));
  EXPECT_THAT(StepSizes(*pairs), ElementsAre(25, 25, 10));
}

TEST_F(JobTest, SplitEpochsEndAndRoundAsInTransformers) {
  const std::pair<const char*, std::vector<int>> cases[] = {
      {"trainer.epochs=2", {25, 25, 10, 25, 25, 10}},
      {"trainer.epochs=1.1", {25, 25, 10, 25}},
      {"trainer.epochs=0.34", {25, 25}},
      {"trainer.epochs=0.99", {25, 25, 10}},
      {"trainer.train_steps=7", {25, 25, 10, 25, 25, 10, 25}}};
  for (const auto& [length, sizes] : cases) {
    const auto job =
        Load(ByExamples(25, {"trainer.split_epochs=true", length}));
    EXPECT_EQ(StepSizes(*job), sizes) << length;
  }
}

TEST_F(JobTest, NoSplitStepHasNewSamplesOfTwoEpochsUnderReplay) {
  for (const char* unit : {"samples", "tokens"}) {
    for (const int examples : {1, 7, 200}) {
      const auto job = Load(ByExamples(
          examples, {"trainer.split_epochs=true", "trainer.epochs=3",
                     "replay={fraction: 0.6, sources: [{path: old.jsonl}]}",
                     absl::StrCat("replay.unit=", unit)}));
      int64_t position = 0, seen = 0, short_steps = 0;
      for (const int size : StepSizes(*job)) {
        const int64_t epoch = seen / 60;
        for (int i = 0; i < size; ++i)
          seen += !job->dataset.At(position++).replay;
        EXPECT_LE(seen, 60 * (epoch + 1));
        short_steps += size < examples;
      }
      EXPECT_EQ(seen, 180);
      EXPECT_LE(short_steps, 3);
    }
  }
}

TEST_F(JobTest, TheChosenDefaultsCountStepsOfExamples) {
  const auto job = Load(ByExamples(2, {"trainer.learning_rate=null"}));
  EXPECT_FALSE(job->spec.trainer().has_batch_size());
  EXPECT_FALSE(job->spec.data().has_packing_ratio());
  EXPECT_THAT(job->chosen, Contains(testing::Field(&ChosenValue::reason,
                                                   "for about 30 steps")));
}

TEST_F(JobTest, ABatchOfPackedRowsSaysHowManyExamplesItHas) {
  EXPECT_THAT(StepNotices(*Load()),
              ElementsAre(HasSubstr("a step has about 4 examples")));
  EXPECT_THAT(StepNotices(*Load({"data.packing_ratio=1"})), IsEmpty());
  EXPECT_THAT(StepNotices(*Load(ByExamples(4))), IsEmpty());
  EXPECT_THAT(StepNotices(*Load(ByExamples(2, {"resources.ranks=3"}))),
              ElementsAre(HasSubstr("only 2 of the 3 ranks")));
  EXPECT_THAT(StepNotices(*Load(ByExamples(30))),
              ElementsAre(HasSubstr("lower trainer.examples_per_step")));
}

TEST_F(JobTest, AWarmupThatLeavesTooFewStepsGivesAWarning) {
  const auto notices = [&](const std::string& schedule) {
    return StepNotices(*Load(ByExamples(4, {"trainer.schedule=" + schedule})));
  };
  EXPECT_THAT(notices("{warmup_steps: 14}"), IsEmpty());
  EXPECT_THAT(notices("{warmup_steps: 100}"),
              ElementsAre(HasSubstr("only 15 steps, so the rate never")));
  EXPECT_THAT(notices("{warmup_steps: 10, type: wsd, decay_fraction: 0.5}"),
              ElementsAre(HasSubstr("later phases are cut short")));
}

}  // namespace
}  // namespace traind
