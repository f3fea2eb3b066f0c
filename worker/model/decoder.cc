#include "worker/model/decoder.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <utility>

#include "worker/device/memory.h"
#include "worker/model/product.h"

namespace traind {
namespace {

using SavedActivations = WorkspaceShape::SavedActivations;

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
  if (table.scalar_type() == selected.scalar_type()) {
    at::index_select_out(selected, table, 0, rows);
  } else {
    selected.copy_(table.index_select(0, rows));
  }
}

}  // namespace

struct Decoder::Run {
  at::Tensor tokens, positions, logit_indices, targets;
  Pass pass;
};

Decoder::Modules::Modules(const Architecture& model, Parameters& parameters) {
  const ModuleNames& names = model.names;
  const auto declare_table = [&](const std::string& name, int64_t rows) {
    return parameters.Declare({.name = name + ".weight",
                               .shape = {rows, model.hidden_size},
                               .init_std = model.init_std,
                               .frozen = model.frozen});
  };
  token_embedding =
      declare_table(names.body + names.token_embedding, model.vocab_size);
  if (!names.position_embedding.empty()) {
    position_embedding = declare_table(names.body + names.position_embedding,
                                       model.max_position_embeddings);
  }
  for (int i = 0; i < model.layers; ++i)
    blocks.emplace_back(model, i, parameters);
  final_norm = DeclareNorm(model, names.body + names.final_norm,
                           model.hidden_size, parameters);
  head_weight = model.tied_head ? token_embedding
                                : declare_table(names.head, model.vocab_size);
  head = Linear({{head_weight}});
}

Decoder::Decoder(Architecture architecture, Device& device,
                 const Parameters::Layout& layout)
    : model_(std::move(architecture)),
      device_(device),
      modules_(model_, parameters_) {
  constexpr int64_t kWidest = kernels::HeadNormCall::kWidestOnCuda;
  TORCH_CHECK(device.place().is_cpu() || !model_.has_qk_norm() ||
                  model_.head_dim <= kWidest,
              "head_dim: on a GPU, normed heads can be at most ", kWidest,
              " wide");
  PrepareGemm(device);
  parameters_.Allocate(device.place(), layout);
  inv_freq_ = at::tensor(model_.inv_freq, at::kFloat).to(device.place());
}

Parameters Decoder::Outline(const Architecture& architecture) {
  Parameters parameters;
  const Modules modules(architecture, parameters);
  return parameters;
}

at::Tensor Decoder::Evaluate(const TokenBatch& batch) const {
  Run run = Forward(batch, /*training=*/nullptr);
  return Losses(run, nullptr);
}

at::Tensor Decoder::Train(const TokenBatch& batch,
                          const TrainOptions& options) const {
  if (options.observer != nullptr) options.observer->BeginForward();
  Run run = Forward(batch, &options);
  at::Tensor losses = Losses(run, options.observer);
  Backward(run, options);
  return losses;
}

void Decoder::PackFrozenWeights() {
  for (DecoderLayer& block : modules_.blocks)
    block.PackWeights(device_, compute_type());
  modules_.head.PackWeights(device_, compute_type());
}

void Decoder::Reserve(int64_t tokens, bool recompute) const {
  if (tokens == 0) return;
  memory_.Allocate(
      model_,
      {tokens, compute_type(), device_.place().is_cpu(),
       recompute ? SavedActivations::kInputs : SavedActivations::kAll},
      device_);
}

at::Tensor Decoder::Logits(const TokenBatch& batch) const {
  const Pass pass = Forward(batch, /*training=*/nullptr).pass;
  at::Tensor logits =
      at::empty({batch.size(), model_.vocab_size}, pass.work.normed.options());
  modules_.head.Forward(pass, pass.work.normed, logits);
  return logits;
}

at::Tensor Decoder::NextLogits(std::span<const int32_t> tokens,
                               KeyValueCache& cache) const {
  TokenBatch batch;
  batch.Append({{tokens.begin(), tokens.end()},
                std::vector<int32_t>(tokens.size(), kNoLabel),
                {0}},
               /*key=*/0);
  for (int64_t& position : batch.positions) position += cache.tokens();
  const Pass pass = Forward(batch, /*training=*/nullptr, &cache).pass;
  cache.Advance(batch.size());
  const at::Tensor logits =
      at::empty({1, model_.vocab_size}, pass.work.normed.options());
  modules_.head.Forward(pass, pass.work.normed.slice(0, -1), logits);
  return logits[0].to(at::kCPU, at::kFloat);
}

