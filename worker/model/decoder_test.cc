// The expected values are from Transformers; tests/parity/record.py writes
// them.

#include "worker/model/decoder.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <tuple>

#include "common/job/output_folder.h"
#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"
#include "worker/model/export.h"
#include "worker/model/model_source.h"
#include "worker/model/test_util.h"
#include "worker/model/vocabulary.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

double Length(const at::Tensor& tensor) { return tensor.norm().item<double>(); }

double RelativeError(const at::Tensor& actual, const at::Tensor& expected) {
  return Length(actual.sub(expected)) / Length(expected);
}

// Leaves only the cross-entropy, without the jumps where a choice of experts
// changes.
void SmoothLoss(Architecture& model) {
  model.router_aux_loss_coef = 0;
  for (LayerSpec& layer : model.layers) {
    if (auto* experts = std::get_if<MoeSpec>(&layer.feed_forward))
      experts->num_experts_per_tok = experts->num_experts;
  }
}

class DecoderTest : public FolderTest,
                    public testing::WithParamInterface<const char*> {
 protected:
  DecoderTest() {
    const Json file = Unwrap(ReadJsonObject(recorded_ / "examples.json"));
    for (const Json& example : file["examples"]) {
      examples_.push_back({example["tokens"], example["labels"], {0}});
      packed_.Append(examples_.back(), /*key=*/examples_.size());
    }
  }

  static v1::ModelSpec SpecOf(const Path& folder, double dropout = 0) {
    v1::ModelSpec spec;
    spec.set_from(folder);
    spec.set_tokenizer("bytes");
    spec.set_dropout(dropout);
    return spec;
  }

  ModelSource Open(const Path& folder, double dropout = 0) const {
    ModelSource source = Unwrap(
        OpenModel(SpecOf(folder, dropout), nullptr, {.reference = recorded_}));
    EXPECT_EQ(source.FetchWeights(), absl::OkStatus());
    return source;
  }

  std::unique_ptr<Decoder> Load(const ModelSource& source,
                                const Parameters::Layout& layout = {}) {
    auto model =
        std::make_unique<Decoder>(source.architecture, *device_, layout);
    EXPECT_EQ(LoadSource(source, model->parameters()), absl::OkStatus());
    return model;
  }

  std::unique_ptr<Decoder> Load(const Path& folder, double dropout = 0,
                                Precision precision = Precision::kFp32) {
    return Load(Open(folder, dropout), {precision});
  }

  // From here on, PEFT's results are expected.
  ModelSource OpenWithAdapter() {
    expected_ =
        Unwrap(ReadSafetensors(recorded_ / "adapter/expected.safetensors"));
    ModelSource source = Open(recorded_ / "adapter");
    source.architecture.lora = source.adapter.value().lora;
    source.architecture.frozen = true;
    return source;
  }

  at::Tensor Expected(const std::string& name) const {
    const StoredTensor& stored = expected_.at(name);
    at::Tensor tensor = at::empty(stored.shape);
    std::memcpy(tensor.data_ptr(), stored.bytes.data(), stored.bytes.size());
    return tensor;
  }

  void ExpectLossAndGradientsOfTransformers(const Decoder& model) {
    EXPECT_LT(
        RelativeError(ForwardBackward(model, packed_).sum(), Expected("loss")),
        1e-5);
    EXPECT_EQ(model.parameters().all().size() + 2, expected_.size());
    for (const Parameter& parameter : model.parameters().all()) {
      EXPECT_LT(RelativeError(parameter.gradient, Expected(parameter.name)),
                1e-4)
          << parameter.name;
    }
  }

  static bool HasDeltaNet() {
    return std::string_view(GetParam()).starts_with("qwen3_5");
  }

  // Norms of heads and of results make more of bf16's rounding. Transformers'
  // own gradients in bf16 are up to 0.1 off for these models, and 0.05 for the
  // others.
  static double Bf16Tolerance() {
    const std::string_view name = GetParam();
    return HasDeltaNet() || name.starts_with("gemma") ||
                   name.starts_with("olmo")
               ? 0.13
               : 0.06;
  }

  void ExpectSlope(const Decoder& model, int index) const {
    ForwardBackward(model, packed_);
    const Parameter& parameter = model.parameters().all()[index];
    const double slope = Length(parameter.gradient);
    // The norms of a gated delta net bend the loss much more.
    const double length = HasDeltaNet() ? 2e-4 : 2e-3;
    const at::Tensor step = parameter.gradient.mul(length / slope);
    const auto loss_after = [&](double steps) {
      parameter.value.add_(step, steps);
      return ForwardBackward(model, packed_).sum(at::kDouble).item<double>();
    };
    const double above = loss_after(1);
    EXPECT_NEAR((above - loss_after(-2)) / (2 * length), slope, 0.01 * slope);
  }

  const Path recorded_ =
      std::filesystem::absolute("worker/model/testdata") / GetParam();
  StoredTensors expected_ =
      Unwrap(ReadSafetensors(recorded_ / "expected.safetensors"));
  std::unique_ptr<Device> device_ = OpenCpu(2);
  std::vector<Example> examples_;
  TokenBatch packed_;
};

