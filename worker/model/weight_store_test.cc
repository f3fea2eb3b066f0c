// Every WeightStore must pass the suite in this file. The tests stand in for
// the passes and the optimizer.

#include "worker/model/weight_store.h"

#include <map>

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
      for (const char* name : {"first", "second"}) {
        parameters.BeginGroup(ParameterGroup::Kind::kDecoderLayer);
        parameters.Declare({.name = name, .shape = {kElements}});
        parameters.Declare(
            {.name = "frozen", .shape = {2 * kBlockSize}, .frozen = true});
      }
      store = CreateWeightStore(layout, {&group});
      store->Allocate(parameters, c10::kCPU);
    }

    // Each micro-batch has a gradient of 1, apart from those that only fill up
    // to `most`, as sharded weights need.
    absl::Status ComputeGradients(int micro_batches, int most) {
      const int count = GetParam().shard_weights ? most : micro_batches;
      store->BeginStep(count, clock);
      for (int i = 0; i < count; ++i) {
        const bool accumulate = store->BeginMicroBatch();
        for (const int index : {1, 0}) {
          const at::Tensor& gradient = parameters.all()[index].gradient;
          store->Acquire(parameters.groups()[index], WeightUse::kBackward);
          if (!accumulate) gradient.zero_();
          if (i < micro_batches) gradient.add_(1);
          store->Release(parameters.groups()[index], WeightUse::kBackward);
        }
      }
      return store->FinishGradients();
    }

    void Update(double value) {
      for (const Parameter& parameter : parameters.all()) {
        parameter.own_value.fill_(value);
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
      ASSERT_OK(
          rank.ComputeGradients(group.rank() == 0 ? 3 : others, /*most=*/3));
      for (const Parameter& parameter : rank.parameters.all())
        EXPECT_TRUE(AllAre(parameter.own_gradient, 3 + others));
      rank.Update(1);
    }
    ASSERT_OK(rank.store->Synchronize());
  });
}

TEST_P(WeightStoreTest, AnAcquiredGroupHasEveryRanksUpdate) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    Rank rank(group);
    rank.Update(5);
    for (const int index : {0, 1}) {
      const ParameterGroup& acquired = rank.parameters.groups()[index];
      rank.store->Acquire(acquired, WeightUse::kForward);
      EXPECT_TRUE(AllAre(rank.parameters.all()[index].value, 5));
      rank.store->Release(acquired, WeightUse::kForward);
    }
  });
}

TEST_P(WeightStoreTest, GatheredWeightsHaveThePrecisionOfTheMasterWeights) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    Rank rank(group);
    // No bf16 number is 257.
    rank.Update(257);
    int visited = 0;
    ASSERT_OK(rank.store->VisitWeights(
        WeightStore::Form::kPrecise, [&](const at::Tensor& tensor) {
          EXPECT_TRUE(AllAre(tensor.to(at::kFloat), 257));
          ++visited;
          return absl::OkStatus();
        }));
    EXPECT_EQ(visited, 2);
  });
}

TEST_P(WeightStoreTest, ItCountsTheBytesThatItAllocates) {
  OnEachRank({.ranks = 2}, [](ProcessGroup& group) {
    const Rank rank(group);
    const WeightBytes counted = rank.store->CountBytes(rank.parameters);
    // Views share their storage, which counts once.
    std::map<const void*, int64_t> storages;
    for (const auto* buckets :
         {&rank.parameters.buckets(), &rank.parameters.frozen_buckets()}) {
      for (const Bucket& bucket : *buckets) {
        for (const at::Tensor& tensor :
             {bucket.values, bucket.gradients, bucket.own_values,
              bucket.own_gradients, bucket.master}) {
          if (tensor.defined())
            storages[tensor.storage().data()] = tensor.storage().nbytes();
        }
      }
    }
    int64_t allocated = 0;
    for (const auto& [address, bytes] : storages) allocated += bytes;
    EXPECT_EQ(allocated, counted.frozen + counted.trained + counted.master +
                             counted.gradients + counted.gathered);
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, WeightStoreTest,
    testing::Values(Parameters::Layout{},
                    Parameters::Layout{.precision = Precision::kBf16Mixed,
                                       .sharded = true},
                    Parameters::Layout{.precision = Precision::kBf16Mixed,
                                       .sharded = true,
                                       .shard_weights = true}),
    [](const auto& test) {
      return test.param.shard_weights ? "ShardedWeights"
             : test.param.sharded     ? "ShardedOptimizer"
                                      : "Whole";
    });

}  // namespace
}  // namespace traind
