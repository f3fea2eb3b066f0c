// Kills a job at random moments. TRAIND_KILLS and TRAIND_KILL_SEED make other
// runs.

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <random>
#include "absl/strings/match.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "tests/served_test.h"

namespace traind {
namespace {

enum class Moment { kStartUp, kFirstEvaluation, kStep, kSave, kLastEvaluation };
enum class Blow { kOneRank, kAllRanks, kCoordinator, kEverything, kSigterm };

constexpr const char* kMomentNames[] = {"start-up", "first evaluation", "step",
                                        "save", "last evaluation"};
constexpr const char* kBlowNames[] = {
    "one rank", "all ranks", "the coordinator", "everything", "SIGTERM"};

int Setting(const char* variable, int fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : fallback;
}

class KillTest : public ServedTest {
 protected:
  // Returns the job that was struck.
  v1::Job CompareWithAnUnbrokenRun(int count, const std::vector<Blow>& blows,
                                   bool shard_weights = false) {
    const int64_t steps = 25 * count;
    const Arguments overrides = {absl::StrCat("trainer.train_steps=", steps),
                                 "model.dropout=0.1",
                                 "data.max_seq_len=256",
                                 "trainer.optimizer.type=paged_adamw_8bit",
                                 "trainer.paging.resident_limit=64KiB",
                                 "data.eval=[{path: orders.jsonl, name: all}]",
                                 "checkpoint.every_steps=4",
                                 absl::StrCat("trainer.shard_weights=",
                                              shard_weights ? "true" : "false"),
                                 "max_restarts=1000"};
    Unwrap(client_->Wait(Submit(overrides, "unbroken")));
    id_ = Submit(overrides, "struck");
    const Command watch = StartCall({"watch", id_, "-o", "json"});
    EXPECT_TRUE(
        Eventually([&] { return !Unwrap(ReadFile(watch.out)).empty(); }));

    const int at_each_end = std::max(1, count / 10);
    for (int i = 0; i < count; ++i) {
      constexpr Moment kBetween[] = {Moment::kStartUp, Moment::kStep,
                                     Moment::kSave};
      const Moment moment = i < at_each_end ? Moment::kFirstEvaluation
                            : i >= count - at_each_end ? Moment::kLastEvaluation
                                                       : kBetween[i % 3];
      if (const std::optional<v1::Job> job = AwaitMoment(moment, steps)) {
        Strike(*job, moment, blows[(i + i / blows.size()) % blows.size()]);
      }
    }
    const CommandResult watched = watch.Wait();
    EXPECT_EQ(watched.code, 0) << watched.err;
    ExpectSameRun("unbroken", "struck");
    EXPECT_EQ(ParseLines(Call({"metrics", id_, "-o", "json"}).out),
              Metrics("struck"));
    EXPECT_EQ(StepsThatCount(ParseLines(watched.out)), Metrics("struck"));
    // A job that outruns this test escapes some.
    EXPECT_GT(2 * struck_["in all"], count);
    for (const Blow blow : blows)
      EXPECT_TRUE(struck_.contains(
          absl::StrCat("of ", kBlowNames[static_cast<int>(blow)])));
    for (const char* moment : {"start-up", "step", "save"})
      EXPECT_TRUE(struck_.contains(absl::StrCat("during ", moment))) << moment;
    for (const auto& [what, times] : struck_)
      std::cout << what << ": " << times << "\n";
    return Get(id_);
  }

 private:
  // As a watcher would keep them.
  static std::vector<Json> StepsThatCount(const std::vector<Json>& events) {
    std::vector<Json> steps;
    int sequence = 0;
    for (const Json& event : events) {
      EXPECT_EQ(event["sequence"], ++sequence);
      if (event.contains("resumed")) steps.resize(event["resumed"]["step"]);
      if (event.contains("metrics")) steps.push_back(event["metrics"]);
    }
    return steps;
  }

