#include "worker/model/layers.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

namespace traind {
namespace {

// If the last matrix has no multiple of `multiple` rows, as GPT-2's head, this
// splits it into a multiple of 64 and a small remainder.
void SplitUnalignedRows(int64_t multiple, auto& matrices) {
  if (!std::holds_alternative<at::Tensor>(matrices.back())) return;
  const at::Tensor last = std::get<at::Tensor>(matrices.back());
  const int64_t aligned = last.size(0) / 64 * 64;
  if (last.size(0) % multiple == 0 || aligned == 0) return;
  matrices.back() = last.slice(0, 0, aligned);
  matrices.emplace_back(last.slice(0, aligned));
}

bool Adjoin(const at::Tensor& first, const at::Tensor& second) {
  return first.is_alias_of(second) &&
         first.scalar_type() == second.scalar_type() &&
         first.storage_offset() + first.numel() == second.storage_offset();
}

// These two add the rows of `next` to `last`, and return true, if nothing lies
// between them in memory.
bool Extend(at::Tensor* last, const at::Tensor& next) {
  if (last == nullptr || !Adjoin(*last, next)) return false;
  *last = last->as_strided({last->size(0) + next.size(0), next.size(1)},
                           next.strides());
  return true;
}

bool Extend(FourBitMatrix* last, const FourBitMatrix& next) {
  if (last == nullptr || !Adjoin(last->blocks, next.blocks) ||
      last->rows * last->columns % kernels::kBlockSize != 0)
    return false;
  last->blocks = last->blocks.as_strided(
      {last->blocks.numel() + next.blocks.numel()}, {1});
  last->rows += next.rows;
  return true;
}

// Adds up the rows that a kernel has written to `room`, `width` apart.
at::Tensor SumOfRows(const at::Tensor& room, int64_t width) {
  return room.as_strided({room.size(0), width}, {width, 1}).sum(0);
}

}  // namespace

Parameter* DeclareWeight(const Architecture& model, Parameter parameter,
                         Parameters& parameters) {
  parameter.frozen = model.frozen;
  Parameter* original = parameters.Declare(parameter);
  if (!model.Saves(parameter.name)) return original;
  parameter.name = model.SavedTensorName(parameter.name);
  parameter.frozen = false;
  parameter.quant_type.reset();
  parameter.original = original;
  return parameters.Declare(std::move(parameter));
}

Parameter DescribeWeight(const Architecture& model,
                         const Projection& projection) {
  using enum Projection::Role;
  std::vector<int64_t> shape = {projection.out_features,
                                projection.in_features};
  if (model.weights_in_by_out) std::ranges::reverse(shape);
  if (projection.experts > 0) shape.insert(shape.begin(), projection.experts);
  const bool writes_residual = projection.role == kAttentionOut ||
                               projection.role == kDown ||
                               projection.role == kExpertsDown;
  return {
      .name = projection.WeightName(),
      .shape = std::move(shape),
      .init_std = writes_residual ? model.residual_init_std : model.init_std,
      .quant_type = model.IsQuantized(projection.name)
                        ? std::optional(model.quantization.value().type)
                        : std::nullopt,
      .in_by_out = model.weights_in_by_out};
}

LoraLayer DeclareAdapter(const Lora& lora, const Projection& projection,
                         Parameters& parameters) {
  const int64_t rank =
      lora.RankOf(projection) * std::max<int64_t>(1, projection.experts);
  // A starts uniform and B as zeros, as in PEFT.
  return {.a = parameters.Declare(
              {.name = lora.TensorName(projection, 'A'),
               .shape = {rank, projection.in_features},
               .init_bound = 1 / std::sqrt(projection.in_features)}),
          .b = parameters.Declare({.name = lora.TensorName(projection, 'B'),
                                   .shape = {projection.out_features, rank}})};
}

Linear DeclareLinear(const Architecture& model, int layer,
                     Projection::Role role, Parameters& parameters) {
  std::vector<Projection> projections = model.ProjectionsOf(layer);
  const Lora& lora = model.lora;
  LoraLayers adapters{
      .scale = lora.rank > 0 ? lora.scale() : 0,
      .dropout = lora.dropout,
      .layer = layer,
      .first_inner_column =
          lora.rank *
          std::ranges::count_if(projections, [&](const Projection& other) {
            return other.role < role;
          })};
  std::erase_if(projections,
                [&](const Projection& other) { return other.role != role; });
  std::vector<Linear::Part> parts;
  parts.reserve(projections.size());
  for (const Projection& projection : projections) {
    Parameter weight = DescribeWeight(model, projection);
    weight.joins_previous = !parts.empty();
    parts.push_back({DeclareWeight(model, std::move(weight), parameters)});
  }
  int64_t column = 0;
  for (size_t i = 0; i < parts.size();
       column += projections[i++].out_features) {
    const Projection& projection = projections[i];
    if (projection.bias) {
      parts[i].bias = DeclareWeight(model,
                                    {.name = projection.name + ".bias",
                                     .shape = {projection.out_features}},
                                    parameters);
    }
    if (!lora.modules.contains(projection.name)) continue;
    LoraLayer& adapter =
        adapters.all.emplace_back(DeclareAdapter(lora, projection, parameters));
    adapter.first_column = column;
    adapter.dropout_site = AdapterSiteOf(layer, role, i);
  }
  return Linear(std::move(parts), std::move(adapters));
}

Norm DeclareNorm(const Architecture& model, const std::string& name,
                 int64_t width, Parameters& parameters) {
  Norm norm{.kind = model.norm,
            .eps = model.norm_eps,
            .weight_offset = model.norm_weight_offset};
  norm.weight = DeclareWeight(model,
                              {.name = name + ".weight",
                               .shape = {width},
                               .init_mean = 1 - model.norm_weight_offset},
                              parameters);
  if (model.norm == NormKind::kLayerNorm) {
    norm.bias = DeclareWeight(model, {.name = name + ".bias", .shape = {width}},
                              parameters);
  }
  return norm;
}

std::vector<Linear::Matrix> Linear::Matrices(const Device& device,
                                             std::span<const Part> parts,
                                             at::Tensor Parameter::* member,
                                             bool adapted) {
  std::vector<Matrix> matrices;
  const auto add = [&]<typename Kind>(const Kind& next) {
    if (matrices.empty() || !Extend(std::get_if<Kind>(&matrices.back()), next))
      matrices.emplace_back(next);
  };
  for (const Part& part : parts) {
    const Parameter& weight = part.weight->In(adapted);
    if (weight.quant_type) {
      const int out = weight.in_by_out ? 1 : 0;
      add(FourBitMatrix{weight.value, *weight.quant_type, weight.shape[out],
                        weight.shape[1 - out]});
    } else if (weight.in_by_out) {
      matrices.emplace_back((weight.*member).t());
    } else {
      add(weight.*member);
    }
  }
  SplitUnalignedRows(device.traits().gemm_row_multiple, matrices);
  return matrices;
}

void Linear::ForEachWeight(const Pass& pass, const auto& visit) const {
  int64_t first = 0;
  size_t index = 0;
  for (const Matrix& matrix :
       Matrices(pass.device, parts_, &Parameter::value, pass.adapted)) {
    std::visit(
        [&](const auto& weight) {
          visit(weight, first, packed_.empty() ? Packed() : packed_[index++]);
          first += weight.size(0);
        },
        matrix);
  }
}

void Linear::PackWeights(Device& device, at::ScalarType input_type,
                         bool backward) {
  packed_.clear();
  if (!std::ranges::all_of(parts_, &Parameter::frozen, &Part::weight)) return;
  for (const Matrix& matrix : Matrices(device, parts_, &Parameter::value)) {
    const auto& weight = std::get<at::Tensor>(matrix);
    packed_.push_back(
        {device.PackWeight(input_type, weight.t()),
         backward ? device.PackWeight(input_type, weight) : at::Tensor()});
  }
}

void Linear::Forward(const Pass& pass, const at::Tensor& input,
                     const at::Tensor& output) const {
  std::vector<at::Tensor> biases;
  for (const Part& part : parts_) {
    if (part.bias != nullptr)
      biases.push_back(part.bias->In(pass.adapted).value);
  }
  if (biases.size() > 1) biases = {at::cat(biases)};
  adapters_.Project(pass, input);
  ForEachWeight(
      pass, [&](const auto& weight, int64_t first, const Packed& packed) {
        const int64_t count = weight.size(0);
        pass.device.Gemm(
            input, weight.t(), output.narrow(1, first, count),
            {.bias = biases.empty() ? at::Tensor()
                                    : biases[0].narrow(0, first, count),
             .packed_b = packed.forward});
      });
  adapters_.Expand(pass, output);
}

void Linear::AddGradients(const Pass& pass, const at::Tensor& input,
                          const at::Tensor& grad_output) const {
  adapters_.AddGradients(pass, input, grad_output);
  if (std::ranges::none_of(parts_, &Parameter::frozen, &Part::weight))
    return AddGradientsOf(pass, parts_, input, grad_output);
  int64_t first = 0;
  for (const Part& part : parts_) {
    const int64_t columns = part.weight->shape[part.weight->in_by_out ? 1 : 0];
    if (!part.weight->frozen)
      AddGradientsOf(pass, {&part, 1}, input,
                     grad_output.narrow(1, first, columns));
    first += columns;
  }
}

void Linear::AddGradientsOf(const Pass& pass, std::span<const Part> parts,
                            const at::Tensor& input,
                            const at::Tensor& grad_output) {
  const GemmOptions options{.accumulate = pass.accumulate};
  int64_t first = 0;
  for (const Matrix& matrix :
       Matrices(pass.device, parts, &Parameter::gradient)) {
    const auto& gradient = std::get<at::Tensor>(matrix);
    const at::Tensor part = grad_output.narrow(1, first, gradient.size(0));
    if (parts[0].weight->in_by_out) {
      pass.device.Gemm(input.t(), part, gradient.t(), options);
    } else {
      pass.device.Gemm(part.t(), input, gradient, options);
    }
    first += gradient.size(0);
  }
  if (parts[0].bias == nullptr) return;
  const at::Tensor sums = grad_output.sum(0, /*keepdim=*/false, at::kFloat);
  first = 0;
  for (const Part& part : parts) {
    pass.AddGradient(part.bias->gradient,
                     sums.narrow(0, first, part.bias->elements()));
    first += part.bias->elements();
  }
}

void Linear::InputGradient(const Pass& pass, const at::Tensor& grad_output,
                           const at::Tensor& grad_input,
                           bool accumulate) const {
  ForEachWeight(pass, [&](const auto& weight, int64_t first,
                          const Packed& packed) {
    pass.device.Gemm(
        grad_output.narrow(1, first, weight.size(0)), weight, grad_input,
        {.accumulate = accumulate || first > 0, .packed_b = packed.backward});
  });
  adapters_.InputGradient(pass, grad_input);
}

void Linear::Backward(const Pass& pass, const at::Tensor& input,
                      const at::Tensor& grad_output,
                      bool needs_grad_input) const {
  BeginBackward(pass, grad_output);
  AddGradients(pass, input, grad_output);
  if (needs_grad_input) InputGradient(pass, grad_output, input);
}

void Norm::Forward(const Pass& pass, const NormSpace& space,
                   const at::Tensor& input, const at::Tensor& previous) const {
  if (weight == nullptr) {
    if (previous.defined()) input.copy_(space.branch).add_(previous);
    space.normed.copy_(input);
    return;
  }
  pass.device.Run(kernels::NormCall{
      .tokens = input.size(0),
      .width = input.size(1),
      .centered = kind == NormKind::kLayerNorm,
      .eps = static_cast<float>(eps),
      .input = ValuesOf(input),
      .previous = FloatsOf(previous),
      .branch = previous.defined() ? ValuesOf(space.branch) : kernels::Values{},
      .weight = ValuesOf(weight->In(pass.adapted).value),
      .bias = bias != nullptr ? ValuesOf(bias->In(pass.adapted).value)
                              : kernels::Values{},
      .output = ValuesOf(space.normed),
      .mean_rstd = FloatsOf(space.mean_rstd),
      .weight_offset = static_cast<float>(weight_offset)});
}

void Norm::Backward(const Pass& pass, const NormSpace& space,
                    const at::Tensor& input) const {
  if (weight == nullptr) {
    space.grad_residual.add_(space.normed);
    if (space.branch.defined()) space.branch.copy_(space.grad_residual);
    return;
  }
  pass.device.Run(kernels::NormBackwardCall{
      .tokens = input.size(0),
      .width = input.size(1),
      .centered = kind == NormKind::kLayerNorm,
      .input = ValuesOf(input),
      .weight = ValuesOf(weight->value),
      .mean_rstd = FloatsOf(space.mean_rstd),
      .grad_output = ValuesOf(space.normed),
      .grad_residual = FloatsOf(space.grad_residual),
      .grad_branch = ValuesOf(space.branch),
      .partial_sums = FloatsOf(space.norm_sums),
      .weight_offset = static_cast<float>(weight_offset)});
  if (weight->frozen) return;
  const at::Tensor sums =
      SumOfRows(space.norm_sums, 2 * input.size(1)).view({2, -1});
  pass.AddGradient(weight->gradient, sums[0]);
  if (bias != nullptr) pass.AddGradient(bias->gradient, sums[1]);
}

void Norm::ForwardApart(const Pass& pass, const at::Tensor& input,
                        const at::Tensor& mean_rstd,
                        const at::Tensor& output) const {
  Forward(pass, {.normed = output, .mean_rstd = mean_rstd}, input);
}

void Norm::BackwardApart(const Pass& pass, const at::Tensor& input,
                         const at::Tensor& mean_rstd,
                         const at::Tensor& gradient) const {
  Backward(pass,
           {.branch = gradient,
            .normed = gradient,
            .mean_rstd = mean_rstd,
            .norm_sums = pass.work.norm_sums},
           input);
}

void Norm::OnHeads(const Pass& pass, const at::Tensor& heads,
                   const at::Tensor& saved, const at::Tensor& rope_cos_sin,
                   bool backward) const {
  const at::Tensor& sums = pass.work.head_norm_sums;
  pass.device.Run(kernels::HeadNormCall{
      .tokens = pass.tokens(),
      .head_dim = heads.size(2),
      .eps = static_cast<float>(eps),
      .backward = backward,
      .heads = HeadsOf(heads),
      .saved = ValuesOf(saved),
      .weight = ValuesOf(weight->In(pass.adapted).value),
      .rope_cos_sin = FloatsOf(rope_cos_sin),
      .partial_sums = FloatsOf(sums),
      .weight_offset = static_cast<float>(weight_offset)});
  if (backward && !weight->frozen)
    pass.AddGradient(weight->gradient, SumOfRows(sums, heads.size(2)));
}

}  // namespace traind
