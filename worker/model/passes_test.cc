// The ways in which a pass can run must agree.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>
#include <algorithm>
#include <cstdlib>
#include <map>
#include <random>
#include <set>
#include "common/spec/yaml.h"
#include "common/testing/test_util.h"
#include "kernels/cpu/bf16_instructions.h"
#include "kernels/reference.h"
#include "worker/model/decoder.h"
#include "worker/model/model_source.h"
#include "worker/model/test_util.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

// Stands in for CUDA's flash attention: it checks what that demands of its
// arguments, and runs the reference.
void StandInForFlash(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::map<std::string, c10::IValue> in;
  for (const c10::Argument& argument : op.schema().arguments())
    in.emplace(argument.name(), (*stack)[in.size()]);
  const at::Tensor query = in["query"].toTensor(), key = in["key"].toTensor(),
                   value = in["value"].toTensor();
  for (const at::Tensor& tensor : {query, key, value}) {
    EXPECT_EQ(tensor.scalar_type(), at::kBFloat16);
    EXPECT_EQ(tensor.stride(2), 1);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 16, 0);
  }
  const at::Tensor narrow_cu_seqlens = in["cum_seq_q"].toTensor();
  EXPECT_EQ(narrow_cu_seqlens.scalar_type(), at::kInt);
  EXPECT_TRUE(narrow_cu_seqlens.equal(in["cum_seq_k"].toTensor()));
  const at::Tensor cu_seqlens = narrow_cu_seqlens.to(at::kLong);
  EXPECT_EQ(cu_seqlens[-1].item<int64_t>(), query.size(0));
  EXPECT_EQ(in["max_q"].toInt(), cu_seqlens.diff().max().item<int64_t>());
  EXPECT_EQ(in["max_k"].toInt(), in["max_q"].toInt());
  EXPECT_TRUE(in["is_causal"].toBool());

  const bool backward = in.contains("out");
  const at::Tensor output =
      backward ? in["out"].toTensor() : at::empty_like(query);
  const at::Tensor logsumexp = at::empty({query.size(1), query.size(0)});
  const c10::IValue& left = in["window_size_left"];
  const kernels::AttentionCall call{cu_seqlens.const_data_ptr<int64_t>(),
                                    cu_seqlens.numel() - 1,
                                    query.size(2),
                                    left.isNone() ? 0 : left.toInt() + 1,
                                    HeadsOf(query),
                                    HeadsOf(key),
                                    HeadsOf(value),
                                    HeadsOf(output),
                                    FloatsOf(logsumexp),
                                    /*dropout=*/{},
                                    static_cast<float>(in["scale"].toDouble())};
  kernels::reference::Attend(call);
  const at::Tensor state = logsumexp.sum();
  *stack = {output, logsumexp, state, state, state};
  if (!backward) return;
  EXPECT_TRUE(in["logsumexp"].toTensor().equal(logsumexp));
  EXPECT_TRUE(in["rng_state"].toTensor().equal(state));
  const QueryKeyValue grad{at::empty_like(query), at::empty_like(key),
                           at::empty_like(value)};
  kernels::reference::AttendBackward({call, HeadsOf(in["grad_out"].toTensor()),
                                      HeadsOf(grad.query), HeadsOf(grad.key),
                                      HeadsOf(grad.value)});
  *stack = {grad.query, grad.key, grad.value};
}

// Its weights are whole blocks, so that those of one input are one product.
constexpr char kLlama[] =
    "{model_type: llama, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, "
    "num_attention_heads: 4, num_key_value_heads: 2, attention_bias: true, "
    "initializer_range: 0.2}";
constexpr char kGpt2[] =
    "{model_type: gpt2, n_embd: 32, n_layer: 3, n_head: 4, initializer_range: "
    "0.2}";

constexpr char kQwen3[] =
    "{model_type: qwen3, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, num_attention_heads: 4, num_key_value_heads: 2, "
    "head_dim: 16, "
    "use_sliding_window: true, sliding_window: 20, max_window_layers: 1, "
    "initializer_range: 0.2}";
constexpr char kNeox[] =
    "{model_type: gpt_neox, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, num_attention_heads: 4, initializer_range: 0.2}";

// Its cap rules out flash attention.
constexpr char kGemma2[] =
    "{model_type: gemma2, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, num_attention_heads: 4, num_key_value_heads: 2, "
    "head_dim: 8, query_pre_attn_scalar: 6, sliding_window: 40, "
    "attn_logit_softcapping: 3, final_logit_softcapping: 5, initializer_range: "
    "0.2}";
