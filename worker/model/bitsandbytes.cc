#include "worker/model/bitsandbytes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using kernels::DivideUp;
using kernels::kFourBitBlockSize;
using kernels::QuantType;

constexpr QuantType kQuantTypes[] = {QuantType::kNf4, QuantType::kFp4};

constexpr char kWhatWouldWork[] =
    "; start from the model's 16-bit checkpoint, with model.quantize: nf4 to "
    "keep it in 4 bits, or from a bitsandbytes 4-bit one";

std::string StateName(const std::string& name, QuantType type) {
  return absl::StrCat(name, ".quant_state.bitsandbytes__", NameOf(type));
}

// Transformers' rule has changed over time, and this accepts any of its forms
// but a regular expression. The stored tensors have the last word.
bool IsSkipped(const std::string& module, const std::string& entry) {
  return module.ends_with(entry) ||
         absl::StrContains("." + module, "." + entry + ".");
}

float FloatAt(const StoredTensor& tensor, int64_t index) {
  float value = 0;
  std::memcpy(&value, tensor.bytes.data() + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

const char* NameOf(QuantType type) {
  return type == QuantType::kNf4 ? "nf4" : "fp4";
}

void ReadQuantizationConfig(ConfigReader& reader, Architecture& model) {
  const std::string section = "quantization_config";
  if (!reader.Has(section)) return;
  const bool in_4_bits = reader.Flag(section + ".load_in_4bit", false);
  const bool in_8_bits = reader.Flag(section + ".load_in_8bit", false);
  // The oldest checkpoints do not name their method.
  const std::string method =
      reader.Text(section + ".quant_method",
                  in_4_bits || in_8_bits ? "bitsandbytes" : "unknown");
  reader.Require(
      method == "bitsandbytes", section,
      absl::StrCat("the weights are quantised by the method '", method,
                   "', which is not supported", kWhatWouldWork));
  reader.Require(
      in_4_bits, section,
      absl::StrCat("bitsandbytes' 8-bit weights (LLM.int8) are not supported",
                   kWhatWouldWork));
  const std::string key = section + ".bnb_4bit_quant_type";
  const std::string type = reader.Text(key, "fp4");
  reader.Require(type == "nf4" || type == "fp4", key, "expected nf4 or fp4");
  const std::vector<std::string> skipped =
      reader.Texts(section + ".llm_int8_skip_modules");
  if (!reader.status().ok()) return;
  model.quantization = {
      .type = type == "nf4" ? QuantType::kNf4 : QuantType::kFp4,
      .modules = model.Quantizable()};
  std::erase_if(model.quantization->modules, [&](const std::string& module) {
    return std::ranges::any_of(skipped, [&](const std::string& entry) {
      return IsSkipped(module, entry);
    });
  });
}

bool IsFourBit(const std::string& name, const StoredTensors& stored) {
  return std::ranges::any_of(kQuantTypes, [&](QuantType type) {
    return stored.contains(StateName(name, type));
  });
}

absl::StatusOr<FourBitTensor> FourBitTensor::Extract(const std::string& name,
                                                     StoredTensors& stored) {
  FourBitTensor tensor;
  tensor.type_ = stored.contains(StateName(name, QuantType::kNf4))
                     ? QuantType::kNf4
                     : QuantType::kFp4;
  const std::string state_name = StateName(name, tensor.type_);
  ASSIGN_OR_RETURN(Json state, ParseJsonObject(stored.at(state_name).bytes,
                                               "the tensor " + state_name));
  stored.erase(state_name);
  ConfigReader reader(state);
  const Json& shape = Member(state, "shape");
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size <= INT32_MAX;
  };
  reader.Require(shape.is_array() && shape.size() == 2 &&
                     std::all_of(shape.begin(), shape.end(), is_size),
                 "shape", "expected two sizes");
  tensor.block_size_ = reader.Size("blocksize", kFourBitBlockSize);
  reader.Require(tensor.block_size_ % kFourBitBlockSize == 0, "blocksize",
                 "only multiples of 64 are supported");
  if (reader.Has("nested_offset")) {
    tensor.nested_ = {
        .block_size = reader.Size("nested_blocksize", 256),
        .offset = static_cast<float>(reader.Number("nested_offset", 0))};
  }
  if (!reader.status().ok())
    return Failure("the tensor ", state_name, ": ", reader.status().message());
  shape.get_to(tensor.shape_);

  // The codes may be labelled with any type, so an empty `dtype` accepts all.
  const auto take = [&](const char* suffix, std::string_view dtype,
                        int64_t count, StoredTensor& to) -> absl::Status {
    auto node = stored.extract(name + suffix);
    if (node.empty())
      return Failure("the weights lack the tensor ", name, suffix);
    to = std::move(node.mapped());
    const int64_t bytes = count * (dtype == "F32" ? 4 : 1);
    if ((dtype.empty() || to.dtype == dtype) && std::ssize(to.bytes) == bytes)
      return absl::OkStatus();
    return Failure("the tensor ", name, suffix, " has ", to.bytes.size(),
                   " bytes of ", to.dtype, ", but its quant_state gives ",
                   bytes, dtype.empty() ? "" : " of ", dtype);
  };
  const int64_t scales = DivideUp(tensor.elements(), tensor.block_size_);
  StoredTensor levels;
  RETURN_IF_ERROR(take("", "", DivideUp(tensor.elements(), 2), tensor.codes_));
  RETURN_IF_ERROR(take(".quant_map", "F32", 16, levels));
  RETURN_IF_ERROR(
      take(".absmax", tensor.nested_ ? "U8" : "F32", scales, tensor.absmax_));
  if (auto& nested = tensor.nested_) {
    RETURN_IF_ERROR(take(".nested_absmax", "F32",
                         DivideUp(scales, nested->block_size), nested->absmax));
    RETURN_IF_ERROR(take(".nested_quant_map", "F32", 256, nested->quant_map));
  }
  const kernels::Levels known = kernels::LevelsOf(tensor.type_);
  for (int code = 0; code < 16; ++code) {
    if (std::abs(FloatAt(levels, code) - known.at[code]) < 1e-6) continue;
    return Failure("the tensor ", name,
                   ".quant_map does not have the levels of ",
                   NameOf(tensor.type_));
  }
  return tensor;
}

float FourBitTensor::AbsmaxOf(int64_t block) const {
  if (!nested_) return FloatAt(absmax_, block);
  const auto code = static_cast<uint8_t>(absmax_.bytes[block]);
  return FloatAt(nested_->quant_map, code) *
             FloatAt(nested_->absmax, block / nested_->block_size) +
         nested_->offset;
}

void FourBitTensor::ReadBlocks(kernels::FourBitBlock* blocks) const {
  for (int64_t first = 0; first < elements(); first += kFourBitBlockSize) {
    kernels::FourBitBlock block{.absmax = AbsmaxOf(first / block_size_)};
    codes_.bytes.copy(reinterpret_cast<char*>(block.codes), sizeof block.codes,
                      first / 2);
    *blocks++ = block;
  }
  codes_.ReleasePages();
  absmax_.ReleasePages();
}

}  // namespace traind
