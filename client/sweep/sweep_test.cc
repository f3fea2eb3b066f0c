#include "client/sweep/grid.h"
#include "client/sweep/halving.h"
#include "client/sweep/report.h"
#include "common/base/proto_json.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> Points(const std::vector<std::string>& axes) {
  std::vector<std::string> points;
  for (const GridPoint& point : Unwrap(ExpandGrid(axes)))
    points.push_back(Describe(point));
  return points;
}

TEST(GridTest, SplitsOnlyAtCommasBetweenValues) {
  EXPECT_THAT(
      Points({"a.type=[1, 2], {b: [3,4]}", "c.d.type=it's,'x,''y'"}),
      ElementsAre("a.type=[1, 2] d.type=it's", "a.type=[1, 2] d.type='x,''y'",
                  "a.type={b: [3,4]} d.type=it's",
                  "a.type={b: [3,4]} d.type='x,''y'"));
  EXPECT_THAT(Points({R"(a.b.0=["]\",",x],null)"}),
              ElementsAre(R"(b.0=["]\",",x])", "b.0=null"));
}

TEST(GridTest, NamesWhatIsWrong) {
  for (const auto& [axis, error] : {std::pair("a", "expected dotted.key"),
                                    {"=1", "expected dotted.key"},
                                    {"a=", "a: a value is empty"},
                                    {"a=1,,2", "a: a value is empty"},
                                    {"a=[1,2", "bracket"},
                                    {"a='1,2", "quote"},
                                    {"k=3", "given twice"}})
    EXPECT_THAT(ExpandGrid({"k=1,2", axis}).status(), FailsWith(error));
  std::vector<std::string> axes(100);
  for (int i = 0; i < 100; ++i) axes[i] = absl::StrCat("k", i, "=1,2");
  EXPECT_THAT(ExpandGrid(axes).status(), FailsWith("k8: a sweep may have"));
}

TEST(ScoreTest, FollowsTheMonitorAsKeepBestDoes) {
  v1::JobSpec spec;
  ASSERT_OK(
      FromJson(R"({"data": {"train": [{"name": "a"}], "eval": [{"name": "b"}]},
                         "eval": {"tasks": [{"name": "t"}]}})",
               spec));
  v1::StepMetrics step;
  const auto cost = [&] {
    return ScoreOf(spec, step).value_or(JobScore()).cost();
  };
  EXPECT_FALSE(ScoreOf(spec, step));
  (*step.mutable_tasks())["t"].set_value(0.25);
  EXPECT_EQ(cost(), -0.25);
  (*step.mutable_eval())["replayed"].set_loss(9);
  EXPECT_EQ(cost(), -0.25);
  EXPECT_EQ(ScoreOf({}, step).value_or(JobScore()).cost(), 9);
  (*step.mutable_eval())["a"].set_loss(1);
  (*step.mutable_eval())["b"].set_loss(2);
  EXPECT_EQ(cost(), 1.5);
  spec.mutable_eval()->set_monitor("replayed");
  EXPECT_EQ(cost(), 9);
  spec.mutable_eval()->set_monitor("t");
  EXPECT_EQ(cost(), -0.25);
}

// Returns a job that has come as far as its last evaluation.
Trial TrialOf(v1::Job::State state, const std::map<int64_t, double>& losses,
              int64_t total_steps = 100) {
  Trial trial;
  trial.job.set_state(state);
  trial.job.set_total_steps(total_steps);
  for (const auto& [step, loss] : losses) {
    trial.evaluations[step] = {"loss", loss};
    trial.job.set_step(step);
  }
  return trial;
}

TEST(HalvingTest, JudgesAtEqualProgressHoweverFarAJobRan) {
  const std::vector<Trial> trials = {
      TrialOf(v1::Job::RUNNING, {{25, 3}, {90, 0.1}}),
      TrialOf(v1::Job::PAUSED, {{25, 2}}),
      TrialOf(v1::Job::RUNNING, {{200, 3}, {300, 2}}, 1000),
      TrialOf(v1::Job::PAUSED, {{25, 2.4}})};
  const Halving halving = Halve(trials, 0.25);
  EXPECT_TRUE(halving.decided);
  EXPECT_THAT(halving.to_cancel, ElementsAre(0, 2));
}

