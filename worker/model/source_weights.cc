#include "worker/model/source_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "worker/model/four_bit.h"
#include "worker/model/stored_names.h"

namespace traind {
namespace {

std::optional<at::ScalarType> TypeNamed(std::string_view dtype) {
  if (dtype == "F32") return at::kFloat;
  if (dtype == "F16") return at::kHalf;
  if (dtype == "BF16") return at::kBFloat16;
  return std::nullopt;
}

at::Tensor View(const StoredTensor& stored) {
  return at::from_blob(
      const_cast<char*>(stored.bytes.data()), stored.shape,
      [stored](void*) { stored.ReleasePages(); },
      TypeNamed(stored.dtype).value());
}

absl::Status CheckShape(const std::vector<int64_t>& stored,
                        const Parameter& parameter) {
  if (stored == parameter.shape) return absl::OkStatus();
  return Failure("the tensor ", parameter.name, " has the shape [",
                 absl::StrJoin(stored, ", "), "], but the config gives [",
                 absl::StrJoin(parameter.shape, ", "), "]");
}

// Some checkpoints leave the body's prefix out of their names.
std::string StoredName(const Parameter& parameter, const ModuleNames& names,
                       const StoredTensors& stored) {
  if (stored.contains(parameter.name)) return parameter.name;
  return std::string(absl::StripPrefix(parameter.name, names.body));
}

// Constants that older checkpoints store.
bool IsRedundant(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attention.bias") ||
         name.ends_with(".masked_bias") || name.ends_with(".inv_freq");
}

// Gives the head the family's name. A tied one may be stored as the embedding,
// as itself, or as both.
absl::Status SettleHead(const ModuleNames& names, bool tied,
                        StoredTensors& stored) {
  auto head = stored.extract(names.head + ".weight");
  if (head.empty()) head = stored.extract("lm_head.weight");
  if (head.empty()) return absl::OkStatus();
  const std::string embedding = names.token_embedding + ".weight";
  const std::string name =
      tied ? (stored.contains(embedding) ? "" : names.body) + embedding
           : names.head + ".weight";
  const StoredTensor& kept =
      stored.try_emplace(name, head.mapped()).first->second;
  if (kept.bytes.data() == head.mapped().bytes.data()) return absl::OkStatus();
  const bool same = kept.bytes == head.mapped().bytes;
  kept.ReleasePages();
  head.mapped().ReleasePages();
  if (same) return absl::OkStatus();
  return Failure("the tensor ", head.key(), " differs from ", name,
                 ", but the config has tie_word_embeddings");
}

// Gives each of the embeddings and the head a tensor, if the files have only
// one.
void ShareTiedTable(const ModuleNames& names, StoredTensors& stored) {
  const auto find = [&](const std::string& module, const std::string& other) {
    const auto found = stored.find(module + ".weight");
    return found != stored.end() ? found : stored.find(other + ".weight");
  };
  const auto embedding = find(names.Embedding(), names.token_embedding);
  const auto head = find(names.head, kHeadModule);
  if (head == stored.end() && embedding != stored.end()) {
    stored.emplace(names.head + ".weight", embedding->second);
  } else if (embedding == stored.end() && head != stored.end()) {
    stored.emplace(names.Embedding() + ".weight", head->second);
  }
}

// The sum is in double precision, so that its order does not show in the mean.
at::Tensor WithMeanRows(const at::Tensor& view, int64_t rows) {
  constexpr int64_t kRowsAtOnce = 256;
  const int64_t stored = view.size(0);
  at::Tensor table = at::empty({rows, view.size(1)}, view.scalar_type());
  std::memcpy(table.data_ptr(), view.const_data_ptr(), view.nbytes());
  const at::Tensor sum = at::zeros({view.size(1)}, at::kDouble);
  for (const at::Tensor& part : table.slice(0, 0, stored).split(kRowsAtOnce))
    sum.add_(part.sum(0, /*keepdim=*/false, at::kDouble));
  table.slice(0, stored).copy_(sum.div(stored));
  return table;
}

// Returns the parameters' tensors under the parameters' names.
absl::StatusOr<StoredTensors> MatchWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored) {
  const auto has = [&](const std::string& module) {
    return std::ranges::count(parameters, module + ".weight",
                              &Parameter::name) > 0;
  };
  if (has(names.Embedding()))
    RETURN_IF_ERROR(SettleHead(names, /*tied=*/!has(names.head), stored));
  StoredTensors matched;
  for (const Parameter& parameter : parameters) {
    auto found = stored.extract(StoredName(parameter, names, stored));
    if (found.empty())
      return Failure("the weights lack the tensor ", parameter.name);
    if (!TypeNamed(found.mapped().dtype)) {
      return Failure("the tensor ", parameter.name, " is ",
                     found.mapped().dtype,
                     "; only F32, F16 and BF16 are supported");
    }
    RETURN_IF_ERROR(CheckShape(found.mapped().shape, parameter));
    matched[parameter.name] = std::move(found.mapped());
  }
  for (const auto& [name, tensor] : stored) {
    if (!IsRedundant(name))
      return Failure("the config gives the tensor ", name, " no place");
  }
  return matched;
}

// 4-bit blocks always hold a matrix as [out_features, in_features].
std::vector<int64_t> TransposedIf(bool transposed, std::vector<int64_t> shape) {
  if (transposed) std::ranges::reverse(shape);
  return shape;
}

}  // namespace

std::vector<Parameter> ExpertMatricesOf(const Parameter& parameter,
                                        const ModuleNames& names) {
  if (parameter.shape.size() != 3) return {};
  const std::vector<std::string> all =
      ExpertMatrixNames(names, parameter.name, parameter.shape[0]);
  std::vector<Parameter> matrices;
  matrices.reserve(all.size());
  for (const std::string& name : all) {
    matrices.push_back(
        {.name = name,
         .shape = {parameter.shape[0] * parameter.shape[1] / std::ssize(all),
                   parameter.shape[2]},
         .quant_type = parameter.quant_type});
  }
  return matrices;
}