TEST_P(DecoderTest, LossAndGradientsAreThoseOfTransformers) {
  ExpectLossAndGradientsOfTransformers(*Load(recorded_));
}

TEST_P(DecoderTest, SoAreThoseOfTheCodeForGpus) {
  device_ = OpenCpuLikeGpu(2);
  ExpectLossAndGradientsOfTransformers(*Load(recorded_));
}

TEST_P(DecoderTest, InBf16TheyAreCloseAndAddUpInFp32) {
  for (const auto open : {OpenCpu, OpenCpuLikeGpu}) {
    device_ = open(2);
    const auto model = Load(recorded_, /*dropout=*/0, Precision::kBf16);
    EXPECT_LT(
        RelativeError(ForwardBackward(*model, packed_).sum(), Expected("loss")),
        5e-3);
    std::vector<at::Tensor> once;
    for (const Parameter& parameter : model->parameters().all()) {
      EXPECT_LT(RelativeError(parameter.gradient, Expected(parameter.name)),
                Bf16Tolerance())
          << parameter.name;
      // It is no bf16 value, as it would be if a product had been rounded.
      EXPECT_FALSE(parameter.gradient.equal(
          parameter.gradient.to(at::kBFloat16).to(at::kFloat)));
      once.push_back(parameter.gradient.clone());
    }
    for (int pass = 2; pass <= 7; ++pass) ForwardBackward(*model, packed_);
    for (size_t i = 0; i < once.size(); ++i) {
      EXPECT_LT(
          RelativeError(model->parameters().all()[i].gradient, once[i].mul(7)),
          1e-5);
    }
  }
}

TEST_P(DecoderTest, AnExportGivesTheLogitsOfTransformers) {
  const ModelSource source = Open(recorded_);
  WeightStream weights =
      WeightStream::Of(Load(source)->parameters().Named(&Parameter::value));
  weights.UsePublishedLayout(source.architecture.names);
  ASSERT_OK(weights.Append(source.other_weights));
  ASSERT_OK(WriteExport({.weights = std::move(weights),
                         .companions = source.ModelCompanions("fp32"),
                         .max_shard_bytes = 5000},
                        folder() / "staged", folder() / "model"));
  EXPECT_TRUE(Exists(folder() / "model" / kIndexFile));
  EXPECT_LT(RelativeError(Load(folder())->Logits(packed_), Expected("logits")),
            1e-5);
  const StoredTensors copied = Open(folder()).other_weights;
  EXPECT_EQ(copied.empty(), !source.architecture.multimodal);
  for (const auto& [name, tensor] : source.other_weights)
    EXPECT_EQ(copied.at(name).bytes, tensor.bytes) << name;
}

// Transformers refuses a number of the wrong JSON type.
TEST_P(DecoderTest, TheExportedConfigKeepsEachValueAndItsType) {
  const Json stored = Unwrap(ReadJsonObject(recorded_ / kConfigFile)).flatten();
  const Json exported =
      Json::parse(Open(recorded_).export_files.at(kConfigFile)).flatten();
  for (const auto& [key, value] : stored.items())
    EXPECT_EQ(exported.at(key).dump(), value.dump()) << key;
}