constexpr char kOlmo2[] =
    "{model_type: olmo2, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, num_attention_heads: 4, num_key_value_heads: 2, "
    "initializer_range: 0.2}";
constexpr char kQwen35[] =
    "{model_type: qwen3_5_text, hidden_size: 32, intermediate_size: 48, "
    "num_hidden_layers: 3, num_attention_heads: 4, num_key_value_heads: 2, "
    "head_dim: 8, full_attention_interval: 3, linear_num_key_heads: 2, "
    "linear_num_value_heads: 4, linear_key_head_dim: 8, linear_value_head_dim: "
    "16, initializer_range: 0.1}";
// Every token takes all experts, so that rounding cannot change a choice.
constexpr char kQwen35Moe[] =
    "{model_type: qwen3_5_moe_text, hidden_size: 32, num_hidden_layers: 3, "
    "num_attention_heads: 4, num_key_value_heads: 2, head_dim: 8, "
    "full_attention_interval: 3, linear_num_key_heads: 2, "
    "linear_num_value_heads: 2, linear_key_head_dim: 8, linear_value_head_dim: "
    "8, num_experts: 3, num_experts_per_tok: 3, moe_intermediate_size: 16, "
    "shared_expert_intermediate_size: 24, initializer_range: 0.1}";

// Keeps the weights as usual, and tells a test when a pass uses them.
class SpyStore : public WeightStore {
 public:
  WeightBytes CountBytes(const Parameters& /*parameters*/) const override {
    return {};
  }
  void Allocate(Parameters& parameters, c10::Device device) override {
    parameters.Allocate(device, {});
  }
  void Acquire(const ParameterGroup& group, WeightUse use) override {
    on_acquire(group, use);
  }
  void Release(const ParameterGroup& group, WeightUse use) override {
    on_release(group, use);
  }
  void BeginStep(int /*micro_batches*/, PhaseClock& /*clock*/) override {}
  bool BeginMicroBatch() override { return true; }
  absl::Status FinishGradients() override { return absl::OkStatus(); }
  void FinishUpdate() override {}
  absl::Status Synchronize() override { return absl::OkStatus(); }
  absl::Status VisitWeights(Form /*form*/, TensorVisitor /*visit*/) override {
    return absl::OkStatus();
  }

  std::function<void(const ParameterGroup&, WeightUse)> on_acquire =
                                                            [](auto, auto) {},
                                                        on_release =
                                                            [](auto, auto) {};
};

class PassesTest : public testing::TestWithParam<const char*> {
 protected:
  PassesTest() {
    for (const int length : {70, 1, 130, 9}) AddExample(length);
  }

  void AddExample(int length) {
    Example example{.segment_starts = {0}};
    for (int i = 0; i < length; ++i) {
      example.tokens.push_back(random_() % 256);
      example.labels.push_back(i < 3 ? kNoLabel : example.tokens.back());
    }
    batch_.Append(example, /*key=*/length);
  }

  static Architecture Open(double dropout) {
    const v1::JobSpec spec = Unwrap(
        ParseSpec(absl::StrCat("model: {tokenizer: bytes, dropout: ", dropout,
                               ", config: ", GetParam(), "}"),
                  "test"));
    return Unwrap(OpenModel(spec.model(), nullptr)).architecture;
  }

  static std::unique_ptr<Decoder> Make(
      Device& device, double dropout, Precision precision = Precision::kFp32,
      std::unique_ptr<WeightStore> store = nullptr) {
    auto model = std::make_unique<Decoder>(
        Open(dropout), device,
        store ? std::move(store) : CreateWeightStore({precision}));
    InitializeWeights(model->parameters(), /*seed=*/1);
    return model;
  }

  // Every projection has an adapter but the second of each layer. All weights
  // are random, as a B of zeros would hide most faults.
  static std::unique_ptr<Decoder> MakeAdapted(
      Device& device, double dropout, Precision precision,
      std::unique_ptr<WeightStore> store = nullptr) {
    Architecture architecture = Open(0);
    architecture.frozen = true;
    architecture.lora = {.rank = 4, .alpha = 6, .dropout = dropout};
    for (int layer = 0; layer < architecture.num_hidden_layers(); ++layer) {
      std::vector<Projection> projections = architecture.ProjectionsOf(layer);
      projections.erase(projections.begin() + 1);
      for (const Projection& projection : projections)
        architecture.lora.modules.insert(projection.name);
    }
    auto model = std::make_unique<Decoder>(
        architecture, device,
        store ? std::move(store) : CreateWeightStore({precision}));
    const at::Generator generator = at::detail::createCPUGenerator(1);
    for (const auto* group :
         {&model->parameters().all(), &model->parameters().frozen()}) {
      for (const Parameter& parameter : *group)
        parameter.Assign(at::empty(parameter.shape).normal_(0, 0.3, generator));
    }
    return model;
  }

