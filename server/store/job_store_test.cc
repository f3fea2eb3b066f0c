#include "server/store/job_store.h"

#include <csignal>

#include "common/test_util.h"

namespace traind {
namespace {

constexpr std::chrono::milliseconds kNoWait(0);

v1::Job MakeJob(const std::string& id, v1::Job::State state = v1::Job::QUEUED) {
  v1::Job job;
  job.set_id(id);
  job.set_state(state);
  return job;
}

std::string Ids(const absl::StatusOr<std::vector<v1::Job>>& jobs) {
  std::string ids;
  for (const v1::Job& job : Unwrap(jobs)) ids += job.id();
  return ids;
}

class JobStoreTest : public FolderTest {
 protected:
  std::unique_ptr<JobStore> Open() { return Unwrap(JobStore::Open(path_)); }

  const Path path_ = folder() / "jobs.sqlite";
};

TEST_F(JobStoreTest, ListsInOrderOfSubmission) {
  const auto store = Open();
  for (const char* id : {"c", "a", "b"})
    ASSERT_OK(store->Insert(MakeJob(id), ""));
  ASSERT_OK(store->Update(MakeJob("a", v1::Job::FAILED)));
  EXPECT_EQ(Ids(store->List("", 2)), "ca");
  EXPECT_EQ(Ids(store->List("a", 2)), "b");
  EXPECT_EQ(Ids(store->ListUnfinished()), "cb");
  EXPECT_TRUE(absl::IsNotFound(store->Get("' OR 1 --").status()));
}

TEST_F(JobStoreTest, NumbersEventsAndRecordsChangesOfState) {
  const auto store = Open();
  ASSERT_OK(store->Insert(MakeJob("a"), ""));
  v1::JobEvent line;
  line.set_log("text");
  ASSERT_OK(store->Update(MakeJob("a"), {line}));
  ASSERT_OK(store->Update(MakeJob("a", v1::Job::STARTING)));
  const auto events = Unwrap(store->EventsAfter("a", 1, kNoWait));
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].log(), "text");
  EXPECT_EQ(events[1].sequence(), 3);
  EXPECT_EQ(events[1].job().state(), v1::Job::STARTING);
}

TEST_F(JobStoreTest, ACrashKeepsWhatWasAcknowledgedAndNothingElse) {
  EXPECT_EXIT(
      {
        const auto store = Open();
        store->Insert(MakeJob("a"), "request").IgnoreError();
        Database raw = Unwrap(Database::Open(path_));
        raw.Transact([&] {
             raw.Execute("DELETE FROM jobs").IgnoreError();
             raise(SIGKILL);
             return absl::OkStatus();
           })
            .IgnoreError();
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Unwrap(Open()->GetByRequest("request")).id(), "a");
}

TEST_F(JobStoreTest, RefusesALaterSchema) {
  ASSERT_OK(Unwrap(Database::Open(path_)).Execute("PRAGMA user_version = 99"));
  EXPECT_THAT(JobStore::Open(path_).status(), FailsWith("schema version 99"));
}

}  // namespace
}  // namespace traind