TEST_P(DecoderTest, AnAdaptersLossAndGradientsAreThoseOfPeft) {
  const ModelSource source = OpenWithAdapter();
  ExpectLossAndGradientsOfTransformers(
      *Load(source, {.frozen_in_bf16 = source.weight_type == "bf16"}));
  device_ = OpenCpuLikeGpu(2);
  ExpectLossAndGradientsOfTransformers(*Load(source));
}

TEST_P(DecoderTest, AnAdapterGivesPeftsLogitsMergedOrNot) {
  const ModelSource source = OpenWithAdapter();
  EXPECT_LT(RelativeError(Load(source)->Logits(packed_), Expected("logits")),
            1e-5);
  EXPECT_LT(RelativeError(Load(recorded_ / "adapter")->Logits(packed_),
                          Expected("logits")),
            1e-5);
}

TEST_P(DecoderTest, OpenKeysTakeAnAdaptersSettings) {
  v1::ModelSpec spec = SpecOf(recorded_ / "adapter");
  spec.mutable_lora();
  const ModelSource open =
      Unwrap(OpenModel(spec, nullptr, {.reference = recorded_}));
  const Lora& stored = open.adapter.value().lora;
  EXPECT_EQ(open.lora_spec.r(), stored.rank);
  EXPECT_EQ(open.lora_spec.alpha(), stored.alpha);
  EXPECT_EQ(open.architecture.lora.dropout, 0);
  EXPECT_EQ(Unwrap(ChooseLora(open.architecture, open.lora_spec)).modules,
            stored.modules);
}

TEST_P(DecoderTest, AnAdaptersGradientUnderDropoutIsTheLossesSlope) {
  ModelSource source = OpenWithAdapter();
  source.architecture.lora.dropout = 0.3;
  SmoothLoss(source.architecture);
  const auto model = Load(source);
  EXPECT_GT(
      RelativeError(ForwardBackward(*model, packed_), model->Evaluate(packed_)),
      1e-3);
  ExpectSlope(*Load(source), 0);
  ExpectSlope(*Load(source), 1);
}

// A fresh adapter changes nothing, so its copies have the whole model's
// gradients.
TEST_P(DecoderTest, SavedModulesTrainWhileTheBaseStaysAsItIs) {
  const ModelSource base = Open(recorded_);
  const Architecture& plain = base.architecture;
  const ModuleNames& names = plain.names;
  const std::vector<Projection> last =
      plain.ProjectionsOf(plain.num_hidden_layers() - 1);
  std::vector<std::vector<std::string>> choices = {
      {names.token_embedding, kHeadModule, names.final_norm, names.layers + "0",
       last[1].name},
      // Nothing else asks for a gradient before the first token mixer here.
      {names.layers + "0"}};
  if (!names.position_embedding.empty())
    choices.push_back({names.position_embedding});
  for (const std::vector<std::string>& saved : choices) {
    v1::ModelSpec spec = SpecOf(recorded_);
    spec.mutable_lora()->add_target_modules(last[0].name);
    spec.mutable_lora()->mutable_modules_to_save()->Assign(saved.begin(),
                                                           saved.end());
    ModelSource source = Unwrap(OpenModel(spec, nullptr));
    ASSERT_OK(source.FetchWeights());
    const auto model = Load(source);
    model->PackFrozenWeights();
    for (const bool accumulate : {true, false})
      ForwardBackward(*model, packed_, {.accumulate = accumulate});
    std::map<std::string, at::Tensor> gradients;
    for (const Parameter& parameter : model->parameters().all()) {
      if (parameter.original != nullptr)
        gradients[parameter.original->name] = parameter.gradient;
    }
    ASSERT_GE(gradients.size(), saved.size());
    if (auto head =
            gradients.extract(plain.tied_head ? names.head + ".weight" : ""))
      gradients.at(names.Embedding() + ".weight").add_(head.mapped());
    for (const auto& [name, gradient] : gradients)
      EXPECT_LT(RelativeError(gradient, Expected(name)), 1e-4) << name;

    const at::Tensor before = model->Evaluate(packed_);
    const TeacherStates at_start = model->Teach(packed_);
    for (const Parameter& parameter : model->parameters().all())
      parameter.value.mul_(0.8);
    const auto divergence_from = [&](const TeacherStates& teacher) {
      ForwardResult forward = model->Forward(packed_, {});
      return model
          ->HeadForwardBackward(forward,
                                {.soft_targets = {{.teacher = teacher}}})
          .losses;
    };
    const auto apart = Load(base);
    for (const TeacherStates& shared :
         {at_start, model->Teach(packed_, /*adapted=*/false)})
      EXPECT_TRUE(divergence_from(shared).allclose(
          divergence_from(apart->Teach(packed_)), 1e-3, 1e-5));
    EXPECT_GT(RelativeError(model->Evaluate(packed_), before), 1e-3);
    EXPECT_LT(
        RelativeError(model->Evaluate(packed_, /*adapted=*/false), before),
        1e-6);
  }
}

