#include "worker/generate/replay_samples.h"

#include "common/fs/folders.h"
#include "worker/dist/test_ranks.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

using ReplaySamplesTest = JobTest;

TEST_F(ReplaySamplesTest, AModelThatFitsOnNoRankIsShardedAndWritesTheSame) {
  // Answers that end at other times leave a rank idle while the others go on.
  const std::vector<std::string> overrides = {
      "replay.generate={samples: 3, max_tokens: 100, prompts: new.jsonl}"};
  const Notify quiet = [](const std::string& /*line*/) {};
  const auto write = [&](int ranks, int64_t memory_bytes) {
    RemoveAll(folder() / "cache/traind/generated");
    const Path path = folder() / absl::StrCat(ranks, ".jsonl");
    std::vector<std::unique_ptr<Job>> jobs;
    for (int rank = 0; rank < ranks; ++rank) {
      jobs.push_back(Unwrap(OpenJob(Spec(overrides), quiet)));
      EXPECT_EQ(LoadJobData(*jobs.back(), quiet), absl::OkStatus());
    }
    OnEachRank({.ranks = ranks}, [&](ProcessGroup& group) {
      const auto device = OpenCpu(1);
      ASSERT_OK(WriteReplaySamples(*jobs[group.rank()],
                                   {.device = *device,
                                    .group = &group,
                                    .memory_bytes = memory_bytes,
                                    .path = path,
                                    .staged = folder() / "staged",
                                    .notify = quiet,
                                    .progress = [](int64_t, int64_t) {}}));
    });
    return Unwrap(ReadFile(path));
  };
  const std::string alone = write(1, 1 << 30);
  EXPECT_EQ(std::ranges::count(alone, '\n'), 3 + 16);
  EXPECT_EQ(write(3, 1), alone);
}

}  // namespace
}  // namespace traind