TEST(HalvingTest, PausesOnlyToFreeSlotsOrWhenFarAhead) {
  std::vector<Trial> trials = {TrialOf(v1::Job::RUNNING, {{25, 3}}),
                               TrialOf(v1::Job::RUNNING, {{25, 3}, {40, 2}}),
                               TrialOf(v1::Job::RUNNING, {{20, 3}})};
  EXPECT_FALSE(Halve(trials, 0.25).decided);
  EXPECT_THAT(Halve(trials, 0.25).to_pause, ElementsAre(1));
  trials[2].job.set_state(v1::Job::QUEUED);
  EXPECT_THAT(Halve(trials, 0.25).to_pause, ElementsAre(0, 1));
}

TEST(HalvingTest, ADecisionThatWasHalfCarriedOutStaysTheSame) {
  std::vector<Trial> trials;
  for (const double loss : {5, 1, 4, 2, 3})
    trials.push_back(TrialOf(v1::Job::PAUSED, {{25, loss}}));
  EXPECT_THAT(Halve(trials, 0.25).to_cancel, ElementsAre(0, 2));
  trials[0].job.set_state(v1::Job::CANCELLING);
  EXPECT_THAT(Halve(trials, 0.25).to_cancel, ElementsAre(2));
  trials[2].job.set_state(v1::Job::FAILED);
  EXPECT_TRUE(Halve(trials, 0.25).decided);
  EXPECT_THAT(Halve(trials, 0.25).to_cancel, IsEmpty());
}

TEST(HalvingTest, AHigherTaskScoreWinsAndATieGoesOn) {
  std::vector<Trial> trials;
  for (const double value : {0.5, 0.1, 0.5, 0.9}) {
    trials.push_back(TrialOf(v1::Job::PAUSED, {{25, value}}));
    trials.back().evaluations[25].higher_is_better = true;
  }
  EXPECT_THAT(Halve(trials, 0.25).to_cancel, ElementsAre(1));
}

TEST(HalvingTest, WaitsForTheLatestFirstEvaluation) {
  std::vector<Trial> trials = {TrialOf(v1::Job::RUNNING, {}, 1000),
                               TrialOf(v1::Job::RUNNING, {})};
  for (Trial& trial : trials)
    trial.job.mutable_spec()->mutable_eval()->set_every_steps(40);
  EXPECT_EQ(JudgedShare(trials, 0.25), 0.4);
  trials[0].job.set_step(399);
  EXPECT_FALSE(HasUnreadEvaluation(trials[0], 0.4));
  trials[0].job.set_step(400);
  EXPECT_TRUE(HasUnreadEvaluation(trials[0], 0.4));
}

TEST(HalvingTest, EvaluationsByEpochsMayFallOnAnyStep) {
  std::vector<Trial> trials = {TrialOf(v1::Job::RUNNING, {})};
  v1::JobSpec& spec = *trials[0].job.mutable_spec();
  spec.mutable_eval()->set_every_epochs(1);
  spec.mutable_trainer()->set_epochs(4);
  EXPECT_EQ(JudgedShare(trials, 0.1), 0.25);
  trials[0].evaluations[26] = {"loss", 1};
  EXPECT_EQ(JudgedShare(trials, 0.1), 0.26);
  trials[0].job.set_step(51);
  EXPECT_TRUE(HasUnreadEvaluation(trials[0], 0.5));
}

TEST(RankingTest, StoppedJobsFollowFinishedOnesAndFailedOnesComeLast) {
  std::vector<Trial> trials;
  for (const auto& [state, loss] : {std::pair(v1::Job::FAILED, 0.0),
                                    {v1::Job::CANCELLED, 1},
                                    {v1::Job::SUCCEEDED, 3},
                                    {v1::Job::SUCCEEDED, 2}}) {
    trials.push_back(TrialOf(state, {}));
    trials.back().score = {"loss", loss};
    trials.back().job.set_loss(loss);
  }
  SortByRank(trials);
  std::vector<double> order(trials.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = trials[i].job.loss();
  EXPECT_THAT(order, ElementsAre(2, 3, 1, 0));
}

}  // namespace
}  // namespace traind
