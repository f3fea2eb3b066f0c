// Where the state is kept, and who updates it, changes no bit.

#include <sys/resource.h>

#include <csignal>
#include <map>

#include "absl/strings/match.h"
#include "common/spec/optimizer_spec.h"
#include "worker/optim/test_rig.h"

namespace traind {
namespace {

constexpr char kLimit[] = "paging: {resident_limit: 64KiB},";

// Two shards cut the first tensor below the 8-bit threshold. The others end
// inside a block, and some ranks have no part in them.
Shapes AwkwardShapes() { return {{6144, 1}, {77}, {5, 1001}, {300, 1}}; }

at::Tensor Train(const std::string& trainer, const Rig::Options& options) {
  Rig rig(trainer, options);
  rig.Steps(1, 4, /*spread=*/8, /*limit=*/5);
  return rig.Values().add(rig.Weights());
}

TEST(PlacementTest, PagingAndThreadsChangeNoBit) {
  const Shapes shapes = {{77}, {301, 401}, {1000, 3}};
  for (const std::string& type : OptimizerTypes()) {
    const bool paged = type.starts_with("paged_");
    const at::Tensor expected =
        Train(TrainerOf(paged ? type.substr(6) : type), {shapes});
    EXPECT_TRUE(Train(TrainerOf(type), {shapes, nullptr, 3}).equal(expected))
        << type;
    if (!paged) continue;
    for (const char* limit : {kLimit, "paging: {resident_limit: 200kB},"}) {
      EXPECT_TRUE(Train(TrainerOf(type, "", limit), {shapes, nullptr, 2})
                      .equal(expected))
          << type << limit;
    }
  }
}

TEST(PlacementTest, ShardsChangeNoBit) {
  std::map<std::string, at::Tensor> unsharded;
  const std::string keys = "weight_decay: 0.1, percentile_clipping: 1,";
  for (const std::string& type : OptimizerTypes()) {
    for (const char* precision : {"fp32", "bf16_mixed", "bf16"}) {
      const std::string trainer = TrainerOf(
          type, keys + (type.starts_with("lars") ? "max_unorm: 2e-3," : ""),
          absl::StrCat("precision: ", precision, ",",
                       type.starts_with("paged_") ? kLimit : ""));
      unsharded[trainer] = Train(trainer, {AwkwardShapes()});
    }
  }
  for (const int ranks : {2, 5}) {
    OnRanks(ranks, [&](ProcessGroup& group) {
      for (const auto& [trainer, expected] : unsharded) {
        EXPECT_TRUE(Train(trainer, {AwkwardShapes(), &group}).equal(expected))
            << trainer << " on " << ranks;
      }
    });
  }
}

TEST(PlacementTest, NorDoSeveralBucketsOrAShardOfPaddingAlone) {
  for (const Shapes& shapes : {Shapes{{8 << 20, 1}, {5000, 1}}, Shapes{{3}}}) {
    const auto train = [&](ProcessGroup* group) {
      Rig rig(TrainerOf("lamb_8bit"), {shapes, group});
      return rig.Step(rig.Values().flip(0), 1).Values();
    };
    const at::Tensor expected = train(nullptr);
    OnRanks(2, [&](ProcessGroup& group) {
      EXPECT_TRUE(train(&group).equal(expected));
    });
  }
}

TEST(PlacementTest, StateHasItsDocumentedSizeAndIsSharedOut) {
  const auto bytes_each = [](const std::string& type, ProcessGroup* group) {
    Rig rig(TrainerOf(type), {{{256}, {1024, 256}}, group});
    return 1.0 * rig.optimizer().state_bytes() /
           CountElements(rig.parameters().all());
  };
  EXPECT_EQ(bytes_each("adam", nullptr), 8);
  EXPECT_LE(bytes_each("adam_8bit", nullptr), 2.05);
  EXPECT_LE(bytes_each("lion_8bit", nullptr), 1.025);
  OnRanks(2, [&](ProcessGroup& group) {
    EXPECT_NEAR(bytes_each("adam", &group), 4, 0.01);
  });
}

TEST(PlacementTest, PagedStateIsAFileThatLeavesNothingBehind) {
  const auto mapped = [](const Rig& rig) {
    EXPECT_TRUE(std::filesystem::is_empty(rig.folder()));
    return absl::StrContains(Unwrap(ReadFile("/proc/self/maps")),
                             rig.folder().string());
  };
  const Rig::Options options{{{100000}}};
  EXPECT_TRUE(mapped(Rig(TrainerOf("paged_adamw"), options)));
  EXPECT_FALSE(mapped(Rig(TrainerOf("adamw"), options)));
  Rig limited(TrainerOf("paged_adamw", "", kLimit), options);
  EXPECT_FALSE(mapped(limited));
  EXPECT_LE(limited.optimizer().resident_state_bytes(), 64 << 10);
}

TEST(PlacementTest, NoRoomOnDiskIsAnErrorAtTheStart) {
  rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const char* limit : {"", kLimit}) {
    const rlimit small{500'000, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    std::string error;
    try {
      Rig(TrainerOf("paged_adamw", "", limit), {{{100000}}});
    } catch (const std::runtime_error& thrown) {
      error = thrown.what();
    }
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_THAT(error, testing::HasSubstr("cannot page 782.0 KiB"));
  }
}

}  // namespace
}  // namespace traind