TEST_P(DecoderTest, AHitIsTheArgmaxOfTransformersLogits) {
  const auto model = Load(recorded_);
  const at::Tensor best = Expected("logits").argmax(1);
  for (size_t i = 0; i < packed_.targets.size(); ++i) {
    const auto token = best[packed_.logit_indices[i]].item<int64_t>();
    packed_.targets[i] =
        i % 3 == 0 ? (token + 1) % model->architecture().vocab_size : token;
  }
  ForwardResult forward = model->Forward(packed_, {});
  const at::Tensor hits = model->HeadForwardBackward(forward).hits;
  EXPECT_TRUE(hits.equal(model->Score(packed_).hits));
  for (int64_t i = 0; i < hits.size(0); ++i)
    EXPECT_EQ(hits[i].item<float>(), i % 3 != 0);
}

TEST_P(DecoderTest, NeftuneIsUniformNoiseByEachExamplesOwnLength) {
  const auto model = Load(recorded_);
  const auto noise_of = [&](const TokenBatch& batch) {
    const auto input = [&](double alpha) {
      return model->Forward(batch, {.neftune_noise_alpha = alpha})
          .pass.work.layers[0]
          .input.clone();
    };
    return input(5).sub(input(0));
  };
  // Granite multiplies the embeddings after Transformers has added the noise.
  const double scale = std::string_view(GetParam()) == "granite"
                           ? model->architecture().embedding_scale
                           : 1;
  const at::Tensor packed = noise_of(packed_);
  std::vector<at::Tensor> draws;
  for (size_t i = 0; i < examples_.size(); ++i) {
    TokenBatch alone;
    alone.Append(examples_[i], /*key=*/i + 1);
    const at::Tensor noise = noise_of(alone);
    EXPECT_TRUE(
        noise.equal(packed.narrow(0, packed_.cu_seqlens[i], alone.size())));
    draws.push_back(noise.mul(std::sqrt(noise.numel()) / (5 * scale)));
  }
  const at::Tensor all = at::cat(draws);
  EXPECT_NEAR(all.min().item<double>(), -0.985, 0.016);
  EXPECT_NEAR(all.max().item<double>(), 0.985, 0.016);
  EXPECT_NEAR(all.mean().item<double>(), 0, 0.1);
  EXPECT_NEAR(all.abs().mean().item<double>(), 0.5, 0.05);
}

