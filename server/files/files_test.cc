#include "common/base/sha256.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "common/testing/test_util.h"
#include "server/files/results.h"
#include "server/files/uploads.h"

namespace traind {
namespace {

class UploadsTest : public FolderTest {
 protected:
  void SetUp() override { ASSERT_OK(MakeFolders(state_.scratch())); }

  static v1::UploadEntry EntryOf(const std::string& bytes,
                                 const std::string& name = "") {
    v1::UploadEntry entry;
    entry.set_name(name);
    entry.set_sha256(Sha256::Of(bytes));
    entry.set_bytes(bytes.size());
    return entry;
  }

  absl::Status Send(const v1::UploadEntry& entry, const std::string& bytes,
                    const std::string& user = "ann") {
    bool sent = false;
    return uploads_.Receive(user, entry, [&](std::string& part) {
      part = bytes;
      return !std::exchange(sent, true);
    });
  }

  absl::StatusOr<v1::StageUploadResponse> Stage(
      const v1::UploadEntry& entry, const std::string& user = "ann") {
    v1::StageUploadRequest request;
    *request.add_files() = entry;
    return uploads_.Stage(user, request);
  }

  const StateFolder state_{.root = folder()};
  Uploads uploads_{state_, /*quota=*/10'000};
};

TEST_F(UploadsTest, KeepsOnlyWhatHasItsSizeAndChecksum) {
  for (const char* wrong : {"tex", "texts", "test"}) {
    EXPECT_TRUE(absl::IsDataLoss(Send(EntryOf("text"), wrong)));
  }
  EXPECT_EQ(Unwrap(Stage(EntryOf("text", "a/b"))).missing_size(), 1);
  EXPECT_TRUE(ListFolder(state_.scratch()).empty());
  ASSERT_OK(Send(EntryOf("text"), "text"));
  EXPECT_EQ(
      Unwrap(ReadFile(Unwrap(Stage(EntryOf("text", "a/b"))).folder() + "/a/b")),
      "text");
  EXPECT_EQ(Unwrap(Stage(EntryOf("text", "a/b"), "bob")).missing_size(), 1);
}

TEST_F(UploadsTest, NoNameOrDigestLeadsOutside) {
  ASSERT_OK(Send(EntryOf("text"), "text"));
  for (const char* name : {"../a", "/a", "a/../../b", "", ".", "a\n"}) {
    EXPECT_THAT(Stage(EntryOf("text", name)).status(),
                FailsWith("files[0].name: "));
  }
  v1::UploadEntry entry = EntryOf("text", "a");
  entry.mutable_sha256()->replace(0, 3, "../");
  EXPECT_THAT(Stage(entry).status(), FailsWith("sha256: "));
  EXPECT_THAT(Send(entry, "text"), FailsWith("sha256: "));
}

TEST_F(UploadsTest, ASweepFreesTheQuotaOfWhatIsOldAndUnused) {
  const std::string first(6000, 'a'), second(6000, 'b');
  ASSERT_OK(Send(EntryOf(first), first));
  Unwrap(Stage(EntryOf(first, "a")));
  uploads_.Sweep("ann", absl::InfinitePast(),
                 [](const Path&) { return false; });
  uploads_.Sweep("ann", absl::InfiniteFuture(),
                 [](const Path&) { return true; });
  EXPECT_THAT(Send(EntryOf(second), second), FailsWith("--upload-quota"));
  ASSERT_OK(Send(EntryOf(second), second, "bob"));
  uploads_.Sweep("ann", absl::InfiniteFuture(),
                 [](const Path&) { return false; });
  ASSERT_OK(Send(EntryOf(second), second));
}

class ResultsTest : public FolderTest {
 protected:
  ResultsTest() {
    job_.set_output_dir(Unwrap(ResolvePath(folder())).string());
    job_.set_attempt(1);
    job_.set_state(v1::Job::RUNNING);
  }

  // What is new since the last call.
  std::string Read() {
    const v1::ReadLogsResponse reply = Unwrap(ReadJobLogs(job_, request_));
    if (reply.chunks().empty()) return "";
    *request_.mutable_after() = reply.chunks();
    return reply.chunks(0).text();
  }

  const Path log_ = OutputFolder(folder()).RankLog(1, 0);
  v1::Job job_;
  v1::ReadLogsRequest request_;
};

TEST_F(ResultsTest, ALogComesInWholeLinesAndEndsWithItsLastWords) {
  Write(log_.string(), "one\x1b[2J\ntw");
  EXPECT_EQ(Read(), "one\\x1b[2J\n");
  EXPECT_EQ(Read(), "");
  job_.set_state(v1::Job::FAILED);
  EXPECT_EQ(Read(), "tw");
}

TEST_F(ResultsTest, ALogOfAnySizeComesWhole) {
  const std::string text = "a\n" + std::string(1'200'000, 'b') + "\nc\n";
  Write(log_.string(), text);
  std::string all;
  for (std::string part; !(part = Read()).empty();) all += part;
  EXPECT_TRUE(all == text);
}

TEST_F(ResultsTest, FollowsNoLink) {
  const Path secret = Write("elsewhere/secret", "secret");
  ASSERT_OK(MakeFolders(log_.parent_path()));
  std::filesystem::create_symlink(secret, log_);
  EXPECT_TRUE(absl::IsPermissionDenied(ReadJobLogs(job_, request_).status()));
  RemoveAll(log_);
  std::filesystem::create_symlink(secret.parent_path(), folder() / "model");
  job_.set_state(v1::Job::FAILED);
  EXPECT_TRUE(absl::IsPermissionDenied(SendJobFiles(
      job_, false, [](const v1::DownloadJobResponse&) { return true; })));
}

}  // namespace
}  // namespace traind