  // The losses, and then all gradients.
  at::Tensor Train(const Decoder& model,
                   const TrainOptions& options = {}) const {
    std::vector<at::Tensor> parts = {ForwardBackward(model, batch_, options)};
    for (const Bucket& bucket : model.parameters().buckets())
      parts.push_back(bucket.gradients);
    return at::cat(parts);
  }

  static double Error(const at::Tensor& actual, const at::Tensor& expected) {
    return actual.sub(expected).norm().div(expected.norm()).item<double>();
  }

  const std::unique_ptr<Device> cpu_ = OpenCpu(2);
  const std::unique_ptr<Device> like_gpu_ = OpenCpuLikeGpu(2);
  std::mt19937 random_;
  TokenBatch batch_;
};

TEST_P(PassesTest, TheCodeForGpusGivesTheCpusResultsWithAndWithoutDropout) {
  // The plain form of attention takes this in two blocks.
  AddExample(kPlainAttentionQueries + 50);
  for (const double dropout : {0.0, 0.2}) {
    EXPECT_LT(
        Error(Train(*Make(*like_gpu_, dropout)), Train(*Make(*cpu_, dropout))),
        1e-5);
  }
}

// The GPU bundle runs this one. Without a GPU, a CPU runs the code for GPUs.
TEST_P(PassesTest, EachGradientOnAGpuIsTheCpus) {
  const absl::StatusOr<std::unique_ptr<Device>> gpu = OpenGpu(0);
  ASSERT_TRUE(gpu.ok() || std::getenv("TRAIND_TEST_NEEDS_GPU") == nullptr)
      << gpu.status();
  // More targets than the head takes at once.
  for (int length = 150; length < 175; ++length) AddExample(length);
  for (const auto& [precision, tolerance] :
       {std::pair(Precision::kFp32, 1e-4), {Precision::kBf16, 0.06}}) {
    const auto expected = Make(*cpu_, 0, precision);
    const auto actual = Make(gpu.ok() ? **gpu : *like_gpu_, 0, precision);
    const double whole = Train(*expected).norm().item<double>();
    Train(*actual);
    auto other = actual->parameters().all().begin();
    for (const Parameter& parameter : expected->parameters().all()) {
      const at::Tensor& gradient = parameter.gradient;
      // That of a key's bias may be nothing but rounding.
      EXPECT_LT(
          (other++)->gradient.cpu().sub(gradient).norm().item<double>(),
          tolerance * std::max(gradient.norm().item<double>(), whole / 100))
          << parameter.name;
    }
  }
}

TEST_P(PassesTest, FlashAttentionIsCalledAsItDemands) {
  static int calls;
  calls = 0;
  constexpr auto kCounted = [](const c10::OperatorHandle& op,
                               torch::jit::Stack* stack) {
    ++calls;
    StandInForFlash(op, stack);
  };
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU,
                         __FILE__, __LINE__);
  for (const char* name :
       {"_flash_attention_forward", "_flash_attention_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<+kCounted>());
  }
  // The stand-in does not round the softmax's weights, and so nor may the CPU.
  const auto chosen = kernels::cpu::ChosenBf16Instructions();
  ChooseBf16Instructions(kernels::cpu::Bf16Instructions::kNone);
  const at::Tensor expected = Train(*Make(*cpu_, 0, Precision::kBf16));
  ChooseBf16Instructions(chosen);
  EXPECT_LT(Error(Train(*Make(*like_gpu_, 0, Precision::kBf16)), expected),
            0.02);
  const auto takes_flash = [](const LayerSpec& layer) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.token_mixer);
    return attention != nullptr && attention->softcap == 0;
  };
  EXPECT_EQ(calls, 2 * std::ranges::count_if(Open(0).layers, takes_flash));
  EXPECT_LT(
      Error(Train(*Make(*like_gpu_, 0, Precision::kBf16), {.recompute = true}),
            expected),
      0.02);
  calls = 0;
  Train(*Make(*like_gpu_, 0));
  EXPECT_EQ(calls, 0);
}

