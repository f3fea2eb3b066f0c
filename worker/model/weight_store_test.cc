// Every WeightStore must pass the suite in this file. The tests stand in for
// the passes and the optimizer.

#include "worker/model/weight_store.h"

#include "kernels/portable.h"
#include "worker/dist/test_ranks.h"

namespace traind {
namespace {

using kernels::kBlockSize;

// Each of the two parameters fills a bucket of its own.
constexpr int64_t kElements = 8 << 20;

class WeightStoreTest : public testing::TestWithParam<Parameters::Layout> {
 protected:
  struct Rank {
    explicit Rank(ProcessGroup& group) {
      Parameters::Layout layout = GetParam();
      if (layout.sharded) {
        layout.shard = group.rank();
        layout.shards = group.ranks();
      }
      parameters.Declare({.name = "first", .shape = {kElements}});
      parameters.Declare(
          {.name = "frozen", .shape = {kBlockSize}, .frozen = true});
      parameters.Declare({.name = "second", .shape = {kElements}});
      store = CreateWeightStore(layout, &group);
      store->Allocate(parameters, c10::kCPU);
    }

    static ParameterGroup GroupOf(const Parameter& parameter) {
      return {parameter.index, parameter.index + 1};
    }

    static at::Tensor Own(const Parameter& parameter,
                          const at::Tensor& tensor) {
      return tensor.narrow(0, parameter.own.first * kBlockSize,
                           parameter.own.count * kBlockSize);
    }

    // Each micro-batch has a gradient of 1.
    absl::Status ComputeGradients(int micro_batches) {
      store->BeginStep(micro_batches, clock);
      for (int i = 0; i < micro_batches; ++i) {
        store->BeginMicroBatch();
        for (const int index : {1, 0}) {
          const Parameter& parameter = parameters.all()[index];
          store->Acquire(GroupOf(parameter));
          i == 0 ? parameter.gradient.fill_(1) : parameter.gradient.add_(1);
          store->Release(GroupOf(parameter), PassDirection::kBackward);
        }
      }
      return store->FinishGradients();
    }

    void Update(double value) {
      for (const Parameter& parameter : parameters.all()) {
        Own(parameter, parameter.value).fill_(value);
        if (parameter.master.defined()) parameter.master.fill_(value);
      }
      store->FinishUpdate();
    }

    const std::unique_ptr<Device> device = OpenCpu(1);
    PhaseClock clock{*device};
    Parameters parameters;
    std::unique_ptr<WeightStore> store;
  };

  static bool AllAre(const at::Tensor& tensor, double value) {
    return tensor.eq(value).all().item<bool>();
  }
};

TEST_P(WeightStoreTest, AShardGetsTheSumOfAllRanksEvenOfIdleOnes) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    Rank rank(group);
    for (const int others : {2, 0}) {
      ASSERT_OK(rank.ComputeGradients(group.rank() == 0 ? 3 : others));
      for (const Parameter& parameter : rank.parameters.all())
        EXPECT_TRUE(
            AllAre(Rank::Own(parameter, parameter.gradient), 3 + others));
      rank.Update(1);
    }
    ASSERT_OK(rank.store->Synchronize());
  });
}

TEST_P(WeightStoreTest, AnAcquiredGroupHasEveryRanksUpdate) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    Rank rank(group);
    rank.Update(5);
    for (const Parameter& parameter : rank.parameters.all()) {
      rank.store->Acquire(Rank::GroupOf(parameter));
      EXPECT_TRUE(AllAre(parameter.value, 5));
      rank.store->Release(Rank::GroupOf(parameter), PassDirection::kForward);
    }
  });
}

TEST_P(WeightStoreTest, GatheredWeightsHaveThePrecisionOfTheMasterWeights) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    Rank rank(group);
    // No bf16 number is 257.
    rank.Update(257);
    const NamedTensors weights = Unwrap(rank.store->GatherWeights());
    ASSERT_EQ(weights.size(), 2);
    for (const auto& [name, tensor] : weights)
      EXPECT_TRUE(AllAre(tensor.to(at::kFloat), 257)) << name;
  });
}

TEST_P(WeightStoreTest, ItCountsTheBytesThatItAllocates) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    const Rank rank(group);
    const WeightBytes counted = rank.store->CountBytes(rank.parameters);
    const auto allocated = [&](at::Tensor Bucket::* member) {
      int64_t bytes = 0;
      for (const at::Tensor& tensor : rank.parameters.OfBuckets(member))
        bytes += tensor.defined() ? tensor.nbytes() : 0;
      return bytes;
    };
    EXPECT_EQ(counted.trained, allocated(&Bucket::values));
    EXPECT_EQ(counted.gradients, allocated(&Bucket::gradients));
    EXPECT_EQ(counted.master, allocated(&Bucket::master));
    EXPECT_EQ(counted.frozen, rank.parameters.frozen()[0].value.nbytes());
  });
}

INSTANTIATE_TEST_SUITE_P(
    Replicated, WeightStoreTest,
    testing::Values(Parameters::Layout{},
                    Parameters::Layout{.precision = Precision::kBf16Mixed,
                                       .sharded = true}),
    [](const auto& test) { return test.param.sharded ? "Sharded" : "Whole"; });

}  // namespace
}  // namespace traind
