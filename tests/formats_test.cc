// What earlier versions stored must open. A fixture never changes once
// released.

#include "absl/strings/str_replace.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

class FormatsTest : public ServedTest {
 protected:
  void SetUp() override {}

  void Copy(const std::string& fixture, const Path& to) {
    const Path from = Path("tests/fixtures") / fixture;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(from)) {
      if (entry.is_directory()) continue;
      Write((to / entry.path().lexically_relative(from)).string(),
            Unwrap(ReadFile(entry.path())));
    }
  }

  std::vector<std::string> States() {
    std::vector<std::string> states;
    const Json list = Call({"list", "-o", "json"}).json();
    for (const Json& job : list["jobs"]) {
      states.push_back(job["owner"].get<std::string>() + " " +
                       job["state"].get<std::string>());
    }
    return states;
  }

  // The first job of each fixture took three steps.
  void ExpectAWholeHistory() {
    const v1::Job job = Unwrap(client_->List()).at(0);
    EXPECT_EQ(job.summary().steps(), 3);
    EXPECT_EQ(ParseLines(Call({"metrics", job.id(), "-o", "json"}).out).size(),
              3);
    const std::vector<Json> events =
        ParseLines(Call({"watch", job.id(), "-o", "json"}).out);
    EXPECT_EQ(events.size(), job.sequence());
    EXPECT_EQ(events.back()["job"]["state"], "SUCCEEDED");
    EXPECT_EQ(Call({"wait", Submit({"trainer.train_steps=1"})}).code, 0);
  }
};

TEST_F(FormatsTest, AStateFolderOfSchema1IsMigrated) {
  Copy("state-1", state_);
  StartCoordinator();
  // It was running, in a folder that this coordinator does not allow.
  EXPECT_THAT(
      Await(Unwrap(client_->List()).at(2).id(), v1::Job::FAILED).message(),
      HasSubstr("--data-root"));
  EXPECT_THAT(States(),
              testing::ElementsAre("admin SUCCEEDED", "admin CANCELLED",
                                   "admin FAILED"));
  ExpectAWholeHistory();
}

TEST_F(FormatsTest, AStateFolderOfSchema2Opens) {
  Copy("state-2", state_);
  StartCoordinator();
  EXPECT_THAT(States(), testing::ElementsAre("admin SUCCEEDED", "team-a PAUSED",
                                             "admin FAILED"));
  EXPECT_EQ(Call({"user", "list"}).out, "admin\nteam-a\n");
  const v1::Job first = Unwrap(client_->List()).at(0);
  EXPECT_EQ(Call({"submit", spec_, "--request-id", "first"}).out,
            first.id() + "\n");
  ExpectAWholeHistory();
}

TEST_F(FormatsTest, AStateFolderOfSchema3Opens) {
  Copy("state-3", state_);
  StartCoordinator();
  EXPECT_THAT(States(), testing::ElementsAre("admin SUCCEEDED"));
  const v1::Job first = Unwrap(client_->List()).at(0);
  EXPECT_EQ(first.output_dir(), state_ / "jobs/admin" / first.id());
  EXPECT_GT(first.checkpoint_bytes(), 0);
  ExpectAWholeHistory();
}

TEST_F(FormatsTest, ACheckpointOfFormat1Resumes) {
  Copy("checkpoint-1", folder());
  EXPECT_THAT(Train("paused").err, HasSubstr("Resumed after step 4"));
  ExpectSameSteps("unbroken", "paused", 1e-3);
}

TEST_F(FormatsTest, ALaterCheckpointFormatIsRefusedByName) {
  Copy("checkpoint-1", folder());
  const Path manifest =
      OutputFolder(folder() / "paused").ListCheckpoints().at(0) / kManifestFile;
  Write(manifest.string(), absl::StrReplaceAll(Unwrap(ReadFile(manifest)),
                                               {{"\"format_version\": 1",
                                                 "\"format_version\": 99"}}));
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "paused"}).err,
              HasSubstr("checkpoint format version 99"));
  EXPECT_TRUE(Exists(manifest));
}

}  // namespace
}  // namespace traind
