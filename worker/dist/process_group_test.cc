// The Gloo branches. tests/fake_gpu runs those for NCCL.
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include "worker/dist/test_ranks.h"

namespace traind {
namespace {

using testing::ElementsAre;

std::vector<float> ValuesIn(const at::Tensor& tensor) {
  const float* first = tensor.const_data_ptr<float>();
  return {first, first + tensor.numel()};
}

TEST(ProcessGroupTest, AllGathersFinishOldestFirstAmongOtherCollectives) {
  OnEachRank({.ranks = 3}, [](ProcessGroup& group) {
    std::vector<at::Tensor> tensors;
    for (const float base : {10, 20, 30}) {
      tensors.push_back(at::full({3}, base + group.rank()));
      group.StartAllGatherShards(tensors.back());
    }
    EXPECT_THAT(Unwrap(group.AllGather(group.rank())), ElementsAre(0, 1, 2));
    EXPECT_EQ(group.pending_all_gathers(), 3);
    EXPECT_THAT(group.FinishAllGathers(4), FailsWith("4 of 3"));

    const int count = group.rank() == 0 ? 2 : 1;
    ASSERT_OK(group.FinishAllGathers(count));
    EXPECT_EQ(group.pending_all_gathers(), 3 - count);
    EXPECT_THAT(ValuesIn(tensors[0]), ElementsAre(10, 11, 12));

    ASSERT_OK(group.Leave());
    EXPECT_EQ(group.pending_all_gathers(), 0);
    EXPECT_THAT(ValuesIn(tensors[1]), ElementsAre(20, 21, 22));
    EXPECT_THAT(ValuesIn(tensors[2]), ElementsAre(30, 31, 32));
  });
}

TEST(ProcessGroupTest, EachShardGetsItsSumWhileOtherCollectivesRun) {
  OnEachRank({.ranks = 3}, [](ProcessGroup& group) {
    std::vector<at::Tensor> tensors;
    // The last shards travel in several pieces.
    for (const int64_t shard : {1, 7, 600'000}) {
      tensors.push_back(at::arange(3 * shard, at::kFloat).add_(group.rank()));
      group.StartReduce(tensors.back(), /*to_shards=*/true);
    }
    EXPECT_THAT(Unwrap(group.AllGather(group.rank())), ElementsAre(0, 1, 2));
    for (const at::Tensor& tensor : tensors) {
      ASSERT_OK(group.FinishReduces(/*count=*/1));
      const at::Tensor sums =
          at::arange(tensor.numel(), at::kFloat).mul_(3).add_(3);
      EXPECT_TRUE(
          tensor.chunk(3)[group.rank()].equal(sums.chunk(3)[group.rank()]));
    }
    ASSERT_OK(group.Leave());
  });
}

TEST(ProcessGroupTest, AMeshShardsOverConsecutiveRanks) {
  OnEachRank({.ranks = 6}, [](ProcessGroup& group) {
    const DeviceMesh mesh = Unwrap(group.CreateMesh(/*shard_size=*/3));
    const int shard = group.rank() % 3, first = group.rank() - shard;
    EXPECT_THAT(Unwrap(mesh.shards->AllGather(group.rank())),
                ElementsAre(first, first + 1, first + 2));
    EXPECT_THAT(Unwrap(mesh.replicas->AllGather(group.rank())),
                ElementsAre(shard, shard + 3));
    ASSERT_OK(group.Leave());
  });
}

TEST(ProcessGroupTest, AnAllGatherThatCannotStartFailsWhenItIsFinished) {
  OnEachRank({}, [](ProcessGroup& group) {
    group.StartAllGatherShards(at::full({2, 2}, 1.0f).t());
    EXPECT_THAT(group.FinishAllGathers(1), FailsWith("a collective failed"));
    EXPECT_EQ(group.pending_all_gathers(), 0);
  });
}

}  // namespace
}  // namespace traind