TEST_P(DecoderTest, AnAdaptersRowsHaveTheGradientsOfTheMergedTables) {
  ModelSource source = OpenWithAdapter();
  // The examples have the first two, and the last one makes for an odd count.
  const std::vector<int32_t> ids = {
      static_cast<int32_t>(packed_.targets.front()),
      static_cast<int32_t>(packed_.tokens.front()), 0};
  ASSERT_OK(TrainTokenRows(ids, source));
  const std::vector<TokenRows> tables = source.architecture.AdaptedRows();
  ASSERT_EQ(tables.size(), source.architecture.tied_head ? 1 : 2);
  EXPECT_LT(RelativeError(Load(source)->Logits(packed_), Expected("logits")),
            1e-5);

  const auto named = [](const Decoder& model, const std::string& name) {
    return *std::ranges::find(model.parameters().all(), name, &Parameter::name);
  };
  const std::tuple<decltype(&OpenCpu), Precision, double> cases[] = {
      {OpenCpu, Precision::kFp32, 1e-4},
      {OpenCpuLikeGpu, Precision::kFp32, 1e-4},
      {OpenCpu, Precision::kBf16Mixed, Bf16Tolerance() * 5 / 3}};
  for (const auto& [open, precision, tolerance] : cases) {
    device_ = open(2);
    const auto adapted = Load(source, {precision});
    adapted->PackFrozenWeights();
    for (const TokenRows& rows : tables)
      named(*adapted, TokenRowsTensorName(rows.module)).value.mul_(-0.5);
    const auto merged = Load(recorded_);
    const Merger merger(source.architecture,
                        adapted->parameters().Named(&Parameter::value));
    for (const Parameter& parameter : merged->parameters().all())
      parameter.Assign(merger.Merge(parameter.name, parameter.value));
    // The second pass replaces the first one's gradients, and the third adds.
    for (const bool accumulate : {true, false, true})
      ForwardBackward(*adapted, packed_, {.accumulate = accumulate});
    EXPECT_LT(RelativeError(adapted->Evaluate(packed_),
                            ForwardBackward(*merged, packed_)),
              tolerance);
    for (const TokenRows& rows : tables) {
      std::vector<at::Tensor> expected;
      expected.reserve(rows.ids.size());
      for (const int32_t id : rows.ids)
        expected.push_back(
            named(*merged, rows.table).gradient.narrow(0, id, 1));
      const Parameter own = named(*adapted, TokenRowsTensorName(rows.module));
      EXPECT_LT(RelativeError(own.gradient.div(2), at::cat(expected)),
                tolerance)
          << rows.table;
    }
  }
}

TEST_P(DecoderTest, NewRowsStartAtTheMeanOfTheOthers) {
  ModelSource source = Open(recorded_);
  source.architecture.logit_softcap = 0;
  const at::Tensor before = Load(source)->Logits(packed_);
  const int64_t rows = source.architecture.vocab_size;
  source.architecture.vocab_size += 2;
  const at::Tensor after = Load(source)->Logits(packed_);
  EXPECT_LT(RelativeError(after.slice(1, 0, rows), before), 1e-5);
  // The mean is rounded to the stored type.
  EXPECT_LT(RelativeError(after.select(1, rows + 1), before.mean(1)), 1e-2);
}

TEST_P(DecoderTest, GreedyTokensFromTheCacheAreThoseOfTransformers) {
  const Json file = Unwrap(ReadJsonObject(recorded_ / "examples.json"));
  const std::vector<int32_t> expected = file["greedy"];
  for (const auto open : {OpenCpu, OpenCpuLikeGpu}) {
    device_ = open(2);
    const auto model = Load(recorded_);
    std::vector<int32_t> tokens(expected.begin(), expected.begin() + 7);
    GenerationCache cache(/*slots=*/1, std::ssize(expected));
    while (tokens.size() < expected.size()) {
      tokens.push_back(
          model->NextLogits({{{0, tokens}}}, cache).argmax().item<int64_t>());
    }
    EXPECT_EQ(tokens, expected);
  }
}

TEST_P(DecoderTest, SequencesInOneCacheGiveTheLogitsThatEachHasAlone) {
  const Json file = Unwrap(ReadJsonObject(recorded_ / "examples.json"));
  const std::vector<int32_t> tokens = file["greedy"];
  const auto model = Load(recorded_);
  const auto alone = [&](std::span<const int32_t> sequence) {
    GenerationCache fresh(/*slots=*/1, std::ssize(tokens));
    return model->NextLogits({{{0, sequence}}}, fresh)[0];
  };
  // Each slot starts at another time, and takes a new sequence after a while.
  GenerationCache cache(/*slots=*/3, std::ssize(tokens));
  for (int pass = 0; pass + 4 < std::ssize(tokens); ++pass) {
    std::vector<CachedSequence> batch;
    for (int slot = std::min(pass, 2); slot >= 0; --slot) {
      const int age = (pass - slot) % (5 + 20 * slot);
      if (age == 0) cache.lengths[slot] = 0;
      batch.push_back({slot, std::span(tokens).subspan(slot, 1 + slot + age)});
    }
    const at::Tensor logits = model->NextLogits(batch, cache);
    for (size_t i = 0; i < batch.size(); ++i)
      EXPECT_LT(RelativeError(logits[i], alone(batch[i].tokens)), 1e-5) << pass;
  }
}

