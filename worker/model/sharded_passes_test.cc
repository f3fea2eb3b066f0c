// Runs real passes on sharded weights, and compares them with a single rank's.

#include <random>

#include "common/spec/resolved_spec.h"
#include "worker/dist/test_ranks.h"
#include "worker/model/gather_plan.h"
#include "worker/model/test_util.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

using kernels::kBlockSize;

enum class Method { kFull, kLora, kQlora, kSavedModules };

class ShardedPassesTest
    : public testing::TestWithParam<std::tuple<const char*, Method>> {
 protected:
  ShardedPassesTest() {
    const auto [name, method] = GetParam();
    v1::ModelSpec spec;
    spec.set_from(std::filesystem::absolute("worker/model/testdata") / name);
    spec.set_tokenizer("bytes");
    if (method == Method::kSavedModules) {
      const Architecture plain = Unwrap(OpenModel(spec, nullptr)).architecture;
      for (const std::string& module :
           {plain.names.Embedding(), plain.names.head, plain.names.final_norm,
            plain.layers[0].token_mixer_norm, plain.AllProjections()[1].name})
        spec.mutable_lora()->add_modules_to_save(module);
    } else if (method != Method::kFull) {
      FillLora(*spec.mutable_lora());
      spec.mutable_lora()->add_trainable_token_indices(3);
    }
    if (method >= Method::kQlora) spec.set_quantize("nf4");
    source_ = Unwrap(OpenModel(spec, nullptr));
    EXPECT_EQ(source_.FetchWeights(), absl::OkStatus());
    std::mt19937 random;
    for (const int length : {9, 20, 4}) {
      Example example{.segment_starts = {0}};
      for (int i = 0; i < length; ++i) example.tokens.push_back(random() % 8);
      example.labels = example.tokens;
      example.labels[0] = kNoLabel;
      batches_.emplace_back().Append(example, /*key=*/length);
    }
  }

  void Load(const Decoder& model) const {
    InitializeWeights(model.parameters(), /*seed=*/1);
    EXPECT_EQ(LoadSource(source_, model.parameters()), absl::OkStatus());
  }

  // Takes a step of plain gradient descent on the rank's shard.
  static void Step(const Decoder& model, Device& device,
                   const std::vector<TokenBatch>& batches) {
    PhaseClock clock(device);
    WeightStore& store = model.weights();
    store.BeginStep(batches.size(), clock);
    for (const TokenBatch& batch : batches) {
      ForwardBackward(
          model, batch,
          {.recompute = true, .accumulate = store.BeginMicroBatch()});
    }
    EXPECT_EQ(store.FinishGradients(), absl::OkStatus());
    for (const Bucket& bucket : model.parameters().buckets())
      bucket.own_values.sub_(bucket.own_gradients, 1e-3);
    store.FinishUpdate();
  }

  ModelSource source_;
  std::vector<TokenBatch> batches_;
};

TEST_P(ShardedPassesTest, TwoStepsGiveASingleRanksGradientsAndWeights) {
  const std::unique_ptr<Device> cpu = OpenCpu(1);
  const Decoder single(source_.architecture, *cpu);
  Load(single);
  for (int step = 0; step < 2; ++step) Step(single, *cpu, batches_);
  const double expected_loss =
      single.Evaluate(batches_[0]).sum().item<double>();

  for (const auto& [ranks, size] : {std::pair(1, 1), {3, 3}, {4, 2}}) {
    OnEachRank({.ranks = ranks}, [&, size = size](ProcessGroup& group) {
      const std::unique_ptr<Device> device = OpenCpu(1);
      const Decoder model(source_.architecture, *device,
                          CreateWeightStore({.shard = group.rank() % size,
                                             .shards = size,
                                             .sharded = true,
                                             .shard_weights = true},
                                            Unwrap(group.CreateMesh(size))));
      Load(model);
      // The first rank has two batches, the last has one, and others have none.
      std::vector own(batches_.size(), TokenBatch::Filler());
      if (group.rank() == 0) std::copy_n(batches_.begin(), 2, own.begin());
      if (group.rank() == group.ranks() - 1) own[2] = batches_[2];
      for (int step = 0; step < 2; ++step) Step(model, *device, own);

      auto expected = single.parameters().all().begin();
      for (const Parameter& parameter : model.parameters().all()) {
        // This covers the padding too, which must stay zero.
        const at::Tensor whole = expected++->own_gradient;
        if (parameter.own.count == 0) continue;
        EXPECT_TRUE(parameter.own_gradient.allclose(
            whole.narrow(0, parameter.own.first * kBlockSize,
                         parameter.own.count * kBlockSize),
            1e-3, 1e-4))
            << parameter.name;
      }
      EXPECT_NEAR(model.Evaluate(batches_[0]).sum().item<double>(),
                  expected_loss, 1e-3);
      expected = single.parameters().all().begin();
      EXPECT_EQ(model.weights().VisitWeights(WeightStore::Form::kComputed,
                                             [&](const at::Tensor& tensor) {
                                               EXPECT_TRUE(tensor.allclose(
                                                   expected++->value, 0, 1e-5));
                                               return absl::OkStatus();
                                             }),
                absl::OkStatus());
      EXPECT_TRUE(expected == single.parameters().all().end());
      EXPECT_EQ(group.Leave(), absl::OkStatus());
    });
  }
}

// A group that shared memory with its neighbour would still give the right
// results, but could not travel while that one computes.
TEST_P(ShardedPassesTest, NeighboursHavePlacesOfTheirOwn) {
  const Parameters parameters = Decoder::Outline(source_.architecture);
  const GatherPlan plan(parameters,
                        {.shards = 3, .sharded = true, .shard_weights = true});
  const auto expect_apart = [&](const std::vector<ByteRange>& ranges) {
    for (size_t i = 0; i < ranges.size(); ++i) {
      EXPECT_LE(ranges[i].end(), plan.bytes);
      for (size_t j = 0; j < i; ++j)
        EXPECT_FALSE(ranges[i].Overlaps(ranges[j]));
    }
  };
  const int layers = source_.architecture.num_hidden_layers();
  const std::vector<GatherPlan::Place>& groups = plan.groups;
  for (int i = 1; i < layers; ++i) {
    expect_apart({groups[i].values, groups[i].gradients, groups[i + 1].values,
                  groups[i + 1].gradients});
  }
  const GatherPlan::Place &last = groups[layers], &norm = groups[layers + 1];
  const GatherPlan::Place& head =
      source_.architecture.tied_head ? groups.front() : groups.back();
  expect_apart(
      {last.values, norm.values, norm.gradients, head.values, head.gradients});
  expect_apart(
      {head.gradients, last.values, last.gradients, groups[layers - 1].values});
}

INSTANTIATE_TEST_SUITE_P(
    All, ShardedPassesTest,
    testing::Combine(testing::Values("gpt2", "qwen3", "gpt_neox",
                                     "llama_sharded_bf16"),
                     testing::Values(Method::kFull, Method::kLora,
                                     Method::kQlora, Method::kSavedModules)));

}  // namespace
}  // namespace traind