absl::StatusOr<NamedTensors> ViewWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored) {
  ASSIGN_OR_RETURN(const StoredTensors matched,
                   MatchWeights(parameters, names, std::move(stored)));
  NamedTensors views;
  for (const Parameter& parameter : parameters)
    views.emplace_back(parameter.name, View(matched.at(parameter.name)));
  return views;
}

at::Tensor BlocksOf(const FourBitTensor& stored) {
  at::Tensor blocks = at::empty({FourBitBytes(stored.elements())}, at::kByte);
  stored.ReadBlocks(static_cast<kernels::FourBitBlock*>(blocks.data_ptr()));
  return blocks;
}

at::Tensor Aligned(const at::Tensor& view) {
  const void* bytes = view.const_data_ptr();
  if (reinterpret_cast<uintptr_t>(bytes) % view.element_size() == 0)
    return view;
  at::Tensor copy = at::empty(view.sizes(), view.scalar_type());
  std::memcpy(copy.data_ptr(), bytes, view.nbytes());
  return copy;
}

absl::StatusOr<SourceWeights> SourceWeights::Open(
    const ModelSource& source, const std::deque<Parameter>& parameters) {
  const ModuleNames& names = source.architecture.names;
  StoredTensors stored = source.weights;
  if (source.stored_head_is_tied) ShareTiedTable(names, stored);
  SourceWeights weights;
  std::vector<Parameter> wanted;
  for (const Parameter& parameter : parameters) {
    const std::vector<Parameter> matrices =
        stored.contains(StoredName(parameter, names, stored))
            ? std::vector<Parameter>()
            : ExpertMatricesOf(parameter, names);
    wanted.insert(wanted.end(), matrices.begin(), matrices.end());
    if (matrices.empty()) {
      wanted.push_back(parameter);
    } else {
      weights.expert_matrices_[parameter.name] = matrices;
    }
  }
  std::deque<Parameter> plain;
  for (Parameter& as_stored : wanted) {
    if (as_stored.name == names.Embedding() + ".weight" ||
        as_stored.name == names.head + ".weight")
      as_stored.shape[0] = source.stored_vocab_size;
    const std::string name = StoredName(as_stored, names, stored);
    if (!IsFourBit(name, stored)) {
      plain.push_back(std::move(as_stored));
      continue;
    }
    ASSIGN_OR_RETURN(FourBitTensor tensor,
                     FourBitTensor::Extract(name, stored));
    RETURN_IF_ERROR(CheckShape(
        TransposedIf(as_stored.in_by_out, tensor.shape()), as_stored));
    if (as_stored.quant_type.value_or(tensor.type()) != tensor.type()) {
      return Failure("the tensor ", name, " is in ", NameOf(tensor.type()),
                     ", which is not the config's bnb_4bit_quant_type");
    }
    weights.four_bit_.emplace(as_stored.name, std::move(tensor));
  }
  ASSIGN_OR_RETURN(weights.plain_,
                   MatchWeights(plain, names, std::move(stored)));
  return weights;
}

at::Tensor SourceWeights::Read(const Parameter& parameter) const {
  if (expert_matrices_.contains(parameter.name)) return JoinExperts(parameter);
  at::Tensor values;
  if (plain_.contains(parameter.name)) {
    values = View(plain_.at(parameter.name));
  } else {
    const FourBitTensor& stored = four_bit_.at(parameter.name);
    at::Tensor blocks = BlocksOf(stored);
    if (parameter.quant_type) return blocks;
    values = Dequantize(blocks, stored.type(), stored.shape());
    if (parameter.in_by_out) values = values.t();
  }
  if (values.size(0) == parameter.shape[0]) return values;
  return WithMeanRows(values, parameter.shape[0]);
}

at::Tensor SourceWeights::JoinExperts(const Parameter& parameter) const {
  const std::vector<Parameter>& matrices = expert_matrices_.at(parameter.name);
  const int64_t elements = matrices[0].elements();
  const bool in_blocks =
      parameter.quant_type && elements % kernels::kFourBitBlockSize == 0;
  const int64_t width = in_blocks ? elements / kernels::kFourBitBlockSize *
                                        int64_t{sizeof(kernels::FourBitBlock)}
                                  : elements;
  at::Tensor joined;
  for (size_t i = 0; i < matrices.size(); ++i) {
    Parameter matrix = matrices[i];
    if (!in_blocks) matrix.quant_type.reset();
    at::Tensor part = Aligned(Read(matrix));
    if (in_blocks && part.scalar_type() != at::kByte) part = QuantizeNf4(part);
    if (i == 0) {
      joined = in_blocks
                   ? at::zeros({FourBitBytes(parameter.elements())}, at::kByte)
                   : at::empty(parameter.shape, part.scalar_type());
    }
    joined.flatten()
        .narrow(0, i * width, width)
        .copy_(part.flatten().narrow(0, 0, width));
  }
  return joined;
}

at::Tensor SourceWeights::ReadRounded(const Parameter& parameter) const {
  at::Tensor values = Read(parameter);
  if (!parameter.quant_type) return values;
  const auto oriented = [&](const at::Tensor& matrix) {
    return parameter.in_by_out ? matrix.t() : matrix;
  };
  if (values.scalar_type() != at::kByte)
    values = QuantizeNf4(oriented(Aligned(values)));
  return oriented(
      Dequantize(values, *parameter.quant_type,
                 TransposedIf(parameter.in_by_out, parameter.shape)));
}

}  // namespace traind
