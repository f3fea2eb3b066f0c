#include "server/upkeep/housekeeper.h"

#include <filesystem>

#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "server/scheduler/test_rig.h"
#include "server/store/database.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using v1::Job;

constexpr int kWeightBytes = 100'000;

class HousekeeperTest : public SchedulerRig {
 protected:
  void SetUp() override {
    seconds_ = absl::ToUnixSeconds(absl::Now());
    Start({.slots = 1});
  }

  // Starts a job, and gives it the checkpoints of steps 1 to 3.
  std::string Begin(const std::string& summary = "",
                    const std::string& from = "m") {
    v1::SubmitJobRequest request = Request(1);
    request.mutable_spec()->mutable_model()->set_from(from);
    std::string id = Unwrap(scheduler_->Submit("ann", request)).id();
    const OutputFolder output(Await(id, Job::STARTING).output_dir());
    v1::Manifest manifest;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        absl::StrCat("files {name: 'weights' bytes: ", kWeightBytes,
                     "} summary {", summary, "}"),
        &manifest));
    for (const int step : {1, 2, 3}) {
      const Path checkpoint = output.Checkpoint(step, 1);
      Write((checkpoint / "weights").native(), std::string(kWeightBytes, 'w'));
      manifest.set_step(step);
      EXPECT_EQ(WriteManifest(manifest, checkpoint), absl::OkStatus());
    }
    return id;
  }
  Launched& Latest() { return launcher_.Await(launcher_.count() - 1); }
  std::string Finish(const std::string& id) {
    const OutputFolder output(Get(id).output_dir());
    Write((output.model() / kConfigFile).native(), "{}");
    Write((output.model() / "model.safetensors").native(),
          std::string("\2\0\0\0\0\0\0\0{}", 10));
    EXPECT_EQ(WriteManifest({}, output.root()), absl::OkStatus());
    Succeed(Latest());
    return Await(id, Job::SUCCEEDED).id();
  }
  std::string Fail(const std::string& id) {
    End(Latest(), "failure {cause: FAILURE_CAUSE_RUN}");
    return Await(id, Job::FAILED).id();
  }
  std::string Pause(const std::string& id) {
    Unwrap(scheduler_->Pause(id));
    SaveWhenTold(Latest());
    return Await(id, Job::PAUSED).id();
  }

  Housekeeper Make(Retention retention = {}) {
    return {{.state = {.root = folder(), .restricted = false},
             .retention = retention,
             .cache_homes = {folder() / "cache"}},
            *store_,
            *scheduler_};
  }
  void Sweep(Retention retention, absl::Duration later = absl::ZeroDuration()) {
    ASSERT_OK(Make(retention).Sweep(absl::Now() + later));
  }
  std::vector<int64_t> Steps(const std::string& id) {
    std::vector<int64_t> steps;
    for (const Path& path :
         OutputFolder(Get(id).output_dir()).ListCheckpoints())
      steps.push_back(OutputFolder::StepOf(path));
    return steps;
  }
  Path Cache(const std::string& name, int hours_ago) {
    Path path = Write("cache/" + name, std::string(kWeightBytes, 'c'));
    std::filesystem::last_write_time(
        path,
        std::filesystem::last_write_time(path) - std::chrono::hours(hours_ago));
    return path;
  }
};

TEST_F(HousekeeperTest, AJobShowsItsDiskUseWhileItRunsAndAfterwards) {
  const std::string id = Begin();
  Make().MeasureRunningJobs(absl::Now());
  EXPECT_EQ(Get(id).checkpoint_bytes() / kWeightBytes, 3);
  Write(Get(id).output_dir() + "/notes.txt", std::string(kWeightBytes, 'n'));
  const Job done = Get(Finish(id));
  EXPECT_GT(done.disk_bytes(), done.checkpoint_bytes());
  EXPECT_EQ(done.disk_bytes() / kWeightBytes, 3);
}

TEST_F(HousekeeperTest, AJobOfAnEarlierVersionIsMeasuredAndKeepsItsAge) {
  JobRecord record = Unwrap(store_->Get(Finish(Begin())));
  const Job measured = record.job;
  record.job.clear_disk_bytes();
  record.job.clear_checkpoint_bytes();
  ASSERT_OK(store_->Amend(record));
  ASSERT_OK(Unwrap(Database::Open(folder() / "store"))
                .Execute("UPDATE jobs SET checkpoint_bytes = -1"));
  Sweep({});
  EXPECT_EQ(Get(measured.id()).DebugString(), measured.DebugString());
}

TEST_F(HousekeeperTest, AModelThatIsCutShortKeepsTheCheckpointToExportItFrom) {
  const std::string id = Finish(Begin());
  Write(Get(id).output_dir() + "/model/model.safetensors", "cut");
  Sweep({.age = absl::Hours(1)}, absl::Hours(2));
  EXPECT_THAT(Steps(id), ElementsAre(3));
}

