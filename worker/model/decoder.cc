#include "worker/model/decoder.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <utility>

#include "worker/device/memory.h"

namespace traind {
namespace {

using Keeps = WorkspaceShape::Keeps;

constexpr uint32_t kEmbeddingSite = 0;

// In one copy.
std::vector<at::Tensor> UploadAll(
    std::initializer_list<const std::vector<int64_t>*> arrays,
    c10::Device device) {
  std::vector<int64_t> joined, sizes;
  for (const std::vector<int64_t>* array : arrays) {
    joined.insert(joined.end(), array->begin(), array->end());
    sizes.push_back(array->size());
  }
  return Upload(at::tensor(joined, at::kLong), device).split_with_sizes(sizes);
}

void SelectRows(const at::Tensor& table, const at::Tensor& rows,
                at::Tensor selected) {
  at::index_select_out(selected, table, 0, rows);
}

}  // namespace

struct Decoder::Run {
  at::Tensor tokens, positions, predictors, targets;
  Pass pass;
};

Decoder::Decoder(Architecture architecture, Device& device,
                 const Parameters::Layout& layout)
    : model_(std::move(architecture)), device_(device) {
  const ModuleNames& names = model_.names;
  const auto declare_table = [&](const std::string& name, int64_t rows) {
    return parameters_.Declare({.name = name + ".weight",
                                .shape = {rows, model_.width},
                                .init_deviation = model_.init_deviation});
  };
  token_embedding_ =
      declare_table(names.body + names.token_embedding, model_.vocabulary);
  if (!names.position_embedding.empty()) {
    position_embedding_ = declare_table(names.body + names.position_embedding,
                                        model_.max_positions);
  }
  for (int i = 0; i < model_.layers; ++i) {
    blocks_.emplace_back(model_, i, parameters_);
  }
  final_norm_ = DeclareNorm(model_, names.body + names.final_norm, parameters_);
  head_ = Linear(
      {{model_.tied_head ? token_embedding_
                         : declare_table(names.head, model_.vocabulary)}});
  parameters_.Allocate(device.place(), layout);
  rotary_frequencies_ =
      at::tensor(model_.rotary_frequencies, at::kFloat).to(device.place());
}

at::ScalarType Decoder::compute_type() const {
  return parameters_.layout().precision == Precision::kFp32 ? at::kFloat
                                                            : at::kBFloat16;
}

at::Tensor Decoder::Evaluate(const TokenBatch& batch) const {
  Run run = Forward(batch, Keeps::kNothing);
  return Losses(run, nullptr);
}

at::Tensor Decoder::Train(const TokenBatch& batch,
                          const TrainOptions& options) const {
  if (options.observer != nullptr) options.observer->BeginForward();
  Run run = Forward(batch, options.recompute ? Keeps::kInputs : Keeps::kAll);
  at::Tensor losses = Losses(run, options.observer);
  Backward(run, options);
  return losses;
}

at::Tensor Decoder::Logits(const TokenBatch& batch) const {
  const Pass pass = Forward(batch, Keeps::kNothing).pass;
  at::Tensor logits =
      at::empty({batch.size(), model_.vocabulary}, pass.work.normed.options());
  head_.Forward(pass, pass.work.normed, logits);
  return logits;
}

Decoder::Run Decoder::Forward(const TokenBatch& batch, Keeps keeps) const {
  const std::vector<at::Tensor> arrays =
      UploadAll({&batch.tokens, &batch.positions, &batch.predictors,
                 &batch.targets, &batch.offsets, &batch.dropout_keys},
                device_.place());
  Run run{arrays[0],
          arrays[1],
          arrays[2],
          arrays[3],
          {.device = device_,
           .training = keeps != Keeps::kNothing,
           .offsets = batch.offsets,
           .seed = static_cast<uint64_t>(batch.dropout_keys[0]),
           .device_offsets = arrays[4].to(at::kInt),
           .dropout_keys = arrays[5],
           .work = memory_.Lay(
               model_,
               {batch.size(), compute_type(), device_.place().is_cpu(), keeps},
               device_)}};
  Pass& pass = run.pass;
  const Workspace& work = pass.work;
  if (rotary_frequencies_.numel() > 0) {
    const at::Tensor angles =
        run.positions.to(at::kFloat).outer(rotary_frequencies_);
    pass.turns = at::stack({angles.cos(), angles.sin()}, 1);
  }

  const at::Tensor& embedded = work.blocks[0].input;
  SelectRows(token_embedding_->value, run.tokens, work.branch);
  embedded.copy_(work.branch);
  if (position_embedding_ != nullptr) {
    SelectRows(position_embedding_->value, run.positions, work.branch);
    embedded.add_(work.branch);
  }
  pass.Drop(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout), embedded);
  at::Tensor previous;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    blocks_[i].Forward(pass, previous);
    previous = work.blocks[i].middle;
  }
  final_norm_.Forward(pass, work.output, previous);
  return run;
}

at::Tensor Decoder::Losses(Run& run, PassObserver* observer) const {
  const Pass& pass = run.pass;
  const Workspace& work = pass.work;
  const int64_t count = run.predictors.size(0);
  at::Tensor losses = at::empty({count}, device_.place());
  if (pass.training) work.branch.zero_();
  const int64_t chunks = kernels::DivideUp(count, work.logits.size(0));
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t begin = count * chunk / chunks;
    const int64_t size = count * (chunk + 1) / chunks - begin;
    const at::Tensor rows = run.predictors.narrow(0, begin, size);
    const at::Tensor input = work.head_input.narrow(0, 0, size);
    const at::Tensor logits =
        work.logits.narrow(0, 0, size).narrow(1, 0, model_.vocabulary);
    if (observer != nullptr) observer->BeginForward();
    SelectRows(work.normed, rows, input);
    head_.Forward(pass, input, logits);
    device_.Run(kernels::CrossEntropyCall{
        .tokens = size,
        .vocabulary = model_.vocabulary,
        .logits = ValuesOf(logits),
        .stride = work.logits.stride(0),
        .targets = run.targets.const_data_ptr<int64_t>() + begin,
        .losses = FloatsOf(losses) + begin,
        .backward = pass.training});
    if (!pass.training) continue;
    if (observer != nullptr) observer->BeginBackward();
    head_.AddGradients(pass, input, logits);
    head_.InputGradient(pass, logits, input);
    work.branch.index_copy_(0, rows, input);
  }
  if (pass.training) work.normed.copy_(work.branch);
  return losses;
}

void Decoder::Backward(Run& run, const TrainOptions& options) const {
  const auto finish = [&](const Parameter& first) {
    if (options.observer != nullptr) options.observer->FinishGradients(first);
  };
  if (options.observer != nullptr) options.observer->BeginBackward();
  Pass& pass = run.pass;
  const at::Tensor& gradient = pass.work.of_stream.zero_();
  final_norm_.Backward(pass, pass.work.output);
  finish(*final_norm_.weight);
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
    // The last block's activations are still in place.
    if (options.recompute && block != blocks_.rbegin()) block->Recompute(pass);
    block->Backward(pass);
    finish(block->first_parameter());
  }
  pass.Drop(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout), gradient);
  if (position_embedding_ != nullptr)
    position_embedding_->gradient.index_add_(0, run.positions, gradient);
  if (model_.padding_token)
    gradient.masked_fill_(run.tokens.eq(*model_.padding_token).unsqueeze(1), 0);
  token_embedding_->gradient.index_add_(0, run.tokens, gradient);
}

}  // namespace traind