Decoder::Run Decoder::Forward(const TokenBatch& batch,
                              const TrainOptions* training,
                              KeyValueCache* cache) const {
  const TrainOptions options = training != nullptr ? *training : TrainOptions();
  const SavedActivations saved = training == nullptr
                                     ? SavedActivations::kNothing
                                 : options.recompute ? SavedActivations::kInputs
                                                     : SavedActivations::kAll;
  // Waits for the weights of the first `blocks` blocks, and of the embeddings.
  const auto await_weights = [&](size_t blocks) {
    if (options.observer == nullptr) return;
    options.observer->AwaitWeights(
        blocks < modules_.blocks.size()
            ? modules_.blocks[blocks].first_parameter().first_block
            : parameters_.blocks());
  };
  const std::vector<at::Tensor> arrays =
      UploadAll({&batch.tokens, &batch.positions, &batch.logit_indices,
                 &batch.targets, &batch.cu_seqlens, &batch.dropout_keys},
                device_.place());
  Run run{arrays[0],
          arrays[1],
          arrays[2],
          arrays[3],
          {.device = device_,
           .training = training != nullptr,
           .recompute = options.recompute,
           .accumulate = options.accumulate,
           .cu_seqlens = batch.cu_seqlens,
           .seed = static_cast<uint64_t>(batch.dropout_keys[0]),
           .device_cu_seqlens = arrays[4].to(at::kInt),
           .dropout_keys = arrays[5],
           .work = memory_.Allocate(
               model_,
               {batch.size(), compute_type(), device_.place().is_cpu(), saved},
               device_),
           .cache = cache}};
  Pass& pass = run.pass;
  const Workspace& work = pass.work;
  if (inv_freq_.numel() > 0) {
    const at::Tensor angles = run.positions.to(at::kFloat).outer(inv_freq_);
    pass.rope_cos_sin =
        at::stack({angles.cos(), angles.sin()}, 1).mul_(model_.rotary_scale);
  }

  await_weights(0);
  const at::Tensor& embedded = work.blocks[0].input;
  SelectRows(modules_.token_embedding->value, run.tokens, work.branch);
  embedded.copy_(work.branch);
  if (modules_.position_embedding != nullptr) {
    SelectRows(modules_.position_embedding->value, run.positions, work.branch);
    embedded.add_(work.branch);
  }
  pass.Drop(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout), embedded);
  at::Tensor previous;
  for (size_t i = 0; i < modules_.blocks.size(); ++i) {
    await_weights(i + 1);
    modules_.blocks[i].Forward(pass, previous);
    previous = work.blocks[i].post_attention_residual;
  }
  modules_.final_norm.Forward(device_, work, work.output, previous);
  return run;
}

at::Tensor Decoder::Losses(Run& run, PassObserver* observer) const {
  Pass& pass = run.pass;
  const Workspace& work = pass.work;
  const bool accumulate = pass.accumulate;
  const int64_t count = run.logit_indices.size(0);
  at::Tensor losses = at::empty({count}, device_.place());
  if (pass.training) work.branch.zero_();
  const int64_t chunks = kernels::DivideUp(count, work.logits.size(0));
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t begin = count * chunk / chunks;
    const int64_t size = count * (chunk + 1) / chunks - begin;
    const at::Tensor rows = run.logit_indices.narrow(0, begin, size);
    const at::Tensor input = work.head_input.narrow(0, 0, size);
    const at::Tensor logits =
        work.logits.narrow(0, 0, size).narrow(1, 0, model_.vocab_size);
    if (observer != nullptr) observer->BeginForward();
    SelectRows(work.normed, rows, input);
    modules_.head.Forward(pass, input, logits);
    device_.Run(kernels::CrossEntropyCall{
        .tokens = size,
        .vocab_size = model_.vocab_size,
        .logits = ValuesOf(logits),
        .stride = work.logits.stride(0),
        .targets = run.targets.const_data_ptr<int64_t>() + begin,
        .losses = FloatsOf(losses) + begin,
        .backward = pass.training});
    if (!pass.training) continue;
    if (observer != nullptr) observer->BeginBackward();
    modules_.head.BeginBackward(pass, logits);
    modules_.head.AddGradients(pass, input, logits);
    // Only the first chunk may replace the head's gradient.
    pass.accumulate = true;
    modules_.head.InputGradient(pass, logits, input);
    work.branch.index_copy_(0, rows, input);
  }
  pass.accumulate = accumulate;
  if (chunks == 0 && !accumulate && !model_.frozen)
    modules_.head_weight->gradient.zero_();
  if (pass.training) work.normed.copy_(work.branch);
  return losses;
}

void Decoder::Backward(Run& run, const TrainOptions& options) const {
  const auto finish = [&](const Parameter& first) {
    if (options.observer != nullptr) options.observer->FinishGradients(first);
  };
  if (options.observer != nullptr) options.observer->BeginBackward();
  Pass& pass = run.pass;
  const at::Tensor& gradient = pass.work.grad_residual.zero_();
  modules_.final_norm.Backward(pass, pass.work, pass.work.output);
  finish(*modules_.final_norm.weight);
  for (auto block = modules_.blocks.rbegin(); block != modules_.blocks.rend();
       ++block) {
    // The last block's activations are still in place.
    if (options.recompute && block != modules_.blocks.rbegin())
      block->Recompute(pass);
    block->Backward(pass);
    finish(block->first_parameter());
  }
  if (model_.frozen) return;
  // A batch reaches only some rows of a table. The head has set a tied one.
  for (const Parameter* table :
       {modules_.token_embedding, modules_.position_embedding}) {
    if (!pass.accumulate && table != nullptr && table != modules_.head_weight)
      table->gradient.zero_();
  }
  pass.Drop(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout), gradient);
  if (modules_.position_embedding != nullptr)
    modules_.position_embedding->gradient.index_add_(0, run.positions,
                                                     gradient);
  if (model_.padding_token)
    gradient.masked_fill_(run.tokens.eq(*model_.padding_token).unsqueeze(1), 0);
  modules_.token_embedding->gradient.index_add_(0, run.tokens, gradient);
}

}  // namespace traind
