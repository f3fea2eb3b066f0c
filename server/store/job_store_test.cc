#include "server/store/job_store.h"

#include <csignal>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::ElementsAre;

JobRecord MakeJob(const std::string& id,
                  v1::Job::State state = v1::Job::QUEUED) {
  JobRecord record;
  record.job.set_id(id);
  record.job.set_owner("ann");
  record.job.set_state(state);
  return record;
}

std::string Ids(const JobStore::Page& page) {
  std::string ids;
  for (const v1::Job& job : page.jobs) ids += job.id();
  return ids;
}

std::vector<int64_t> Steps(
    const absl::StatusOr<std::vector<v1::StepMetrics>>& metrics) {
  std::vector<int64_t> steps;
  for (const v1::StepMetrics& step : Unwrap(metrics))
    steps.push_back(step.step());
  return steps;
}

class JobStoreTest : public FolderTest {
 protected:
  std::unique_ptr<JobStore> Open() { return Unwrap(JobStore::Open(path_)); }

  const Path path_ = folder() / "jobs.sqlite";
};

TEST_F(JobStoreTest, ListsInOrderOfSubmission) {
  const auto store = Open();
  for (const char* id : {"c", "a", "b"}) Unwrap(store->Insert(MakeJob(id), ""));
  Unwrap(store->Update(MakeJob("a", v1::Job::FAILED)));
  EXPECT_THAT(Unwrap(store->ListUnfinished()), ElementsAre("c", "b"));
  const JobStore::Page first = Unwrap(store->List(0, 2));
  EXPECT_EQ(Ids(first), "ca");
  ASSERT_OK(store->Delete("a"));
  const JobStore::Page second = Unwrap(store->List(first.next, 1));
  EXPECT_EQ(Ids(second), "b");
  EXPECT_EQ(second.next, 0);
  EXPECT_TRUE(absl::IsNotFound(store->Get("' OR 1 --").status()));
}

TEST_F(JobStoreTest, SelectsByNameTagAndTheStartOfAnId) {
  auto store = Open();
  const auto labelled = [](const char* id, const char* name, const char* tag) {
    JobRecord record = MakeJob(id);
    record.job.set_name(name);
    record.job.mutable_spec()->add_tags(tag);
    return record;
  };
  // The pages have one job each.
  const auto found = [&](const JobFilter& filter) {
    std::string ids;
    int64_t after = 0;
    do {
      const JobStore::Page page = Unwrap(store->Search(filter, after, 1));
      EXPECT_LE(page.jobs.size(), 1);
      ids += Ids(page);
      after = page.next;
    } while (after > 0);
    return ids;
  };
  Unwrap(store->Insert(labelled("b1", "a", "x"), ""));
  Unwrap(store->Insert(labelled("a2", "n", "y"), ""));
  store = Open();
  Unwrap(store->Insert(labelled("a1", "ab", "x"), ""));
  EXPECT_EQ(found({}), "b1a2a1");
  EXPECT_EQ(found({.match = "a"}), "b1a2a1");
  EXPECT_EQ(found({.match = "a", .tag = "x"}), "b1a1");
  EXPECT_EQ(found({.tag = "y"}), "a2");
  EXPECT_EQ(found({.match = "%"}) + found({.tag = "a"}), "");

  Unwrap(store->Insert(labelled("c1", "n", "y"), ""));
  Unwrap(store->Update(labelled("b1", "n", "z")));
  ASSERT_OK(store->Delete("a2"));
  EXPECT_EQ(found({.match = "n"}), "b1c1");
  EXPECT_EQ(found({.tag = "x"}), "a1");
  EXPECT_EQ(found({.tag = "z"}), "b1");
}

TEST_F(JobStoreTest, APageOfLargeJobsFitsAMessage) {
  const auto store = Open();
  for (const char* id : {"a", "b", "c"}) {
    JobRecord record = MakeJob(id);
    record.job.set_message(std::string(1 << 20, 'm'));
    Unwrap(store->Insert(record, ""));
  }
  const JobStore::Page page = Unwrap(store->List(0, 100));
  EXPECT_EQ(Ids(page) + "|" + Ids(Unwrap(store->List(page.next, 100))), "ab|c");
}

TEST_F(JobStoreTest, NumbersEventsAndRecordsChangesOfState) {
  const auto store = Open();
  Unwrap(store->Insert(MakeJob("a"), ""));
  v1::JobEvent line;
  line.set_log("text");
  Unwrap(store->Update(MakeJob("a"), {line}));
  EXPECT_EQ(
      Unwrap(store->Update(MakeJob("a", v1::Job::STARTING))).job.sequence(), 3);
  const auto events = Unwrap(store->EventsAfter("a", 1));
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].log(), "text");
  EXPECT_EQ(events[1].sequence(), 3);
  EXPECT_EQ(events[1].job().state(), v1::Job::STARTING);
}

TEST_F(JobStoreTest, AResumptionCutsTheMetricsAndKeepsTheEvents) {
  const auto store = Open();
  Unwrap(store->Insert(MakeJob("a"), ""));
  EXPECT_THAT(Steps(store->SampleMetrics("a", 3)), ElementsAre());
  std::vector<v1::JobEvent> events(13);
  for (int i = 0; i < 12; ++i) events[i].mutable_metrics()->set_step(i + 1);
  events[12].mutable_resumed()->set_step(9);
  Unwrap(store->Update(MakeJob("a"), events));
  EXPECT_THAT(Steps(store->MetricsAfter("a", 6, 100)), ElementsAre(7, 8, 9));
  EXPECT_THAT(Steps(store->SampleMetrics("a", 3)), ElementsAre(3, 6, 9));
  EXPECT_EQ(Steps(store->SampleMetrics("a", 100)).size(), 9);
  EXPECT_EQ(Unwrap(store->EventsAfter("a", 0)).size(), 14);
}

TEST_F(JobStoreTest, ACrashKeepsWhatWasAcknowledgedAndNothingElse) {
  EXPECT_EXIT(
      {
        const auto store = Open();
        store->Insert(MakeJob("a"), "request").IgnoreError();
        Database raw = Unwrap(Database::Open(path_));
        raw.Transact([](Database& db) {
             db.Execute("DELETE FROM jobs").IgnoreError();
             raise(SIGKILL);
             return absl::OkStatus();
           })
            .IgnoreError();
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Unwrap(Open()->FindByRequest("ann", "request")).value().job.id(),
            "a");
  EXPECT_FALSE(Unwrap(Open()->FindByRequest("bob", "request")));
}

TEST_F(JobStoreTest, RefusesALaterSchema) {
  ASSERT_OK(Unwrap(Database::Open(path_)).Execute("PRAGMA user_version = 99"));
  EXPECT_THAT(JobStore::Open(path_).status(), FailsWith("schema version 99"));
}

}  // namespace
}  // namespace traind