  // None if the job has gone past it for good.
  std::optional<v1::Job> AwaitMoment(Moment moment, int64_t steps) {
    v1::Job job = Get(id_);
    if (moment == Moment::kStartUp && job.state() == v1::Job::RUNNING &&
        job.attempt() > doomed_attempt_) {
      doomed_attempt_ = job.attempt();
      Unwrap(client_->Pause(id_));
    }
    const absl::Time deadline = absl::Now() + absl::Minutes(10);
    for (; absl::Now() < deadline; absl::SleepFor(absl::Milliseconds(1))) {
      job = Get(id_);
      if (IsFinal(job.state())) return std::nullopt;
      // It ends a back-off, too.
      if (!HasRanks(job.state())) Unwrap(client_->Resume(id_));
      if (!HasRanks(job.state()) || job.attempt() <= doomed_attempt_) continue;
      const bool trained = job.checkpoint_step() == steps;
      if (trained && moment < Moment::kLastEvaluation) return std::nullopt;
      if (moment == Moment::kFirstEvaluation && job.checkpoint_step() > 0)
        return std::nullopt;
      if (!IsAt(moment, job, trained)) continue;
      constexpr int kMostMicroseconds[] = {600'000, 30'000, 100'000, 1'000,
                                           30'000};
      absl::SleepFor(absl::Microseconds(
          random_() % kMostMicroseconds[static_cast<int>(moment)]));
      return job;
    }
    throw std::runtime_error("the job is stuck: " + job.message());
  }

  static bool IsAt(Moment moment, const v1::Job& job, bool trained) {
    const OutputFolder output(job.output_dir());
    const auto is_save = [](const Path& path) {
      return path.filename().string().starts_with("step-");
    };
    switch (moment) {
      case Moment::kStartUp:
        return true;
      case Moment::kFirstEvaluation:
        return absl::StrContains(
            ReadFile(output.RankLog(job.attempt(), 0)).value_or(""),
            "Packing ratio");
      case Moment::kSave:
        return std::ranges::any_of(ListFolder(output.Staging(job.attempt())),
                                   is_save);
      default:
        return job.state() == v1::Job::RUNNING &&
               (trained || moment == Moment::kStep);
    }
  }

  void Strike(const v1::Job& job, Moment moment, Blow blow) {
    const int victim = job.ranks(random_() % 2).pid();
    if (!IsAlive(victim)) return;
    if (blow == Blow::kCoordinator || blow == Blow::kEverything)
      KillCoordinator();
    if (blow == Blow::kOneRank || blow == Blow::kSigterm)
      kill(victim, blow == Blow::kSigterm ? SIGTERM : SIGKILL);
    if (blow == Blow::kAllRanks || blow == Blow::kEverything) {
      for (const v1::Rank& rank : job.ranks()) kill(rank.pid(), SIGKILL);
    }
    if (coordinator_ == nullptr) StartCoordinator();
    if (blow != Blow::kCoordinator) doomed_attempt_ = job.attempt();
    ++struck_[absl::StrCat("during ", kMomentNames[static_cast<int>(moment)])];
    ++struck_[absl::StrCat("of ", kBlowNames[static_cast<int>(blow)])];
    ++struck_["in all"];
  }

  std::mt19937 random_{static_cast<uint32_t>(Setting("TRAIND_KILL_SEED", 1))};
  std::string id_;
  // This one and those before it have ended, or soon will.
  int doomed_attempt_ = 0;
  std::map<std::string, int> struck_;
};

TEST_F(KillTest, AJobThatIsKilledAtRandomEndsAsAnUnbrokenOne) {
  CompareWithAnUnbrokenRun(
      Setting("TRAIND_KILLS", RunsLongTests() ? 20 : 12),
      {Blow::kOneRank, Blow::kAllRanks, Blow::kCoordinator, Blow::kEverything});
}

TEST_F(KillTest, AShardedJobThatIsKilledOrStoppedEndsAsAnUnbrokenOne) {
  CompareWithAnUnbrokenRun(Setting("TRAIND_KILLS", 9),
                           {Blow::kOneRank, Blow::kAllRanks, Blow::kSigterm},
                           /*shard_weights=*/true);
}

TEST_F(KillTest, SigtermAtAnyMomentCostsNoRestart) {
  EXPECT_EQ(CompareWithAnUnbrokenRun(8, {Blow::kSigterm}).restarts(), 0);
}

}  // namespace
}  // namespace traind