TEST_P(PassesTest, RecomputationChangesNoBit) {
  for (Device* device : {cpu_.get(), like_gpu_.get()}) {
    for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
      EXPECT_TRUE(Train(*Make(*device, 0.2, precision), {.recompute = true})
                      .equal(Train(*Make(*device, 0.2, precision))));
    }
  }
}

TEST_P(PassesTest, WhatEarlierPassesLeftInMemoryChangesNoBit) {
  const auto model = Make(*cpu_, 0.2);
  const at::Tensor& embedding = model->parameters().all().front().value;
  const at::Tensor intact = embedding.clone();
  embedding.fill_(std::nanf(""));
  TokenBatch longer = batch_;
  longer.Append({{1, 2, 3}, {kNoLabel, 2, 3}, {0}}, 0);
  EXPECT_TRUE(ForwardBackward(*model, longer).isnan().all().item<bool>());
  embedding.copy_(intact);
  for (const Bucket& bucket : model->parameters().buckets())
    bucket.gradients.zero_();
  EXPECT_TRUE(Train(*model).equal(Train(*Make(*cpu_, 0.2))));
}

TEST_P(PassesTest, AGradientStaysAsItIsOnceItsGroupIsReleased) {
  const auto model =
      Make(*cpu_, 0, Precision::kFp32, std::make_unique<SpyStore>());
  std::map<const Parameter*, at::Tensor> released;
  dynamic_cast<SpyStore&>(model->weights()).on_release =
      [&](const ParameterGroup& group, WeightUse use) {
        for (const Parameter& parameter : model->parameters().all()) {
          if ((use == WeightUse::kBackward ||
               use == WeightUse::kLookupBackward) &&
              parameter.index >= group.begin)
            released.try_emplace(&parameter, parameter.gradient.clone());
        }
      };
  Train(*model);
  EXPECT_EQ(released.size(), model->parameters().all().size());
  for (const auto& [parameter, gradient] : released)
    EXPECT_TRUE(parameter->gradient.equal(gradient)) << parameter->name;
}

TEST_P(PassesTest, AWeightIsReadOnlyWhileItsGroupIsAcquired) {
  for (const bool adapted : {false, true}) {
    const auto make = [&](std::unique_ptr<WeightStore> store) {
      return (adapted ? MakeAdapted : Make)(*cpu_, 0, Precision::kFp32,
                                            std::move(store));
    };
    const auto model = make(std::make_unique<SpyStore>());
    std::map<const Parameter*, at::Tensor> withheld;
    for (const auto* list :
         {&model->parameters().all(), &model->parameters().frozen()}) {
      for (const Parameter& parameter : *list) {
        withheld[&parameter] = parameter.value.clone();
        parameter.value.fill_(NAN);
      }
    }
    int acquired = 0;
    auto& store = dynamic_cast<SpyStore&>(model->weights());
    store.on_acquire = [&](const ParameterGroup& group, WeightUse use) {
      EXPECT_EQ(++acquired, 1);
      if (use == WeightUse::kLookupBackward) return;
      for (const auto& [parameter, value] : withheld) {
        if (parameter->index >= group.begin && parameter->index < group.end)
          parameter->value.copy_(value);
      }
    };
    store.on_release = [&](const ParameterGroup& /*group*/, WeightUse /*use*/) {
      --acquired;
      for (const auto& [parameter, value] : withheld)
        parameter->value.fill_(NAN);
    };
    EXPECT_TRUE(
        Train(*model, {.recompute = true}).equal(Train(*make(nullptr))));
    EXPECT_EQ(acquired, 0);
  }
}

TEST_P(PassesTest, TheHeadWeighsEachTargetOnceItHasAllLosses) {
  // There are more targets than the head takes at once.
  AddExample(200);
  const TokenBatch whole = batch_;
  const int64_t count = whole.targets.size();
  const auto model = Make(*cpu_, 0.2);
  ForwardResult forward = model->Forward(whole, {});
  at::Tensor weights = at::empty({count}).fill_(-3);
  weights.slice(0, 0, count / 3).zero_();
  at::Tensor seen;
  const auto weigh = [&](const at::Tensor& losses) {
    seen = losses.clone();
    return weights;
  };
  const at::Tensor losses =
      model->HeadForwardBackward(forward, {.grad_losses = weigh}).losses;
  EXPECT_TRUE(losses.equal(seen));
  model->Backward(forward);

  // That is -3 times the gradient of the later targets alone.
  for (std::vector<int64_t>* array : {&batch_.targets, &batch_.logit_indices})
    array->erase(array->begin(), array->begin() + count / 3);
  const at::Tensor later =
      Train(*Make(*cpu_, 0.2)).slice(0, batch_.targets.size());
  EXPECT_LT(Error(at::cat(model->parameters().OfBuckets(&Bucket::gradients)),
                  later.mul(-3)),
            1e-5);
}