TEST_P(DecoderTest, APairMayComputeItsPromptOnce) {
  const Json file = Unwrap(ReadJsonObject(recorded_ / "examples.json"));
  const std::vector<int32_t> tokens = file["greedy"];
  const auto half = [&](int prompt, int32_t answer, int length) {
    Example example{{tokens.begin(), tokens.begin() + prompt},
                    std::vector<int32_t>(prompt, kNoLabel),
                    {0}};
    example.tokens.resize(prompt + length, answer);
    example.labels.resize(prompt + length, answer);
    return example;
  };
  for (const auto open : {OpenCpu, OpenCpuLikeGpu}) {
    device_ = open(2);
    const auto run = [&](bool shares) {
      const auto model = Load(recorded_);
      shares &= model->architecture().CanSharePrompts();
      TokenBatch batch;
      for (const int prompt : {9, 1, 4}) {
        batch.Append(
            Example::Preference(half(prompt, 5, 3), half(prompt, 6, 7)),
            /*key=*/0, shares);
      }
      EXPECT_EQ(batch.size(), shares ? 47 : 58);
      std::vector<at::Tensor> results = {
          ForwardBackward(*model, batch, {.recompute = true})};
      for (const Bucket& bucket : model->parameters().buckets())
        results.push_back(bucket.gradients);
      return at::cat(results);
    };
    EXPECT_LT(RelativeError(run(true), run(false)), 1e-5);
  }
}

TEST_P(DecoderTest, ItsOwnSoftTargetsHaveNoLossAndNoGradient) {
  const Json file = Unwrap(ReadJsonObject(recorded_ / "examples.json"));
  Example example{.tokens = file["greedy"], .segment_starts = {0}};
  example.labels = example.tokens;
  example.labels[0] = kNoLabel;
  TokenBatch batch;
  batch.Append(example, /*key=*/0);
  const auto model = Load(recorded_);
  const HeadOptions head{.soft_targets = {{.teacher = model->Teach(batch)}}};
  ForwardResult forward = model->Forward(batch, {});
  EXPECT_LT(model->HeadForwardBackward(forward, head)
                .losses.abs()
                .max()
                .item<float>(),
            1e-6);
  EXPECT_LT(forward.pass.work.normed.abs().max().item<float>(), 1e-6);
}

TEST_P(DecoderTest, LossesAndGradientsAreTheSamePackedAndAlone) {
  for (const double dropout : {0.0, 0.3}) {
    const auto model = Load(recorded_, dropout);
    std::vector<at::Tensor> alone;
    for (const Example& example : examples_) {
      TokenBatch batch;
      batch.Append(example, /*key=*/alone.size() + 1);
      alone.push_back(ForwardBackward(*model, batch));
    }
    const auto gradients = [&] {
      return at::cat(model->parameters().OfBuckets(&Bucket::gradients));
    };
    const at::Tensor summed = gradients();
    const at::Tensor together =
        ForwardBackward(*model, packed_, {.accumulate = false});
    EXPECT_LT(RelativeError(gradients(), summed), 1e-5) << dropout;
    EXPECT_TRUE(together.allclose(at::cat(alone), 1e-5, 1e-5)) << dropout;
    EXPECT_EQ(together.allclose(model->Evaluate(packed_)), dropout == 0);
  }
}

TEST_P(DecoderTest, TheHeadsChunksChangeNothing) {
  TokenBatch batch;
  for (int copy = 0; copy < 20; ++copy) {
    for (const Example& example : examples_) batch.Append(example, 0);
  }
  const auto model = Load(recorded_);
  EXPECT_LT(RelativeError(ForwardBackward(*model, batch).sum().div(20),
                          Expected("loss")),
            1e-4);
  const Parameter& embedding = model->parameters().all().front();
  EXPECT_LT(RelativeError(embedding.gradient.div(20), Expected(embedding.name)),
            1e-4);
}

TEST_P(DecoderTest, TheGradientUnderDropoutIsTheLossesSlope) {
  // The first norm's gradient has passed through every dropout but one, and the
  // second parameter of GPT-2, its positions, through that one too.
  ModelSource source = Open(recorded_, /*dropout=*/0.3);
  SmoothLoss(source.architecture);
  ExpectSlope(*Load(source), 1);
}

