#include "common/fs/disk.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "common/fs/folders.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

using DiskTest = FolderTest;

// Lists the folder while the process can open nothing.
std::vector<Path> ListBlindly(const Path& folder) {
  rlimit before;
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit none{0, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  std::vector<Path> entries = ListFolder(folder);
  setrlimit(RLIMIT_NOFILE, &before);
  return entries;
}

TEST_F(DiskTest, OnlyAnErrorThatSaysNothingOfTheFileIsAnIoError) {
  for (const int error : {EIO, ESTALE, ETIMEDOUT, EMFILE})
    EXPECT_TRUE(IsIoError(DiskError("file", error))) << error;
  for (const int error : {ENOENT, ENOTDIR, EACCES, ENOSPC})
    EXPECT_FALSE(IsIoError(DiskError("file", error))) << error;
}

TEST_F(DiskTest, AThreadThatCouldNotLookChangesNothing) {
  const Path file = Write("file", "old");
  const absl::Status status = WatchingDisk([&] {
    EXPECT_FALSE(Exists(folder() / "absent"));
    EXPECT_EQ(DiskWatch::Check(), absl::OkStatus());
    {
      const DiskWatch inner;
      EXPECT_THAT(ListBlindly(folder()), testing::IsEmpty());
    }
    for (const absl::Status& refused :
         {WriteFileAtomically(file, "new"), MakeFolders(folder() / "a/b"),
          MakeOneFolder(folder() / "a"), RenameDurably(file, folder() / "b"),
          File::Open(file, O_WRONLY | O_TRUNC).status()})
      EXPECT_THAT(refused, FailsWith("Too many open files"));
    RemoveAll(file);
    std::thread([] { EXPECT_TRUE(DiskWatch::Check().ok()); }).join();
    return absl::OkStatus();
  });
  EXPECT_TRUE(IsIoError(status));
  EXPECT_THAT(ListFolder(folder()), testing::ElementsAre(file));
  EXPECT_EQ(Unwrap(ReadFile(file)), "old");
  ASSERT_OK(WriteFileAtomically(file, "new"));
}

TEST_F(DiskTest, AMappedFileThatCannotBeReadIsNamed) {
  const Path file = Write("mapped", "text");
  const MappedFile mapped = Unwrap(MappedFile::Open(file));
  std::filesystem::resize_file(file, 0);
  EXPECT_EXIT(
      {
        ExitAtMappedReadErrors();
        _exit(mapped.bytes()[0]);
      },
      testing::ExitedWithCode(kExitFailed), "/mapped cannot be read");
}

}  // namespace
}  // namespace traind
