// The real pager for GPUs, under the real StateStore, on the stub runtime.

#include "worker/device/gpu_pager.h"

#include <gtest/gtest-spi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "common/base/text.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/device/stub_cuda/stub_gpu.h"
#include "worker/optim/state_store.h"
#include "worker/plan/memory_plan.h"

namespace traind {
namespace {

using Access = StateStore::Access;
using Arrays = std::vector<StateStore::Array>;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kGiB = 1 << 30;
// What the pager leaves free.
constexpr int64_t kMargin = 512 * kMiB;

// A rank on the card. The store's buffers are the host's memory.
struct Rank {
  std::unique_ptr<Pager> OpenPager() {
    return MakeGpuPager(
        {.index = StubGpu::kIndex,
         .sharers = sharers,
         .kernel_stream = [this] { return gpu.kernel_stream(); },
         .release_cached_memory = [this] { ++releases; },
         .chunk_bytes = chunk_bytes},
        unified_bytes);
  }

  absl::Status Allocate(const Arrays& arrays,
                        std::optional<int64_t> limit = std::nullopt) {
    ASSIGN_OR_RETURN(store,
                     StateStore::Create(arrays, c10::kCPU, OpenPager(), limit));
    gpu.Take(store->resident_bytes() - unified_bytes);
    return absl::OkStatus();
  }

  // Launches a kernel for each run, which checks what the last pass wrote.
  void Pass(const Arrays& arrays, Access access) {
    const auto launch = [&](int begin, int end) {
      for (int i = begin; i < end; ++i) {
        const StateStore::Run& run = store->runs()[i];
        const int64_t bytes = run.blocks * arrays[run.array].block_bytes;
        const int mark = 1 + i % 40;
        ++kernels_due;
        gpu.Queue(gpu.kernel_stream(), [=, this, before = writes] {
          --kernels_due;
          EXPECT_EQ(std::count(run.memory, run.memory + bytes,
                               static_cast<char>(mark * before)),
                    bytes);
          if (access == Access::kReadAndWrite)
            std::memset(run.memory, mark * (before + 1), bytes);
        });
      }
      return absl::OkStatus();
    };
    ASSERT_OK(store->Visit(access, launch));
    writes += access == Access::kReadAndWrite;
  }

  StubGpu& gpu;
  int64_t chunk_bytes = 8192;
  int sharers = 1;
  int64_t unified_bytes = 0;
  int releases = 0, writes = 0, kernels_due = 0;
  std::unique_ptr<StateStore> store;
};

TEST(GpuPagerTest, StateKeepsItsValuesInAnyOrderThatStreamsAllow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    StubGpu gpu(kMargin + 3 * 8192 + random() % 150000);
    // Nothing hurries; or the transfers do; or the kernels; or any at times.
    gpu.hurries = [&](cudaStream_t stream) {
      const bool kernels = stream == gpu.kernel_stream();
      return std::array{false, !kernels, kernels, random() % 4 == 0}[trial % 4];
    };
    Arrays arrays(1 + random() % 5);
    for (auto& [blocks, block_bytes] : arrays) {
      blocks = 1 + random() % 40;
      block_bytes = std::array{260, 520, 780, 3072}[random() % 4];
    }
    Rank rank{gpu};
    ASSERT_OK(rank.Allocate(arrays));
    EXPECT_EQ(rank.unified_bytes, gpu.managed_bytes());
    for (const Access access :
         {Access::kReadAndWrite, Access::kReadAndWrite, Access::kRead,
          Access::kReadAndWrite, Access::kRead})
      rank.Pass(arrays, access);
    // The host has never waited for the device.
    if (trial % 4 == 0) {
      EXPECT_EQ(gpu.kernel_stream()->done, 0);
    }
    rank.store.reset();
    EXPECT_EQ(rank.kernels_due, 0);
  }
}

TEST(GpuPagerTest, AnyFailedAllocationIsAnErrorAndLeavesNothingBehind) {
  std::vector<std::string> errors;
  for (int failing = 1;; ++failing) {
    StubGpu gpu(kMargin + 5 * 8192);
    gpu.failing_allocation = failing;
    try {
      const absl::Status status = Rank{gpu}.Allocate({{80, 1024}});
      if (status.ok()) break;
      errors.emplace_back(status.message());
    } catch (const c10::Error& error) {
      errors.emplace_back(error.what_without_backtrace());
    }
  }
  // An event, the lanes, and the two kinds of memory.
  ASSERT_EQ(errors.size(), 1 + Pager::kLanes + 2);
  EXPECT_THAT(errors, testing::Each(testing::HasSubstr("out of memory")));
  EXPECT_THAT(errors, testing::Contains(testing::HasSubstr("cannot pin")));
  EXPECT_THAT(errors, testing::Contains(testing::HasSubstr("resident_limit")));
}

TEST(GpuPagerTest, AllStreamsWhereTheDriverCannotEvict) {
  StubGpu gpu(kGiB);
  gpu.concurrent_managed_access = false;
  Rank rank{gpu};
  const Arrays arrays = {{80, 1024}};
  ASSERT_OK(rank.Allocate(arrays));
  EXPECT_EQ(gpu.managed_bytes(), 0);
  EXPECT_EQ(gpu.pinned_bytes(), 80 * 1024);
  rank.Pass(arrays, Access::kReadAndWrite);
  rank.Pass(arrays, Access::kRead);
}

TEST(GpuPagerTest, ItReleasesTheCacheOnceAPassAndOnlyWhenTheCardIsNearlyFull) {
  StubGpu gpu(kGiB);
  Rank rank{gpu};
  const Arrays arrays = {{80, 1024}};
  ASSERT_OK(rank.Allocate(arrays));
  rank.Pass(arrays, Access::kReadAndWrite);
  EXPECT_EQ(rank.releases, 0);
  gpu.Take(kGiB - kMiB);
  rank.Pass(arrays, Access::kReadAndWrite);
  EXPECT_EQ(rank.releases, 1);
}

// A job with 128 MiB of paged state.
class PagedJobTest : public FolderTest {
 protected:
  // Its attention allocates copies of the weights, and of the heads.
  static constexpr int64_t kAttentionBytes = 2 * kGiB + 40 * kMiB;

