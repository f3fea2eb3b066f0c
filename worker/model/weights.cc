#include "worker/model/weights.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "worker/data/permutation.h"
#include "worker/dist/progress_counters.h"
#include "worker/model/decoder.h"

namespace traind {
namespace {

absl::StatusOr<at::Tensor> View(const StoredTensor& stored,
                                const Parameter& parameter) {
  static const auto* const kTypes = new std::map<std::string, at::ScalarType>{
      {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  if (!kTypes->contains(stored.dtype)) {
    return Failure("the tensor ", parameter.name, " is ", stored.dtype,
                   "; only F32, F16 and BF16 are supported");
  }
  if (stored.shape != parameter.shape) {
    return Failure("the tensor ", parameter.name, " has the shape [",
                   absl::StrJoin(stored.shape, ", "),
                   "], but the config gives [",
                   absl::StrJoin(parameter.shape, ", "), "]");
  }
  return at::from_blob(
      const_cast<char*>(stored.bytes.data()), stored.shape,
      [stored](void*) { stored.ReleasePages(); }, kTypes->at(stored.dtype));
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

absl::StatusOr<Merger> MergerOf(const Adapter& adapter, Architecture model) {
  model.lora = adapter.lora;
  model.frozen = true;
  ASSIGN_OR_RETURN(
      const NamedTensors tensors,
      ViewWeights(Decoder::Outline(model).all(), model.names, adapter.tensors));
  return Merger(model, tensors);
}

}  // namespace

void InitializeWeights(const Parameters& parameters, uint64_t seed) {
  for (const Parameter& parameter : parameters.all()) {
    uint64_t key = seed;
    for (const char letter : parameter.name) key = CombineKeys(key, letter);
    const at::Generator generator = at::detail::createCPUGenerator(key);
    const at::Tensor values = at::empty(parameter.shape);
    const double bound = parameter.init_bound;
    parameter.Assign(bound > 0 ? values.uniform_(-bound, bound, generator)
                               : values.normal_(parameter.init_mean,
                                                parameter.init_std, generator));
  }
}

absl::StatusOr<NamedTensors> ViewWeights(
    const std::deque<Parameter>& parameters, const ModuleNames& names,
    StoredTensors stored) {
  const auto has = [&](const std::string& module) {
    return std::ranges::count(parameters, module + ".weight",
                              &Parameter::name) > 0;
  };
  if (has(names.body + names.token_embedding))
    RETURN_IF_ERROR(SettleHead(names, /*tied=*/!has(names.head), stored));
  NamedTensors views;
  for (const Parameter& parameter : parameters) {
    auto found = stored.find(parameter.name);
    if (found == stored.end()) {
      found = stored.find(
          std::string(absl::StripPrefix(parameter.name, names.body)));
    }
    if (found == stored.end()) {
      return Failure("the weights lack the tensor ", parameter.name);
    }
    ASSIGN_OR_RETURN(at::Tensor view, View(found->second, parameter));
    views.emplace_back(parameter.name, std::move(view));
    stored.erase(found);
  }
  for (const auto& [name, tensor] : stored) {
    if (!IsRedundant(name))
      return Failure("the config gives the tensor ", name, " no place");
  }
  return views;
}

at::Tensor Aligned(const at::Tensor& view) {
  const void* bytes = view.const_data_ptr();
  if (reinterpret_cast<uintptr_t>(bytes) % view.element_size() == 0)
    return view;
  at::Tensor copy = at::empty(view.sizes(), view.scalar_type());
  std::memcpy(copy.data_ptr(), bytes, view.nbytes());
  return copy;
}

Merger::Merger(const Architecture& model, const NamedTensors& tensors)
    : scale_(model.lora.scale()), in_by_out_(model.weights_in_by_out) {
  for (const auto& [name, tensor] : tensors)
    tensors_[name] = Aligned(tensor).to(at::kCPU, at::kFloat);
}

at::Tensor Merger::Merge(const std::string& name,
                         const at::Tensor& weight) const {
  const std::string module(absl::StripSuffix(name, ".weight"));
  if (!tensors_.contains(AdapterTensorName(module, 'A'))) return weight;
  const at::Tensor& a = tensors_.at(AdapterTensorName(module, 'A'));
  const at::Tensor& b = tensors_.at(AdapterTensorName(module, 'B'));
  return Aligned(weight)
      .to(at::kFloat)
      .addmm(in_by_out_ ? a.t() : b, in_by_out_ ? b.t() : a, 1, scale_);
}

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored,
                         const Merger* merger) {
  ASSIGN_OR_RETURN(NamedTensors views,
                   ViewWeights(parameters, names, std::move(stored)));
  for (size_t i = 0; i < views.size(); ++i) {
    const at::Tensor view = Aligned(std::exchange(views[i].second, {}));
    parameters[i].Assign(
        merger != nullptr ? merger->Merge(parameters[i].name, view) : view);
    NoteProgress();
  }
  return absl::OkStatus();
}

absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters) {
  const Architecture& model = source.architecture;
  std::optional<Merger> merger;
  if (source.adapter && model.lora.modules.empty()) {
    ASSIGN_OR_RETURN(merger, MergerOf(*source.adapter, model));
  } else if (source.adapter) {
    RETURN_IF_ERROR(
        LoadWeights(parameters.all(), model.names, source.adapter->tensors));
  }
  return LoadWeights(model.frozen ? parameters.frozen() : parameters.all(),
                     model.names, source.weights, merger ? &*merger : nullptr);
}

}  // namespace traind
