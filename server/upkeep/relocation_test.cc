#include "server/upkeep/relocation.h"

#include <filesystem>

#include "absl/crc/crc32c.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using testing::HasSubstr;

class RelocationTest : public FolderTest {
 protected:
  // Stores a LoRA job on uploaded files, with a checkpoint.
  void SetUp() override {
    const StateFolder state = At("old");
    const std::string base = state.TreesOf("ann") / "base";
    JobRecord record;
    v1::Job& job = record.job;
    job.set_id("a");
    job.set_owner("ann");
    job.set_state(v1::Job::PAUSED);
    job.set_attempt(1);
    job.set_output_dir(state.OutputsOf("ann") / "a");
    job.mutable_spec()->mutable_model()->set_from(base);
    job.mutable_spec()->mutable_data()->add_train()->set_path(beside_);
    record.notes.add_inherited_paths(base);
    Unwrap(store_->Insert(record, ""));

    const std::string config =
        absl::StrCat(R"({"base_model_name_or_path": ")", base, "\"}");
    v1::Manifest manifest;
    *manifest.mutable_spec() = *manifest.mutable_submitted_spec() = job.spec();
    manifest.add_seen()->mutable_source()->set_path(base);
    v1::Manifest::File& file = *manifest.add_files();
    file.set_name(kAdapterConfigFile);
    file.set_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(config)));
    Write(Config("old").native(), config);
    ASSERT_OK(WriteManifest(manifest, Config("old").parent_path()));
  }

  StateFolder At(const std::string& name) const {
    return {.root = folder(), .shared_root = folder() / name};
  }
  Path Config(const std::string& name) const {
    return OutputFolder(At(name).OutputsOf("ann") / "a").Checkpoint(1, 1) /
           kAdapterConfigFile;
  }
  void Move(const std::string& from, const std::string& to) {
    std::filesystem::rename(folder() / from, folder() / "moving");
    RemoveAll(folder() / to);
    ASSERT_OK(MakeFolders((folder() / to).parent_path()));
    std::filesystem::rename(folder() / "moving", folder() / to);
  }
  void ExpectAt(const std::string& name) {
    const StateFolder state = At(name);
    const std::string base = state.TreesOf("ann") / "base";
    const JobRecord record =
        Unwrap(store_->FindLatestIn(state.OutputsOf("ann") / "a")).value();
    EXPECT_EQ(record.job.spec().model().from(), base);
    EXPECT_EQ(record.job.spec().data().train(0).path(), beside_);
    EXPECT_EQ(record.notes.inherited_paths(0), base);
    EXPECT_EQ(Unwrap(store_->EventsAfter("a", 0)).at(0).job().output_dir(),
              record.job.output_dir());
    EXPECT_TRUE(Unwrap(store_->Mentions(base)));

    const v1::Manifest manifest =
        Unwrap(ReadManifest(Config(name).parent_path()));
    EXPECT_EQ(manifest.submitted_spec().model().from(), base);
    EXPECT_EQ(manifest.seen(0).source().path(), base);
    const std::string config = Unwrap(ReadFile(Config(name)));
    EXPECT_THAT(config, HasSubstr('"' + base + '"'));
    EXPECT_EQ(absl::crc32c_t{manifest.files(0).crc32c()},
              absl::ComputeCrc32c(config));
  }

  const std::string beside_ = folder() / "old-data" / "a.txt";
  const std::unique_ptr<JobStore> store_ =
      Unwrap(JobStore::Open(folder() / "store"));
};

TEST_F(RelocationTest, FollowsMovesAsideDownAndUp) {
  std::string from = "old";
  ASSERT_OK(FollowMovedFolder(At(from), *store_));
  for (const char* to : {"new", "new/inner", "new", "old"}) {
    Move(std::exchange(from, to), to);
    ASSERT_OK(FollowMovedFolder(At(to), *store_));
    ExpectAt(to);
  }
}

TEST_F(RelocationTest, ACopyLeavesTheOriginalAloneEvenWithoutARecordedPath) {
  std::filesystem::copy(folder() / "old", folder() / "copy",
                        std::filesystem::copy_options::recursive);
  const std::string original = Unwrap(ReadFile(Config("old")));
  ASSERT_OK(FollowMovedFolder(At("copy"), *store_));
  ExpectAt("copy");
  EXPECT_EQ(Unwrap(ReadFile(Config("old"))), original);
}

TEST_F(RelocationTest, AnotherFolderChangesNothingUntilTheFilesAreThere) {
  ASSERT_OK(FollowMovedFolder(At("old"), *store_));
  ASSERT_OK(FollowMovedFolder(At("new"), *store_));
  Write("new/jobs/ann/later/spec.yaml", "");
  ASSERT_OK(FollowMovedFolder(At("new"), *store_));
  ExpectAt("old");
  Move("old", "new");
  ASSERT_OK(FollowMovedFolder(At("new"), *store_));
  ExpectAt("new");
}

TEST_F(RelocationTest, AStartInAWrongOrAnUnrestoredFolderLosesNothing) {
  ASSERT_OK(FollowMovedFolder(At("old"), *store_));
  Move("old", "backup");
  for (const char* name : {"mistyped", "new"})
    ASSERT_OK(FollowMovedFolder(At(name), *store_));
  Move("backup", "new");
  ASSERT_OK(FollowMovedFolder(At("new"), *store_));
  ExpectAt("new");
}

TEST_F(RelocationTest, WorkThatStoppedAtAnyFileIsCompletedLater) {
  ASSERT_OK(FollowMovedFolder(At("old"), *store_));
  std::string from = "old";
  for (const char* file : {kManifestFile, kAdapterConfigFile}) {
    const std::string to = from + "er";
    Move(std::exchange(from, to), to);
    const Path obstacle = Config(to).replace_filename(file).concat(".partial");
    ASSERT_OK(MakeFolders(obstacle));
    ASSERT_OK(FollowMovedFolder(At(to), *store_));
    EXPECT_THAT(Unwrap(ReadFile(Config(to))), testing::Not(HasSubstr(to)));
    RemoveAll(obstacle);
    ASSERT_OK(FollowMovedFolder(At(to), *store_));
    ExpectAt(to);
  }
}

}  // namespace
}  // namespace traind
