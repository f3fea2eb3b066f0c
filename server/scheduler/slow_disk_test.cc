// Tests what the scheduler answers while its store or an output folder hangs.

#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>
#include <future>
#include <optional>

#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "server/scheduler/test_rig.h"
#include "server/store/database.h"

namespace traind {
namespace {

using v1::Job;

// Makes the next read of a file hang, by putting a named pipe in its place.
class HangingFile {
 public:
  explicit HangingFile(Path path) : path_(std::move(path)) {
    EXPECT_EQ(MakeFolders(path_.parent_path()), absl::OkStatus());
    RemoveAll(path_);
    EXPECT_EQ(mkfifo(path_.c_str(), 0600), 0);
  }

  // Returns true once a thread hangs. Until then the pipe has no reader, and
  // cannot be opened for writing.
  bool AwaitReader() {
    return Eventually([&] {
      writer_ = File::Open(path_, O_WRONLY | O_NONBLOCK);
      return writer_.ok();
    });
  }
  // Lets the reader find an empty file.
  void Release() {
    RemoveAll(path_);
    writer_ = absl::CancelledError();
  }

 private:
  const Path path_;
  absl::StatusOr<File> writer_;
};

template <typename Call>
auto InBackground(Call call) {
  return std::async(std::launch::async, std::move(call));
}

template <typename T>
bool HasReturned(const std::future<T>& call) {
  return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

class SlowDiskTest : public SchedulerRig {
 protected:
  // Starts a scheduler and a job in a folder that stays healthy. That job has
  // the launcher's gang 0.
  void SetUp() override {
    Start({.slots = 3});
    Await(healthy_ = Submit(1), Job::STARTING);
  }

  // Expects answers to a heartbeat, and to calls that need the scheduler's lock
  // and the store. A call that hangs is left running until `release` has run.
  void ExpectOthersAreServed(absl::FunctionRef<void()> release) {
    Launched& gang = launcher_.Await(0);
    auto calls = InBackground([&] {
      ASSERT_OK(Report(gang, 0, ""));
      ASSERT_OK(Report(gang, 0, "events {total_steps: 9}"));
      EXPECT_EQ(Get(healthy_).total_steps(), 9);
      EXPECT_EQ(Unwrap(scheduler_->Pause(healthy_)).state(), Job::PAUSING);
      EXPECT_TRUE(Unwrap(Ask(gang, 0)).stop());
    });
    EXPECT_TRUE(Eventually([&] { return HasReturned(calls); }));
    release();
  }

  std::string healthy_;
};

TEST_F(SlowDiskTest, AHeartbeatIsAnsweredWhileTheStoreHangs) {
  Launched& gang = launcher_.Await(0);
  Database other = Unwrap(Database::Open(folder() / "store"));
  ASSERT_OK(other.Execute("BEGIN IMMEDIATE"));
  // Once the scheduler has seen this news, it holds its lock until it has
  // stored it.
  gang.Tell({.waiting = "no node"});
  ASSERT_TRUE(Eventually([&] { return gang.WasSeenWaiting(); }));
  auto pause = InBackground([&] { return scheduler_->Pause(healthy_); });
  auto event =
      InBackground([&] { return Report(gang, 0, "events {total_steps: 9}"); });

  // The pause is not stored yet, so the rank is not told to stop.
  EXPECT_FALSE(Unwrap(Ask(gang, 0)).stop());
  EXPECT_TRUE(absl::IsUnauthenticated(scheduler_->Report("x", {}).status()));
  EXPECT_FALSE(HasReturned(pause) || HasReturned(event));
  EXPECT_EQ(Get(healthy_).message(), "");

  ASSERT_OK(other.Execute("ROLLBACK"));
  EXPECT_EQ(Unwrap(pause.get()).state(), Job::PAUSING);
  ASSERT_OK(event.get());
  EXPECT_EQ(Get(healthy_).total_steps(), 9);
  EXPECT_TRUE(Unwrap(Ask(gang, 0)).stop());
}

TEST_F(SlowDiskTest, OthersAreServedWhileTheEndOfAnAttemptHangs) {
  const std::string id = Submit(1);
  HangingFile summary(
      OutputFolder(Await(id, Job::STARTING).output_dir()).summary());
  Succeed(launcher_.Await(1));
  ASSERT_TRUE(summary.AwaitReader());
  auto cancel = InBackground([&] { return scheduler_->Cancel(id); });
  ExpectOthersAreServed([&] {
    EXPECT_EQ(Get(id).state(), Job::STARTING);
    summary.Release();
  });
  // A call about the job itself waits, and then sees how the attempt ended.
  EXPECT_THAT(cancel.get().status(), FailsWith("is SUCCEEDED"));
}

TEST_F(SlowDiskTest, OthersAreServedWhileASubmissionHangs) {
  const OutputFolder output(folder() / "out");
  HangingFile manifest(output.Checkpoint(1, 1) / kManifestFile);
  v1::SubmitJobRequest request = Request(1);
  request.set_output_dir(output.root());
  const auto submit = [&] { return scheduler_->Submit("ann", request); };
  auto first = InBackground(submit);
  EXPECT_TRUE(manifest.AwaitReader());
  auto second = InBackground(submit);
  ExpectOthersAreServed([&] { manifest.Release(); });
  Await(Unwrap(first.get()).id(), Job::STARTING);
  EXPECT_THAT(second.get().status(), FailsWith("another job is writing"));
}

TEST_F(SlowDiskTest, ACancellationIsStoredBeforeItsFolderIsTouched) {
  const std::string id = Submit(1);
  const OutputFolder output(Await(id, Job::STARTING).output_dir());
  Unwrap(scheduler_->Pause(id));
  SaveWhenTold(launcher_.Await(1));
  Await(id, Job::PAUSED);
  HangingFile summary(output.summary());
  auto cancel = InBackground([&] { return scheduler_->Cancel(id); });
  EXPECT_TRUE(summary.AwaitReader());
  EXPECT_EQ(Get(id).state(), Job::CANCELLED);
  ExpectOthersAreServed([&] { summary.Release(); });
  Unwrap(cancel.get());
  EXPECT_EQ(ReadSummary(output).state(), Job::CANCELLED);
}

TEST_F(SlowDiskTest, ARankMayCallBeforeItsLaunchHasReturned) {
  launcher_.LetLaunchesReturn(false);
  const std::string id = Submit(1);
  Launched& gang = launcher_.Await(1);
  EXPECT_EQ(Report(gang, 0, ""), absl::OkStatus());
  auto registered = InBackground([&] {
    v1::RegisterRequest request;
    request.set_store_address("store");
    return scheduler_->Register(gang.request.coordinator.token, request);
  });
  auto cancel = InBackground([&] { return scheduler_->Cancel(id); });
  ExpectOthersAreServed([&] { launcher_.LetLaunchesReturn(true); });
  EXPECT_EQ(Unwrap(registered.get()).job_id(), id);
  EXPECT_EQ(Unwrap(cancel.get()).state(), Job::CANCELLING);
  EXPECT_EQ(gang.terminations, 1);
}

TEST_F(SlowDiskTest, AJobThatIsCancelledDuringAnEarlierLaunchDoesNotStart) {
  // The next two jobs get their slots in the same round.
  Await(Submit(2), Job::STARTING);
  const std::string first = Submit(1);
  const std::string cancelled = Submit(1);
  launcher_.LetLaunchesReturn(false);
  Succeed(launcher_.Await(1));
  launcher_.Await(2);
  EXPECT_EQ(Unwrap(scheduler_->Cancel(cancelled)).state(), Job::CANCELLED);
  launcher_.LetLaunchesReturn(true);
  const std::string last = Submit(1);
  EXPECT_EQ(launcher_.Await(3).request.job_id, last);
  EXPECT_EQ(Get(first).state(), Job::STARTING);
  EXPECT_FALSE(Exists(Get(cancelled).output_dir()));
}

}  // namespace
}  // namespace traind
