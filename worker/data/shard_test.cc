#include "worker/data/shard.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "common/testing/test_util.h"
#include "worker/data/file_digest.h"

namespace traind {
namespace {

class ShardTest : public FolderTest {
 protected:
  ShardWriter Fill() {
    ShardWriter writer = Unwrap(ShardWriter::Create(path_));
    EXPECT_EQ(
        writer.Append(std::vector{7 | kUntrainedBit, 9 | kUntrainedBit, 8u}),
        absl::OkStatus());
    EXPECT_EQ(writer.EndDocument({/*file=*/0, /*line=*/5}), absl::OkStatus());
    return writer;
  }

  const Path path_ = folder() / "shard";
};

TEST_F(ShardTest, ReadsWhatWasWritten) {
  ASSERT_OK(Fill().Finish(ShardKind::kConversations, {.bad_records = 2}));
  const Shard shard = Unwrap(Shard::Open(path_));
  EXPECT_THAT((std::vector{shard.Token(0), shard.Token(1), shard.Token(2)}),
              testing::ElementsAre(7 | kUntrainedBit, 9 | kUntrainedBit, 8));
  EXPECT_EQ(shard.documents()[0].end, 3);
  EXPECT_EQ(shard.documents()[0].origin.line, 5);
  EXPECT_EQ(shard.documents()[0].first_trained, 2);
  EXPECT_EQ(shard.footer().highest_id, 9);
  EXPECT_EQ(shard.notes().bad_records, 2);
}

TEST_F(ShardTest, ALargeFileIsReadWholeAgainOnlyIfItChanged) {
  std::string bytes(4 << 20, 'a');
  const Path path = Write("large", bytes);
  const std::string first = DigestOfFile(path, bytes, /*large_bytes=*/1);
  EXPECT_EQ(first, Digest(bytes));
  // Between two sampled blocks.
  bytes[5000] = 'b';
  EXPECT_EQ(DigestOfFile(path, bytes, 1), first);
  ASSERT_OK(Unwrap(File::Open(path, O_WRONLY)).WriteAt(5000, "b"));
  EXPECT_EQ(DigestOfFile(path, bytes, 1), Digest(bytes));
}

TEST_F(ShardTest, ALargeShardThatWasOnlyRenewedIsNotReadWholeAgain) {
  std::string bytes(4 << 20, 'a');
  const Path path = Write("large.shard", bytes);
  const auto renew = [&](time_t second) {
    const timespec times[] = {{second, 0}, {second, 0}};
    ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), times, 0), 0);
  };
  renew(1);
  const std::string first = DigestOfFile(path, bytes, /*large_bytes=*/1);
  renew(2);
  bytes[5000] = 'b';
  EXPECT_EQ(DigestOfFile(path, bytes, 1), first);
  ASSERT_OK(Unwrap(File::Open(path, O_WRONLY)).WriteAt(5000, "b"));
  EXPECT_EQ(DigestOfFile(path, bytes, 1), Digest(bytes));
}

TEST_F(ShardTest, AKilledWriterLeavesNoShard) {
  EXPECT_EXIT(
      {
        const ShardWriter writer = Fill();
        raise(SIGKILL);
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_FALSE(Exists(path_));
}

TEST_F(ShardTest, EveryCutAndEveryFlippedByteIsNoticed) {
  ASSERT_OK(Fill().Finish(ShardKind::kTexts, {}));
  const std::string whole = Unwrap(ReadFile(path_));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    EXPECT_FALSE(Shard::Open(Write("bad", flipped)).ok()) << i;
    EXPECT_FALSE(Shard::Open(Write("bad", whole.substr(0, i))).ok()) << i;
  }
}

}  // namespace
}  // namespace traind
