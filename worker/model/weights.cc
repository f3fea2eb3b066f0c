#include "worker/model/weights.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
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

// Returns the model with the stored adapter in place of its own.
Architecture WithAdapter(Architecture model, const Adapter& adapter) {
  model.lora = adapter.lora;
  model.frozen = true;
  return model;
}

at::Tensor IndicesOf(const TokenRows& rows) {
  return at::tensor(std::vector<int64_t>(rows.ids.begin(), rows.ids.end()),
                    at::kLong);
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

// Lets go of each view as soon as its parameter has the values.
void AssignAll(const std::deque<Parameter>& parameters, NamedTensors views,
               const Merger* merger) {
  for (size_t i = 0; i < views.size(); ++i) {
    const at::Tensor view = Aligned(std::exchange(views[i].second, {}));
    parameters[i].Assign(
        merger != nullptr ? merger->Merge(parameters[i].name, view) : view);
    NoteProgress();
  }
}

// Gives the job's adapter the `stored` adapter's values. Rows that this lacks
// start as those of `base`, and matrices that it lacks stay as they are.
void StartAdapter(const Architecture& model, const NamedTensors& base,
                  const NamedTensors& stored, const Parameters& parameters) {
  std::map<std::string, at::Tensor> values(stored.begin(), stored.end());
  for (const TokenRows& rows : model.AdaptedRows()) {
    const at::Tensor& table =
        std::ranges::find(base, rows.table, &NamedTensors::value_type::first)
            ->second;
    const at::Tensor start =
        Aligned(table).index_select(0, IndicesOf(rows)).to(at::kFloat);
    at::Tensor& kept = values[TokenRowsTensorName(rows.module)];
    if (kept.defined()) start.slice(0, 0, kept.size(0)).copy_(Aligned(kept));
    kept = start;
  }
  for (const Parameter& parameter : parameters.all()) {
    if (values.contains(parameter.name))
      parameter.Assign(Aligned(values.at(parameter.name)));
    NoteProgress();
  }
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
  if (has(names.Embedding()))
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

absl::StatusOr<NamedTensors> ViewSource(
    const ModelSource& source, const std::deque<Parameter>& parameters) {
  const ModuleNames& names = source.architecture.names;
  std::deque<Parameter> as_stored = parameters;
  for (Parameter& parameter : as_stored) {
    if (parameter.name == names.Embedding() + ".weight" ||
        parameter.name == names.head + ".weight")
      parameter.shape[0] = source.stored_vocab_size;
  }
  ASSIGN_OR_RETURN(NamedTensors views,
                   ViewWeights(as_stored, names, source.weights));
  for (size_t i = 0; i < views.size(); ++i) {
    if (as_stored[i].shape != parameters[i].shape)
      views[i].second = WithMeanRows(views[i].second, parameters[i].shape[0]);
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
    : scale_(model.lora.scale()),
      in_by_out_(model.weights_in_by_out),
      rows_(model.AdaptedRows()) {
  for (const auto& [name, tensor] : tensors)
    tensors_[name] = Aligned(tensor).to(at::kCPU, at::kFloat);
}

at::Tensor Merger::Merge(const std::string& name,
                         const at::Tensor& weight) const {
  for (const TokenRows& rows : rows_) {
    if (rows.table != name) continue;
    return Aligned(weight)
        .to(at::kFloat, /*non_blocking=*/false, /*copy=*/true)
        .index_copy_(0, IndicesOf(rows),
                     tensors_.at(TokenRowsTensorName(rows.module)));
  }
  const std::string module(absl::StripSuffix(name, ".weight"));
  if (!tensors_.contains(AdapterTensorName(module, 'A'))) return weight;
  const at::Tensor& a = tensors_.at(AdapterTensorName(module, 'A'));
  const at::Tensor& b = tensors_.at(AdapterTensorName(module, 'B'));
  return Aligned(weight)
      .to(at::kFloat)
      .addmm(in_by_out_ ? a.t() : b, in_by_out_ ? b.t() : a, 1, scale_);
}

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored) {
  ASSIGN_OR_RETURN(NamedTensors views,
                   ViewWeights(parameters, names, std::move(stored)));
  AssignAll(parameters, std::move(views), /*merger=*/nullptr);
  return absl::OkStatus();
}

absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters) {
  const Architecture& model = source.architecture;
  const bool merges = model.lora.modules.empty();
  NamedTensors adapter;
  std::optional<Merger> merger;
  if (source.adapter) {
    const Architecture adapted = WithAdapter(model, *source.adapter);
    ASSIGN_OR_RETURN(adapter,
                     ViewWeights(Decoder::Outline(adapted).all(), model.names,
                                 source.adapter->tensors));
    if (merges) merger.emplace(adapted, adapter);
  }
  const std::deque<Parameter>& base =
      model.frozen ? parameters.frozen() : parameters.all();
  ASSIGN_OR_RETURN(NamedTensors views, ViewSource(source, base));
  if (!merges) StartAdapter(model, views, adapter, parameters);
  adapter.clear();
  AssignAll(base, std::move(views), merger ? &*merger : nullptr);
  return absl::OkStatus();
}

}  // namespace traind
