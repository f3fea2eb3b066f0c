#include "worker/model/weights.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "worker/data/permutation.h"
#include "worker/dist/progress_counters.h"
#include "worker/model/decoder.h"
#include "worker/model/expert_linear.h"
#include "worker/model/stored_names.h"

namespace traind {
namespace {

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

// Returns `base` in fp32, with `kept` in place of its first rows.
at::Tensor WithFirstRows(const at::Tensor& base, const at::Tensor& kept) {
  at::Tensor all =
      Aligned(base).to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  all.slice(0, 0, kept.size(0)).copy_(Aligned(kept));
  return all;
}

// Gives the job's adapter the `stored` adapter's values. Rows and copies that
// this lacks start as those of `base`, and matrices that it lacks stay as they
// are.
void StartAdapter(const Architecture& model, const SourceWeights& base,
                  const NamedTensors& stored, const Parameters& parameters) {
  std::map<std::string, at::Tensor> values(stored.begin(), stored.end());
  for (const TokenRows& rows : model.AdaptedRows()) {
    const at::Tensor table = base.Read(
        *std::ranges::find(parameters.frozen(), rows.table, &Parameter::name));
    const at::Tensor start =
        Aligned(table).index_select(0, IndicesOf(rows)).to(at::kFloat);
    at::Tensor& kept = values[TokenRowsTensorName(rows.module)];
    if (kept.defined()) start.slice(0, 0, kept.size(0)).copy_(Aligned(kept));
    kept = start;
  }
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.is_held()) continue;
    at::Tensor start = values[parameter.name];
    if (parameter.original != nullptr && !start.defined()) {
      start = base.ReadRounded(*parameter.original);
    } else if (parameter.original != nullptr &&
               start.size(0) < parameter.shape[0]) {
      start = WithFirstRows(base.Read(*parameter.original), start);
    }
    if (start.defined()) parameter.Assign(Aligned(start));
    NoteProgress();
  }
}

}  // namespace

void InitializeWeights(const Parameters& parameters, uint64_t seed) {
  InitializeWeights(parameters.all(), seed);
}

void InitializeWeights(const std::deque<Parameter>& parameters, uint64_t seed) {
  for (const Parameter& parameter : parameters) {
    // A copy starts as its original.
    if (!parameter.is_held() || parameter.original != nullptr) continue;
    uint64_t key = seed;
    for (const char letter : parameter.name) key = CombineKeys(key, letter);
    const at::Generator generator = at::detail::createCPUGenerator(key);
    const at::Tensor values = at::empty(parameter.shape);
    const double mean = parameter.init_mean, bound = parameter.init_bound;
    bound > 0 ? values.uniform_(mean - bound, mean + bound, generator)
              : values.normal_(mean, parameter.init_std, generator);
    parameter.Assign(parameter.init_takes_log ? values.log_() : values);
    NoteProgress();
  }
}

absl::StatusOr<NamedTensors> ViewAdapter(const Architecture& model,
                                         const StoredTensors& stored) {
  const Parameters outline = Decoder::Outline(model);
  std::deque<Parameter> wanted = outline.all();
  for (const std::string& table : {model.names.Embedding(), model.names.head}) {
    const std::string name = model.SavedTensorName(table + ".weight");
    const auto parameter = std::ranges::find(wanted, name, &Parameter::name);
    const auto tensor = stored.find(name);
    if (parameter != wanted.end() && tensor != stored.end() &&
        !tensor->second.shape.empty())
      parameter->shape[0] = std::min(model.vocab_size, tensor->second.shape[0]);
  }
  return ViewWeights(wanted, model.names, stored);
}

Merger::Merger(const Architecture& model, const NamedTensors& tensors)
    : model_(model) {
  for (const auto& [name, tensor] : tensors)
    tensors_[name] = Aligned(tensor).to(at::kCPU, at::kFloat);
  for (const Projection& projection : model.AllProjections()) {
    if (!model.lora.modules.contains(projection.name)) continue;
    updates_[projection.WeightName()] = {
        tensors_.at(model.lora.TensorName(projection, 'A')),
        tensors_.at(model.lora.TensorName(projection, 'B')),
        model.lora.ScaleOf(projection)};
  }
}

at::Tensor Merger::Merge(const std::string& name,
                         const at::Tensor& weight) const {
  if (model_.Saves(name)) {
    const at::Tensor& copy = tensors_.at(model_.SavedTensorName(name));
    return copy.size(0) < weight.size(0) ? WithFirstRows(weight, copy) : copy;
  }
  for (const TokenRows& rows : model_.AdaptedRows()) {
    if (rows.table != name) continue;
    return Aligned(weight)
        .to(at::kFloat, /*non_blocking=*/false, /*copy=*/true)
        .index_copy_(0, IndicesOf(rows),
                     tensors_.at(TokenRowsTensorName(rows.module)));
  }
  if (!updates_.contains(name)) return weight;
  const auto& [a, b, scale] = updates_.at(name);
  if (weight.dim() == 3) {
    return Aligned(weight)
        .to(at::kFloat)
        .baddbmm(LoraBByExpert(b, weight.size(0)),
                 LoraAByExpert(a, weight.size(0)), 1, scale);
  }
  const bool in_by_out = model_.weights_in_by_out;
  return Aligned(weight)
      .to(at::kFloat)
      .addmm(in_by_out ? a.t() : b, in_by_out ? b.t() : a, 1, scale);
}

absl::Status LoadWeights(const std::deque<Parameter>& parameters,
                         const ModuleNames& names, StoredTensors stored) {
  KeepTextModel(names, stored);
  ASSIGN_OR_RETURN(NamedTensors views,
                   ViewWeights(parameters, names, std::move(stored)));
  for (size_t i = 0; i < views.size(); ++i) {
    // The view lets go of its pages as soon as the parameter has the values.
    parameters[i].Assign(Aligned(std::exchange(views[i].second, {})));
    NoteProgress();
  }
  return absl::OkStatus();
}

absl::Status LoadSource(const ModelSource& source,
                        const Parameters& parameters) {
  return LoadSource(source, source.architecture, parameters);
}

absl::Status LoadSource(const ModelSource& source, const Architecture& model,
                        const Parameters& parameters) {
  const bool merges = model.lora.modules.empty();
  NamedTensors adapter;
  std::optional<Merger> merger;
  if (source.adapter) {
    const Architecture adapted = WithAdapter(model, *source.adapter);
    ASSIGN_OR_RETURN(adapter, ViewAdapter(adapted, source.adapter->tensors));
    if (merges) merger.emplace(adapted, adapter);
  }
  const std::deque<Parameter>& base =
      model.frozen ? parameters.frozen() : parameters.all();
  ASSIGN_OR_RETURN(const SourceWeights stored,
                   SourceWeights::Open(source, base));
  if (!merges) StartAdapter(model, stored, adapter, parameters);
  adapter.clear();
  // Memory counts only once it is written, so the largest tensors are read
  // first, while there is the most room beside them.
  std::vector<std::reference_wrapper<const Parameter>> order(base.begin(),
                                                             base.end());
  std::ranges::stable_sort(order, std::greater(), &Parameter::elements);
  for (const Parameter& parameter : order) {
    if (!parameter.is_held()) continue;
    const at::Tensor values = Aligned(stored.Read(parameter));
    parameter.Assign(merger ? merger->Merge(parameter.name, values) : values);
    NoteProgress();
  }
  return absl::OkStatus();
}

}  // namespace traind