// These tests need files that hold each parameter as it is.
using StoredWeightsTest = DecoderTest;

TEST_P(StoredWeightsTest, WeightsThatDoNotFitAreNamed) {
  const auto model = Load(recorded_);
  const ModelSource source = Open(recorded_);
  const std::string name = model->parameters().all().back().name;
  StoredTensors stored = source.weights;
  const auto load = [&] {
    return LoadWeights(model->parameters().all(), source.architecture.names,
                       stored);
  };
  stored["extra"] = stored.at(name);
  EXPECT_THAT(load(), FailsWith("the tensor extra no place"));
  stored.at(name).shape.push_back(1);
  EXPECT_THAT(load(), FailsWith(name + " has the shape"));
  stored.erase(name);
  EXPECT_THAT(load(), FailsWith("lack the tensor " + name));
}

TEST_P(StoredWeightsTest,
       WeightsAtAnyByteAreViewedInPlaceAndLoadAndExportAlike) {
  ModelSource source = Open(recorded_ / "adapter");
  const auto expected = Load(source);
  const auto views = [&] {
    return Unwrap(ViewWeights(expected->parameters().all(),
                              source.architecture.names, source.weights));
  };
  const auto exported = [&] {
    std::string file;
    const auto append = [&](std::string_view bytes) {
      file += bytes;
      return absl::OkStatus();
    };
    EXPECT_EQ(WriteWeights(WeightStream::Of(views(), at::kFloat), append),
              absl::OkStatus());
    return file;
  };
  const std::string expected_file = exported();

  std::deque<std::string> shifted;
  for (StoredTensors* tensors :
       {&source.weights, &source.adapter.value().tensors}) {
    for (auto& [name, tensor] : *tensors) {
      shifted.push_back(absl::StrCat(" ", tensor.bytes));
      tensor.bytes = std::string_view(shifted.back()).substr(1);
      tensor.file = {};
    }
  }
  for (const auto& [name, view] : views())
    EXPECT_EQ(reinterpret_cast<uintptr_t>(view.data_ptr()) % 2, 1) << name;
  EXPECT_TRUE(exported() == expected_file);
  const auto model = Load(source);
  for (size_t i = 0; i < model->parameters().all().size(); ++i) {
    EXPECT_TRUE(model->parameters().all()[i].value.equal(
        expected->parameters().all()[i].value));
  }
}

TEST_P(DecoderTest, ATiedHeadMayBeStoredUnderEitherNameButNotDiffer) {
  ModelSource source = Open(recorded_);
  const ModuleNames& names = source.architecture.names;
  const std::string embedding = names.body + names.token_embedding + ".weight";
  const std::string head = names.head + ".weight";
  const bool was_tied = std::exchange(source.architecture.tied_head, true);
  const Decoder model(source.architecture, *device_);
  if (!was_tied) {
    EXPECT_THAT(LoadSource(source, model.parameters()),
                FailsWith("tie_word_embeddings"));
  }
  source.weights[head] = source.weights.at(embedding);
  ASSERT_OK(LoadSource(source, model.parameters()));
  source.weights.erase(embedding);
  ASSERT_OK(LoadSource(source, model.parameters()));
}

INSTANTIATE_TEST_SUITE_P(
    Families, DecoderTest,
    testing::Values("gpt2", "llama_tied", "llama_sharded_bf16", "mistral",
                    "qwen2_fp16", "qwen3", "gpt_neox", "gpt_neox_sequential",
                    "gemma2", "gemma3_text", "gemma3", "granite", "ministral",
                    "ministral3", "mistral3", "olmo2", "olmo3", "phi3",
                    "smollm3", "mixtral", "qwen3_moe", "qwen3_5_text",
                    "qwen3_5_moe_text", "qwen3_5", "qwen3_5_moe_fused"),
    [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Families, StoredWeightsTest,
                         testing::Values("gpt2", "llama_tied",
                                         "llama_sharded_bf16", "qwen2_fp16",
                                         "gpt_neox", "mistral3",
                                         "qwen3_5_moe_fused"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace traind
