#include "server/launcher_factory.h"

#include <set>
#include <string>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using LauncherFactoryTest = FolderTest;

TEST_F(LauncherFactoryTest, WithoutAFlagItLooksForTheLocalWorker) {
  EXPECT_THAT(MakeLauncher({}, {.root = folder()}).status(),
              FailsWith("traind-worker must be installed beside"));
}

TEST_F(LauncherFactoryTest, EachFlagIsUniqueAndReadsItsSettingsFile) {
  const std::string missing = folder() / "missing.yaml";
  std::set<std::string> flags;
  for (const ClusterLauncher& launcher : ClusterLaunchers()) {
    EXPECT_TRUE(flags.insert(launcher.flag).second) << launcher.flag;
    EXPECT_THAT(
        MakeLauncher(
            {.flag = launcher.flag, .settings_file = missing, .slots = 1},
            {.root = folder()})
            .status(),
        FailsWith(absl::StrCat(launcher.flag, ": ", missing)));
  }
  EXPECT_TRUE(flags.contains("--kubernetes"));
  EXPECT_TRUE(flags.contains("--slurm"));
}

TEST_F(LauncherFactoryTest, AnUnknownFlagIsRefused) {
  EXPECT_THAT(MakeLauncher({.flag = "--other"}, {.root = folder()}).status(),
              FailsWith("--other: names no launcher"));
}

}  // namespace
}  // namespace traind
