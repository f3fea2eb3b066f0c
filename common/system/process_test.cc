#include "common/system/process.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

using ProcessTest = FolderTest;

TEST_F(ProcessTest, PassesVariablesAndGivesTheExitCode) {
  const auto process =
      Unwrap(Process::Start({.command = {"/bin/sh", "-c", "echo $HOME; exit 7"},
                             .environment = {{"HOME", "elsewhere"}},
                             .stdout_path = folder() / "out"}));
  EXPECT_EQ(process->Wait().Describe(), "exited with code 7");
  EXPECT_EQ(Unwrap(ReadFile(folder() / "out")), "elsewhere\n");
}

TEST_F(ProcessTest, AChildGoesWithItsObject) {
  const pid_t pid =
      Unwrap(Process::Start({.command = {"/bin/sleep", "600"}}))->pid();
  EXPECT_NE(kill(pid, 0), 0);
}

TEST_F(ProcessTest, AMissingProgramIsNamed) {
  EXPECT_THAT(Process::Start({.command = {folder() / "absent"}}).status(),
              FailsWith("absent: No such file"));
}

}  // namespace
}  // namespace traind
