// The checkpoints and the expected values are from bitsandbytes and PEFT;
// tests/parity/record_four_bit.py writes them.

#include "worker/model/four_bit.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <cstring>

#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"
#include "worker/model/test_util.h"
#include "worker/model/weights.h"

namespace traind {
namespace {

using kernels::QuantType;

Path Recorded(const std::string& model) {
  return std::filesystem::absolute("worker/model/testdata") / model;
}

// Opens the model's recorded adapter on this base.
absl::StatusOr<ModelSource> OpenOn(const std::string& model, const Path& base,
                                   const std::string& quantize = "") {
  v1::ModelSpec spec;
  spec.set_from(Recorded(model) / "adapter");
  spec.set_tokenizer("bytes");
  spec.set_dropout(0);
  spec.set_quantize(quantize);
  ASSIGN_OR_RETURN(ModelSource source,
                   OpenModel(spec, nullptr, {.reference = base}));
  RETURN_IF_ERROR(source.FetchWeights());
  source.FreezeIfQuantized();
  return source;
}

ModelSource OpenPublished(const std::string& model) {
  return Unwrap(OpenOn(model, Recorded(model) / "four_bit"));
}

absl::Status TryToRead(const ModelSource& source) {
  return SourceWeights::Open(source,
                             Decoder::Outline(source.architecture).frozen())
      .status();
}

TEST(FourBitTest, EachValueTakesTheNearestLevelAndTheLowerOnATie) {
  const kernels::Levels levels = kernels::LevelsOf(QuantType::kNf4);
  std::vector<float> values = {4}, expected = {4};
  for (int code = 1; code < 16; ++code) {
    const float low = 4 * levels.at[code - 1], high = 4 * levels.at[code];
    const float tie = (low + high) / 2;
    values.insert(values.end(), {low, tie, std::nextafter(tie, high)});
    expected.insert(expected.end(), {low, low, high});
  }
  EXPECT_TRUE(Dequantize(QuantizeNf4(at::tensor(values)), QuantType::kNf4,
                         {std::ssize(values)})
                  .equal(at::tensor(expected)));
}

TEST(FourBitTest, ZerosStayZerosAndANanSpoilsOnlyItsBlock) {
  const at::Tensor values = at::zeros({3, kernels::kFourBitBlockSize});
  values[1][5] = NAN;
  const at::Tensor rounded =
      Dequantize(QuantizeNf4(values), QuantType::kNf4, values.sizes());
  EXPECT_TRUE(rounded[0].equal(values[0]) && rounded[2].equal(values[2]));
  EXPECT_TRUE(rounded[1].isnan().all().item<bool>());
}

TEST(FourBitTest, TheCodesAreThoseOfBitsandbytes) {
  for (const std::string model : {"gpt2", "llama_tied"}) {
    const ModelSource published = OpenPublished(model);
    const ModelSource whole = Unwrap(OpenOn(model, Recorded(model), "nf4"));
    const std::unique_ptr<Device> cpu = OpenCpu(2);
    const Decoder ours(whole.architecture, *cpu);
    ASSERT_OK(LoadSource(whole, ours.parameters()));
    int compared = 0;
    for (const Parameter& parameter : ours.parameters().frozen()) {
      if (!IsFourBit(parameter.name, published.weights)) continue;
      const auto* blocks = static_cast<const kernels::FourBitBlock*>(
          parameter.value.const_data_ptr());
      std::string codes, scales;
      for (int64_t i = 0; i * kernels::kFourBitBlockSize < parameter.elements();
           ++i) {
        codes.append(std::begin(blocks[i].codes), std::end(blocks[i].codes));
        scales.append(reinterpret_cast<const char*>(&blocks[i].absmax), 4);
      }
      codes.resize(parameter.elements() / 2);
      EXPECT_EQ(codes, published.weights.at(parameter.name).bytes);
      // The other checkpoint has rounded its scales too.
      if (model == "gpt2")
        EXPECT_EQ(scales,
                  published.weights.at(parameter.name + ".absmax").bytes);
      ++compared;
    }
    EXPECT_EQ(compared, model == "gpt2" ? 8 : 13);
  }
}

class PublishedTest : public testing::TestWithParam<const char*> {};

TEST_P(PublishedTest, TheLogitsAndGradientsAreThoseOfPeft) {
  const ModelSource source = OpenPublished(GetParam());
  const StoredTensors recorded = Unwrap(
      ReadSafetensors(Recorded(GetParam()) / "four_bit/expected.safetensors"));
  const auto error_of = [&](const std::string& name, const at::Tensor& actual) {
    const at::Tensor expected = at::zeros(actual.sizes());
    const std::string_view bytes = recorded.at(name).bytes;
    EXPECT_EQ(bytes.size(), expected.nbytes());
    bytes.copy(static_cast<char*>(expected.data_ptr()), expected.nbytes());
    return actual.to(at::kFloat).sub(expected).norm().item<double>() /
           expected.norm().item<double>();
  };
  TokenBatch batch;
  const Json file =
      Unwrap(ReadJsonObject(Recorded(GetParam()) / "examples.json"));
  for (const Json& example : file["examples"])
    batch.Append({example["tokens"], example["labels"], {0}}, /*key=*/0);

  for (const auto open : {OpenCpu, OpenCpuLikeGpu}) {
    for (const auto& [precision, tolerance] :
         {std::pair(Precision::kFp32, 1e-4), {Precision::kBf16Mixed, 0.15}}) {
      const std::unique_ptr<Device> device = open(2);
      const Decoder model(source.architecture, *device, {precision});
      ASSERT_OK(LoadSource(source, model.parameters()));
      EXPECT_LT(error_of("logits", model.Logits(batch)), tolerance);
      ForwardBackward(model, batch);
      ASSERT_FALSE(model.parameters().all().empty());
      for (const Parameter& parameter : model.parameters().all())
        EXPECT_LT(error_of(parameter.name, parameter.gradient), tolerance)
            << parameter.name;
    }
  }
}

// Whichever of a checkpoint's tensors is missing or cut short, the error names
// its matrix.
TEST_P(PublishedTest, DamageToAnyTensorIsAnError) {
  ModelSource source = OpenPublished(GetParam());
  ASSERT_OK(TryToRead(source));
  const StoredTensors whole = source.weights;
  for (const auto& [name, tensor] : whole) {
    const std::string matrix = name.substr(0, name.find(".weight")) + ".weight";
    if (name.ends_with(".bias") || !IsFourBit(matrix, whole)) continue;
    source.weights = whole;
    source.weights.at(name).bytes.remove_suffix(1);
    EXPECT_THAT(TryToRead(source), FailsWith(matrix)) << name;
    source.weights.erase(name);
    EXPECT_THAT(TryToRead(source), FailsWith(matrix)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(All, PublishedTest,
                         testing::Values("gpt2", "llama_tied", "mistral"),
                         [](const auto& test) { return test.param; });

TEST(FourBitTest, ADescriptionThatDoesNotFitIsAnError) {
  ModelSource source = OpenPublished("gpt2");
  const std::string name = "transformer.h.0.mlp.c_fc.weight";
  std::string_view& state =
      source.weights.at(name + ".quant_state.bitsandbytes__nf4").bytes;
  for (const auto& [text, message] : {
           std::pair(R"({"shape": [16, 64]})", "but the config gives [16, 64]"),
           {R"({"shape": [64, 32]})", "but its quant_state gives 1024"},
           {R"({"shape": [64, -16]})", "shape: expected two sizes"},
           {R"({"shape": [64, 16], "blocksize": 32})", "only multiples of 64"},
           {R"({"shape": [64, 16], "nested_offset": 0.5})", "gives 16 of U8"},
       }) {
    state = text;
    EXPECT_THAT(TryToRead(source), FailsWith(message));
  }
  EXPECT_THAT(
      OpenOn("mistral", Recorded("mistral") / "four_bit", "nf4").status(),
      FailsWith("model.quantize: is nf4, and the checkpoint is in fp4"));
}

using FourBitFolderTest = FolderTest;

TEST_F(FourBitFolderTest, AConfigThatCallsPlainWeightsQuantizedIsAnError) {
  std::filesystem::copy(Recorded("gpt2") / "four_bit/config.json", folder());
  std::filesystem::copy(Recorded("gpt2") / "model.safetensors", folder());
  EXPECT_THAT(OpenOn("gpt2", folder()).status(),
              FailsWith("but no weight is in 4 bits"));
}

}  // namespace
}  // namespace traind