TEST_F(HousekeeperTest, AgeRemovesCheckpointsButNoModelAndNothingOfALiveJob) {
  const std::string done = Finish(Begin());
  const std::string annealed = Finish(Begin("pre_anneal_step: 2"));
  const std::string failed = Fail(Begin("best_step: 1"));
  const std::string paused = Pause(Begin());
  const std::string running = Begin();
  const Retention month{.age = absl::Hours(30 * 24)};
  Sweep(month, absl::Hours(29 * 24));
  EXPECT_THAT(Steps(done), ElementsAre(3, 2, 1));
  Sweep(month, absl::Hours(31 * 24));
  EXPECT_THAT(Steps(done), IsEmpty());
  EXPECT_THAT(Steps(annealed), ElementsAre(2));
  EXPECT_THAT(Steps(failed), ElementsAre(3, 1));
  EXPECT_THAT(Steps(paused), ElementsAre(3, 2, 1));
  EXPECT_THAT(Steps(running), ElementsAre(3, 2, 1));
  const OutputFolder output(Get(done).output_dir());
  EXPECT_TRUE(HoldsModel(output.model()) && Exists(output.manifest()));
  EXPECT_EQ(Get(done).checkpoint_bytes(), 0);
  EXPECT_FALSE(Exists(output.Staging(0)));
}

TEST_F(HousekeeperTest, AWholeCheckpointStaysWhereTheNewestOrTheResultIsNot) {
  const std::string cut = Fail(Begin());
  Write((OutputFolder(Get(cut).output_dir()).Checkpoint(3, 1) / "weights")
            .native(),
        "cut short");
  const std::string lost = Finish(Begin());
  RemoveAll(OutputFolder(Get(lost).output_dir()).model());
  const std::string busy = Finish(Begin());
  const File lock = Unwrap(OutputFolder(Get(busy).output_dir()).Lock());
  Sweep({.bytes = 0});
  EXPECT_THAT(Steps(cut), ElementsAre(3, 2));
  EXPECT_THAT(Steps(lost), ElementsAre(3));
  EXPECT_THAT(Steps(busy), ElementsAre(3, 2, 1));
}

TEST_F(HousekeeperTest, WhatALaterJobNamesStays) {
  const std::string parent = Finish(Begin());
  const OutputFolder output(Get(parent).output_dir());
  Finish(Begin("", output.Checkpoint(2, 1)));
  const std::string child = Pause(Begin("", "job:" + parent));
  Housekeeper housekeeper = Make({.bytes = 0});
  ASSERT_OK(housekeeper.Sweep(absl::Now()));
  EXPECT_THAT(Steps(parent), ElementsAre(3, 2, 1));
  Unwrap(scheduler_->Cancel(child));
  ASSERT_OK(housekeeper.Sweep(absl::Now()));
  EXPECT_THAT(Steps(parent), ElementsAre(2));
}

TEST_F(HousekeeperTest, SizeRemovesTheOldestUntilTheRestFits) {
  const Path oldest = Cache("traind/shards/a.shard", 9);
  const Path old = Cache("traind/s3/b", 8);
  const Path fresh = Cache("traind/shards/c.shard", 0);
  const Path model = Cache("huggingface/hub/model", 99);
  const std::string id = Finish(Begin());
  Sweep({.bytes = 11 * kWeightBytes / 2});
  EXPECT_FALSE(Exists(oldest));
  EXPECT_TRUE(Exists(old));
  EXPECT_THAT(Steps(id), ElementsAre(3, 2, 1));
  Sweep({.bytes = 0});
  EXPECT_FALSE(Exists(old));
  EXPECT_THAT(Steps(id), IsEmpty());
  EXPECT_TRUE(Exists(fresh) && Exists(model));
}

TEST_F(HousekeeperTest, ACacheEntryStaysWhileARunningJobMayUseIt) {
  const Path before = Cache("traind/shards/a.shard", 2);
  const Path held = Cache("traind/shards/a.lock", 2);
  const File lock = Unwrap(File::Lock(held, /*wait=*/false));
  const std::string id = Begin();
  const Path mapped = Cache("traind/shards/b.shard", 0);
  const Retention day{.age = absl::Hours(24)};
  Sweep(day, absl::Hours(48));
  EXPECT_THAT(ListFolder(before.parent_path()), ElementsAre(held, mapped));
  Finish(id);
  Sweep(day, absl::Hours(48));
  EXPECT_FALSE(Exists(mapped));
}

TEST_F(HousekeeperTest, ADownloadStaysWhileAPausedJobMayHavePinnedIt) {
  const std::string id = Pause(Begin("", "s3://models/tiny"));
  const Path copy = Cache("traind/s3/a", 0);
  const Path shard = Cache("traind/shards/a.shard", 0);
  Sweep({.bytes = 0}, absl::Hours(48));
  EXPECT_TRUE(Exists(copy) && !Exists(shard));
  Unwrap(scheduler_->Cancel(id));
  Sweep({.bytes = 0}, absl::Hours(48));
  EXPECT_FALSE(Exists(copy));
}

TEST(RetentionTest, TakesDaysAndRefusesWhatIsNoLimit) {
  EXPECT_FALSE(Unwrap(Retention::Parse("", "")).has_limit());
  EXPECT_EQ(Unwrap(Retention::Parse("1.5d", "")).age, absl::Hours(36));
  EXPECT_EQ(Unwrap(Retention::Parse("90m", "")).age, absl::Minutes(90));
  EXPECT_EQ(Unwrap(Retention::Parse("", "2kB")).bytes, 2000);
  for (const char* age : {"30", "d", "-1d", "1h1d", "month"}) {
    EXPECT_THAT(Retention::Parse(age, "").status(),
                FailsWith("--retention-age"));
  }
  EXPECT_THAT(Retention::Parse("", "big").status(),
              FailsWith("--retention-size"));
}

}  // namespace
}  // namespace traind