TEST_P(PassesTest, LayersMayDifferInSize) {
  Architecture architecture = Open(0.2);
  architecture.layers[1].feed_forward =
      MlpSpec{.intermediate_size = 200, .up_proj = "up", .down_proj = "down"};
  auto& attention = std::get<AttentionSpec>(architecture.layers[2].token_mixer);
  attention.num_attention_heads *= 3;
  attention.num_key_value_heads *= 3;
  const Decoder model(architecture, *cpu_);
  InitializeWeights(model.parameters(), /*seed=*/1);
  // With recomputation the layers share their memory, and without they do not.
  const at::Tensor expected = Train(model, {.accumulate = false});
  EXPECT_TRUE(expected.isfinite().all().item<bool>());
  EXPECT_TRUE(
      Train(model, {.recompute = true, .accumulate = false}).equal(expected));
}

TEST_P(PassesTest, APassThatReplacesGradientsNeedsNoneCleared) {
  // More targets than a CPU's head takes at once, and then none.
  AddExample(200);
  for (const bool targets : {true, false}) {
    if (!targets) batch_.logit_indices = batch_.targets = {};
    for (Device* device : {cpu_.get(), like_gpu_.get()}) {
      for (const bool adapted : {false, true}) {
        const auto model = adapted ? MakeAdapted(*device, 0, Precision::kFp32)
                                   : Make(*device, 0.2);
        const at::Tensor expected = Train(*model);
        for (const Parameter& parameter : model->parameters().all())
          parameter.gradient.fill_(NAN);
        EXPECT_TRUE(Train(*model, {.accumulate = false})
                        .allclose(expected, 1e-5, 1e-4));
        // A further pass adds as much again.
        const int64_t losses = batch_.targets.size();
        EXPECT_TRUE(Train(*model).slice(0, losses).allclose(
            expected.slice(0, losses).mul(2), 1e-4, 1e-3));
      }
    }
  }
}

TEST_P(PassesTest, AdaptersGiveTheSameBitsRecomputedOrOnPackedWeights) {
  for (const Precision precision : {Precision::kFp32, Precision::kBf16Mixed}) {
    for (const double dropout : {0.0, 0.2}) {
      const auto model = MakeAdapted(*cpu_, dropout, precision);
      const at::Tensor expected = Train(*model);
      EXPECT_TRUE(Train(*model, {.recompute = true, .accumulate = false})
                      .equal(expected));
      // Once they are packed, the matrices themselves are not read.
      model->PackFrozenWeights();
      for (const Parameter& parameter : model->parameters().frozen()) {
        if (parameter.shape.size() == 2 &&
            parameter.name.find(".1.") != std::string::npos)
          parameter.value.fill_(NAN);
      }
      EXPECT_TRUE(Train(*model, {.accumulate = false}).equal(expected));
    }
  }
}

// A rate so low drops nothing, but gives each adapter products of its own.
TEST_P(PassesTest, AdaptersThatShareProductsGiveTheResultsOfSeparateOnes) {
  const at::Tensor expected =
      Train(*MakeAdapted(*cpu_, 1e-12, Precision::kFp32));
  for (Device* device : {cpu_.get(), like_gpu_.get()}) {
    EXPECT_LT(
        Error(Train(*MakeAdapted(*device, 0, Precision::kFp32)), expected),
        5e-5);
  }
}

TEST_P(PassesTest, ABatchWithoutTargetsAddsNothing) {
  batch_.logit_indices.clear();
  batch_.targets.clear();
  EXPECT_FALSE(Train(*Make(*cpu_, 0)).any().item<bool>());
}

INSTANTIATE_TEST_SUITE_P(Families, PassesTest,
                         testing::Values(kLlama, kGpt2, kQwen3, kNeox, kGemma2,
                                         kOlmo2, kQwen35, kQwen35Moe),
                         [](const auto& test) {
                           return std::to_string(test.index);
                         });

}  // namespace
}  // namespace traind
