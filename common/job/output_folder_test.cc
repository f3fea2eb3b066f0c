#include "common/job/output_folder.h"

#include "common/fs/folders.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using OutputFolderTest = FolderTest;

TEST_F(OutputFolderTest, HasOneWriterAtATime) {
  const OutputFolder output(folder() / "out");
  {
    const File lock = Unwrap(output.Lock());
    EXPECT_THAT(output.Lock().status(), FailsWith("another job is writing"));
    EXPECT_THAT(output.CheckUnlocked(), FailsWith("another job is writing"));
  }
  ASSERT_OK(output.CheckUnlocked());
}

TEST_F(OutputFolderTest, ANewAttemptFencesOutTheLastAndKeepsItsLogs) {
  const OutputFolder output(folder());
  ASSERT_EQ(Unwrap(output.BeginAttempt(0)), 1);
  const Path log = Write(output.RankLog(1, 0).string(), "first");
  const Path staged = output.Staging(1) / "step-5";
  ASSERT_OK(MakeOneFolder(staged));
  ASSERT_OK(MakeOneFolder(output.Checkpoint(4, 1)));

  // As another coordinator would, which knows of no attempt.
  ASSERT_EQ(Unwrap(output.BeginAttempt(0)), 2);
  EXPECT_FALSE(RenameDurably(staged, output.Checkpoint(5, 1)).ok());
  EXPECT_FALSE(
      RenameDurably(output.Checkpoint(4, 1), output.Staging(1) / "pruned")
          .ok());
  EXPECT_FALSE(MakeOneFolder(staged).ok());
  EXPECT_THAT(output.ListCheckpoints(),
              testing::ElementsAre(output.Checkpoint(4, 1)));
  EXPECT_TRUE(Exists(log));
}

TEST_F(OutputFolderTest, NeverOverwritesAModelOfUnknownOrigin) {
  const OutputFolder output(folder());
  ASSERT_OK(output.Lock().status());
  Write("model/config.json", "{}");
  EXPECT_THAT(output.CheckUsable(), FailsWith("model exists"));
}

TEST_F(OutputFolderTest, NeverOverwritesTheUsersOwnFiles) {
  Write("spec.yaml", "mine");
  EXPECT_THAT(OutputFolder(folder()).CheckUsable(),
              FailsWith("spec.yaml exists"));
}

}  // namespace
}  // namespace traind
