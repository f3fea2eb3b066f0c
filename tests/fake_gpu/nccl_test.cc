// ProcessGroup's branches for NCCL, and what the fake demands of them.
#include <ATen/ops/arange.h>

#include <cstdlib>

#include "tests/fake_gpu/stream.h"
#include "tests/fake_gpu/trace.h"
#include "worker/device/device.h"
#include "worker/dist/progress_counters.h"
#include "worker/dist/test_ranks.h"

namespace traind::fake_gpu {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Reduction = ProcessGroup::Reduction;

class FakeNcclTest : public testing::Test {
 protected:
  FakeNcclTest() { TakeTrace(); }

  void OnRanks(int ranks, const std::function<void(ProcessGroup&)>& work) {
    OnEachRank({.ranks = ranks,
                .backend = ProcessGroup::Backend::kNccl,
                .device = gpu_->place()},
               work);
  }

  // 0, 1, 2, ... on rank 0, and 10 more on each further rank.
  at::Tensor Numbers(const ProcessGroup& group, int64_t count = 4) const {
    return at::arange(count, at::device(gpu_->place()).dtype(at::kFloat))
        .add_(10 * group.rank());
  }

  static std::vector<float> ValuesIn(const at::Tensor& tensor) {
    const at::Tensor host = tensor.cpu();
    return {host.data_ptr<float>(), host.data_ptr<float>() + host.numel()};
  }

  const std::unique_ptr<Device> gpu_ = Unwrap(OpenGpu(0));
};

TEST_F(FakeNcclTest, SumsShowOnlyOnceTheyAreFinished) {
  unsetenv("NCCL_SOCKET_IFNAME");
  OnRanks(1, [](ProcessGroup& /*group*/) {});
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "=lo");
  OnRanks(2, [&](ProcessGroup& group) {
    const at::Tensor whole = Numbers(group), sharded = Numbers(group);
    const at::Tensor own = sharded.chunk(2)[group.rank()];
    group.StartReduce(whole, /*to_shards=*/false);
    group.StartReduce(sharded, /*to_shards=*/true);
    EXPECT_THAT(ValuesIn(whole), Each(IsNan()));
    EXPECT_THAT(ValuesIn(own), Each(IsNan()));
    ASSERT_OK(group.FinishReduces());
    EXPECT_THAT(ValuesIn(whole), ElementsAre(10, 12, 14, 16));
    EXPECT_EQ(ValuesIn(own), ValuesIn(whole.chunk(2)[group.rank()]));
    EXPECT_THAT(Unwrap(group.AllReduce(std::vector{1.0 + group.rank()},
                                       Reduction::kMin)),
                ElementsAre(1));
    ASSERT_OK(group.Leave());
  });
}

TEST_F(FakeNcclTest, EachAllGatherShowsWhenItIsFinished) {
  OnRanks(2, [&](ProcessGroup& group) {
    const at::Tensor first = Numbers(group), second = Numbers(group);
    group.StartAllGatherShards(first);
    group.StartAllGatherShards(second);
    EXPECT_THAT(Unwrap(group.AllGather(group.rank())), ElementsAre(0, 1));
    ASSERT_OK(group.FinishAllGathers(1));
    EXPECT_THAT(ValuesIn(first), ElementsAre(0, 1, 12, 13));
    EXPECT_THAT(ValuesIn(second.chunk(2)[1 - group.rank()]), Each(IsNan()));
    ASSERT_OK(group.Leave());
    EXPECT_THAT(ValuesIn(second), ElementsAre(0, 1, 12, 13));
  });
}

TEST_F(FakeNcclTest, SumsAndAllGathersDoNotMakeTheHostWait) {
  OnRanks(2, [&](ProcessGroup& group) {
    // More than the store takes at once.
    const at::Tensor tensor = Numbers(group, 3 << 20);
    group.StartReduce(tensor, /*to_shards=*/true);
    ASSERT_OK(group.FinishReduces());
    group.StartAllGatherShards(tensor);
    ASSERT_OK(group.FinishAllGathers(1));
    EXPECT_EQ(tensor[-1].item<float>(), 2 * (tensor.numel() - 1) + 10);
  });
  EXPECT_THAT(NamesOf(TakeTrace(), "wait"), ElementsAre("item", "item"));
}

TEST_F(FakeNcclTest, MisuseIsAnErrorThatBlamesNoPeer) {
  OnRanks(2, [&](ProcessGroup& group) {
    const auto expect_refusal = [&](const char* text) {
      const absl::Status status = group.FinishReduces();
      EXPECT_THAT(status, FailsWith(text));
      EXPECT_FALSE(absl::IsAborted(status));
    };
    group.StartReduce(Numbers(group).cpu(), false);
    expect_refusal("not on the group's GPU");
    group.StartReduce(Numbers(group).view({2, 2}).t(), false);
    expect_refusal("not contiguous");
    group.StartReduce(Numbers(group, 5), true);
    expect_refusal("exactly one shard for each rank");
    group.StartReduce(Numbers(group), /*to_shards=*/group.rank() == 0);
    expect_refusal("the ranks differ in collective 0");
    for (const bool to_shards : {false, true}) {
      const at::Tensor tensor = Numbers(group);
      group.StartReduce(tensor, to_shards);
      tensor[0].add_(1);
      expect_refusal("was changed during");
    }
  });
}

TEST_F(FakeNcclTest, ProgressCountersCountTheCollectivesThatTheGpuHasReached) {
  OnRanks(1, [&](ProcessGroup& group) {
    const std::atomic<int64_t>& count = ProcessCounters().collectives;
    const int64_t before = count;
    group.StartReduce(Numbers(group), false);
    StallStream();
    group.StartReduce(Numbers(group), false);
    group.StartAllGatherShards(Numbers(group));
    EXPECT_EQ(group.FinishReduces(), absl::OkStatus());
    EXPECT_EQ(group.FinishAllGathers(1), absl::OkStatus());
    EXPECT_TRUE(Eventually([&] { return count > before; }));
    EXPECT_EQ(count, before + 1);
    ResumeStream();
    EXPECT_TRUE(Eventually([&] { return count == before + 3; }));
  });
}

}  // namespace
}  // namespace traind::fake_gpu
