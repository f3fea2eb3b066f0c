#include "common/fs/file.h"

#include <unistd.h>

#include <csignal>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using FileTest = FolderTest;

TEST_F(FileTest, AWriterKilledBeforeCommitLeavesTheOldFile) {
  const Path path = Write("file", "old");
  EXPECT_EXIT(
      {
        const auto file = Unwrap(AtomicFile::Create(path));
        file->Write(std::string(3 << 20, 'x')).IgnoreError();
        raise(SIGKILL);
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Unwrap(ReadFile(path)), "old");
  ASSERT_OK(WriteFileAtomically(path, "new"));
  EXPECT_EQ(Unwrap(ReadFile(path)), "new");
  EXPECT_FALSE(Exists(folder() / "file.partial"));
}

TEST_F(FileTest, SmallAndLargeWritesKeepTheirOrder) {
  const std::string large(3 << 20, 'x');
  const auto file = Unwrap(AtomicFile::Create(folder() / "file"));
  for (const std::string& part : {std::string("a"), large, std::string("b")}) {
    ASSERT_OK(file->Write(part));
  }
  ASSERT_OK(file->Commit());
  EXPECT_TRUE(Unwrap(MappedFile::Open(folder() / "file")).bytes() ==
              "a" + large + "b");
}

TEST_F(FileTest, ErrorsNameThePath) {
  EXPECT_THAT(ReadFile(folder() / "absent").status(),
              FailsWith("absent: No such file"));
  EXPECT_THAT(MappedFile::Open(folder()).status(), FailsWith("found a folder"));
}

using FileLockTest = FolderTest;

TEST_F(FileLockTest, IsReleasedEvenIfItsDescriptorHasBeenCopied) {
  const Path path = folder() / "lock";
  absl::StatusOr<File> held = File::Lock(path, /*wait=*/false);
  ASSERT_OK(held.status());
  // A forked child has such a copy.
  const int copy = dup(held->descriptor());
  EXPECT_TRUE(absl::IsAlreadyExists(File::Lock(path, /*wait=*/false).status()));
  held = absl::CancelledError();
  EXPECT_EQ(File::Lock(path, /*wait=*/false).status(), absl::OkStatus());
  close(copy);
}

}  // namespace
}  // namespace traind
