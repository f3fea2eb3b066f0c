#include "common/output_folder.h"

#include "common/test_util.h"

namespace traind {
namespace {

using OutputFolderTest = FolderTest;

TEST_F(OutputFolderTest, HasOneWriterAtATime) {
  const OutputFolder output(folder() / "out");
  {
    const File claim = Unwrap(output.Claim());
    EXPECT_THAT(output.Claim().status(), FailsWith("another job is writing"));
    for (const Path& path :
         {output.summary(), output.spec(), output.RankLog(1, 0)}) {
      Write(path.string(), "of a job that failed");
    }
  }
  ASSERT_OK(output.Claim().status());
  EXPECT_FALSE(Exists(output.summary()));
  EXPECT_FALSE(Exists(output.RankLog(1, 0)));
  EXPECT_TRUE(Exists(output.spec()));
}

TEST_F(OutputFolderTest, NeverOverwritesAModel) {
  const OutputFolder output(folder());
  ASSERT_OK(output.Claim().status());
  Write("model/config.json", "{}");
  EXPECT_THAT(output.Claim().status(), FailsWith("model exists"));
}

TEST_F(OutputFolderTest, NeverOverwritesTheUsersOwnFiles) {
  const Path spec = Write("spec.yaml", "mine");
  EXPECT_THAT(OutputFolder(folder()).Claim().status(),
              FailsWith("spec.yaml exists"));
  EXPECT_EQ(Unwrap(ReadFile(spec)), "mine");
}

}  // namespace
}  // namespace traind
