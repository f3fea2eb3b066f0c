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

// Gives the job's adapter the `stored` adapter's values. Rows that this lacks
// start as those of `base`, and matrices that it lacks stay as they are.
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
    if (values.contains(parameter.name))
      parameter.Assign(Aligned(values.at(parameter.name)));
    NoteProgress();
  }
}

}  // namespace

void InitializeWeights(const Parameters& parameters, uint64_t seed) {
  InitializeWeights(parameters.all(), seed);
}

void InitializeWeights(const std::deque<Parameter>& parameters, uint64_t seed) {
  for (const Parameter& parameter : parameters) {
    if (!parameter.is_held()) continue;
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

Merger::Merger(const Architecture& model, const NamedTensors& tensors)
    : scale_(model.lora.scale()),
      in_by_out_(model.weights_in_by_out),
      rows_(model.AdaptedRows()) {
  for (const auto& [name, tensor] : tensors)
    tensors_[name] = Aligned(tensor).to(at::kCPU, at::kFloat);
  for (const Projection& projection : model.AllProjections()) {
    if (!model.lora.modules.contains(projection.name)) continue;
    updates_[projection.WeightName()] = {
        tensors_.at(model.lora.TensorName(projection, 'A')),
        tensors_.at(model.lora.TensorName(projection, 'B'))};
  }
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
  if (!updates_.contains(name)) return weight;
  const auto& [a, b] = updates_.at(name);
  if (weight.dim() == 3) {
    return Aligned(weight)
        .to(at::kFloat)
        .baddbmm(LoraBByExpert(b, weight.size(0)),
                 LoraAByExpert(a, weight.size(0)), 1, scale_);
  }
  return Aligned(weight)
      .to(at::kFloat)
      .addmm(in_by_out_ ? a.t() : b, in_by_out_ ? b.t() : a, 1, scale_);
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
    ASSIGN_OR_RETURN(adapter,
                     ViewWeights(Decoder::Outline(adapted).all(), model.names,
                                 source.adapter->tensors));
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