  MemoryPlan Plan(const std::vector<std::string>& overrides = {}) {
    Write("text.txt", "Only the model is opened.");
    v1::JobSpec spec = Unwrap(LoadSpec(Write("job.yaml", R"(
model:
  config: {model_type: llama, hidden_size: 512, intermediate_size: 2048,
           num_hidden_layers: 4, num_attention_heads: 128,
           max_position_embeddings: 4096}
data: {max_seq_len: 4096, train: [{path: text.txt}]}
trainer: {optimizer: {type: paged_adamw}, precision: fp32, micro_batch_size: 1}
resources: {device: cuda}
)"),
                                       overrides));
    const auto job =
        Unwrap(OpenJob(Unwrap(ResolvedSpec::ForMachine(spec, /*gpus=*/1)),
                       [](const std::string& /*line*/) {}));
    return {*job, std::nullopt, {.shares = {{4096}}}};
  }

  // What a rank has allocated when it makes its optimizer, and what is to come.
  static int64_t Later(const MemoryPlan& plan) {
    return plan.BudgetForState(1).later_bytes;
  }
  static int64_t Earlier(const MemoryPlan& plan) {
    return plan.Use().peak() - plan.Use().yielding - Later(plan);
  }

  // Allocates in the order of a rank's start and first step.
  static void Start(MemoryPlan plan, Rank& rank, bool with_budget = true) {
    plan.capacity = Capacity{rank.gpu.total_bytes / rank.sharers};
    ASSERT_TRUE(plan.Fits());
    rank.gpu.Take(Earlier(plan));
    v1::TrainerSpec trainer = plan.spec.trainer();
    if (with_budget) {
      plan.BudgetForState(1).Limit(rank.OpenPager()->EvictableRoom(), trainer);
    }
    ASSERT_OK(rank.Allocate({{plan.Use().paged / 2048, 2048}},
                            ParseBytes(trainer.paging().resident_limit())));
    rank.gpu.Take(Later(plan));
  }
};

TEST_F(PagedJobTest, StateLeavesRoomForWhatTheStepsAllocate) {
  const MemoryPlan plan = Plan();
  EXPECT_EQ(Later(plan), kAttentionBytes);
  const int64_t state = plan.Use().paged;
  // Another program's memory is unknown to the plan.
  for (const int64_t foreign : {int64_t{0}, 3 * kGiB}) {
    for (const int64_t spare :
         {50 * kMiB, kMargin + 100 * kMiB, kMargin + state}) {
      SCOPED_TRACE(absl::StrCat(foreign, " foreign, ", spare, " spare"));
      StubGpu gpu(foreign + Earlier(plan) + Later(plan) + spare);
      gpu.Take(foreign);
      Rank rank{gpu, kMiB};
      Start(plan, rank);
      EXPECT_EQ(gpu.managed_bytes() + gpu.pinned_bytes(), state);
      // It streams no more than it must, but for the buffers.
      EXPECT_GE(gpu.managed_bytes(), spare - kMargin - 4 * kMiB);
    }
  }
}

TEST_F(PagedJobTest, WithoutThePlanTheStateWouldOversubscribeTheCard) {
  const MemoryPlan plan = Plan();
  StubGpu gpu(Earlier(plan) + Later(plan) + 50 * kMiB);
  Rank rank{gpu, kMiB};
  EXPECT_NONFATAL_FAILURE(Start(plan, rank, /*with_budget=*/false),
                          "oversubscribed");
}

TEST_F(PagedJobTest, StateLeavesTheShareOfAJobThatStartsLater) {
  // With little to allocate later, the free memory alone would admit it all.
  const MemoryPlan plan =
      Plan({"trainer.precision=bf16", "model.config.num_attention_heads=8"});
  const int64_t share = Earlier(plan) + Later(plan) + 64 * kMiB;
  StubGpu gpu(2 * share);
  Rank rank{gpu, kMiB, /*sharers=*/2};
  Start(plan, rank);
  EXPECT_GT(gpu.managed_bytes(), 0);
  gpu.Take(share);
}

TEST_F(PagedJobTest, OnlyAHigherLimitOfPagedStateOnAGpuIsLowered) {
  const auto limit = [&](const std::string& assignment) {
    const MemoryPlan plan = Plan({assignment});
    v1::TrainerSpec trainer = plan.spec.trainer();
    plan.BudgetForState(1).Limit(kAttentionBytes + kGiB, trainer);
    return ParseBytes(trainer.paging().resident_limit());
  };
  EXPECT_EQ(limit("trainer.paging.resident_limit=64KiB"), 64 << 10);
  EXPECT_EQ(limit("trainer.paging.resident_limit=2GiB"), kGiB);
  EXPECT_EQ(limit("trainer.optimizer.type=adamw"), std::nullopt);
  EXPECT_EQ(limit("resources.device=cpu"), std::nullopt);
  // NCCL takes its buffers when it first needs them.
  EXPECT_LT(limit("resources.ranks=2"), kGiB);
}

}  // namespace
}  // namespace traind
