#include "worker/model/decoder.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "worker/device/memory.h"

namespace traind {
namespace {

// Uploads all arrays with one copy.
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

void Enter(const ForwardResult& forward, PhaseClock::Phase phase) {
  if (forward.clock != nullptr) forward.clock->Enter(phase);
}

// Holds a group's weights for as long as it exists. The groups in `next` arrive
// meanwhile.
class AcquiredWeights {
 public:
  AcquiredWeights(WeightStore& store, const ParameterGroup& group,
                  WeightUse use, const ForwardResult& forward,
                  std::span<const ParameterGroup> next = {})
      : store_(store), group_(group), use_(use) {
    store.Acquire(group, use);
    for (const ParameterGroup& later : next) store.Prefetch(later);
    // The store may have timed a wait for the other ranks.
    Enter(forward, use == WeightUse::kForward ? PhaseClock::kForward
                                              : PhaseClock::kBackward);
  }
  AcquiredWeights(const AcquiredWeights&) = delete;
  AcquiredWeights& operator=(const AcquiredWeights&) = delete;

  // A pass that has thrown must start no collective, as the attempt is over.
  ~AcquiredWeights() {
    if (std::uncaught_exceptions() == 0) store_.Release(group_, use_);
  }

 private:
  WeightStore& store_;
  const ParameterGroup group_;
  const WeightUse use_;
};

using enum WeightUse;

}  // namespace

Decoder::Modules::Modules(const Architecture& model, Parameters& parameters) {
  const ModuleNames& names = model.names;
  const auto declare_table = [&](const std::string& name, int64_t rows) {
    return parameters.Declare({.name = name + ".weight",
                               .shape = {rows, model.hidden_size},
                               .init_std = model.init_std,
                               .frozen = model.frozen});
  };
  using enum ParameterGroup::Kind;
  parameters.BeginGroup(kTable);
  token_embedding = declare_table(names.Embedding(), model.vocab_size);
  embedding_rows = TrainableTokens(names.Embedding(), model.lora.embedding_rows,
                                   model.hidden_size, parameters);
  if (!names.position_embedding.empty()) {
    position_embedding = declare_table(names.body + names.position_embedding,
                                       model.max_position_embeddings);
  }
  for (int i = 0; i < model.num_hidden_layers(); ++i) {
    parameters.BeginGroup(kDecoderLayer);
    layers.emplace_back(model, i, parameters);
  }
  parameters.BeginGroup(kFinalNorm);
  final_norm = DeclareNorm(model, names.body + names.final_norm,
                           model.hidden_size, parameters);
  if (!model.tied_head) parameters.BeginGroup(kTable);
  head_weight = model.tied_head ? token_embedding
                                : declare_table(names.head, model.vocab_size);
  head = Linear({{head_weight}});
  head_rows = model.tied_head
                  ? embedding_rows
                  : TrainableTokens(kHeadModule, model.lora.head_rows,
                                    model.hidden_size, parameters);
}

Decoder::Decoder(Architecture architecture, Device& device,
                 std::unique_ptr<WeightStore> weights)
    : model_(std::move(architecture)),
      device_(device),
      modules_(model_, parameters_),
      weights_(std::move(weights)) {
  for (const DecoderLayer& layer : modules_.layers)
    layer.CheckDevice(device.traits());
  device.PrepareGemm();
  weights_->Allocate(parameters_, device.place());
  for (const Rope& rope : model_.ropes)
    ropes_.emplace_back(rope, device.place());
  modules_.embedding_rows.Prepare(device.place());
  modules_.head_rows.Prepare(device.place());
  groups_ = parameters_.groups();
  if (model_.tied_head) groups_.push_back(parameters_.groups().front());
}

Decoder::Decoder(Architecture architecture, Device& device,
                 const Parameters::Layout& layout)
    : Decoder(std::move(architecture), device, CreateWeightStore(layout)) {}

Parameters Decoder::Outline(const Architecture& architecture) {
  Parameters parameters;
  const Modules modules(architecture, parameters);
  return parameters;
}

void Decoder::PackFrozenWeights() {
  for (DecoderLayer& layer : modules_.layers)
    layer.PackWeights(device_, compute_type());
  modules_.head.PackWeights(device_, compute_type());
}

void Decoder::Reserve(int64_t tokens, bool recompute) const {
  if (tokens == 0) return;
  memory_.Allocate(
      model_,
      {tokens, compute_type(), device_.traits(),
       recompute ? SavedActivations::kInputs : SavedActivations::kAll},
      device_);
}

ForwardResult Decoder::Forward(const TokenBatch& batch,
                               const TrainOptions& options) const {
  if (options.clock != nullptr) options.clock->Enter(PhaseClock::kForward);
  return RunLayers(batch, &options);
}

at::Tensor Decoder::HeadForward(ForwardResult& forward) const {
  return RunHead(forward, /*backward=*/false, {});
}

at::Tensor Decoder::HeadForwardBackward(ForwardResult& forward,
                                        const at::Tensor& grad_losses) const {
  return RunHead(forward, /*backward=*/true, grad_losses);
}

at::Tensor Decoder::Evaluate(const TokenBatch& batch) const {
  ForwardResult forward = RunLayers(batch, /*training=*/nullptr);
  return HeadForward(forward);
}

at::Tensor Decoder::Logits(const TokenBatch& batch) const {
  const ForwardResult forward = RunLayers(batch, /*training=*/nullptr);
  return LogitsOf(forward, forward.pass.work.normed);
}

at::Tensor Decoder::NextLogits(std::span<const int32_t> tokens,
                               GenerationCache& cache) const {
  cache.ids.insert(cache.ids.end(), tokens.begin(), tokens.end());
  // A sequence that outgrows a short context rotates all its keys otherwise.
  if (std::ranges::any_of(model_.ropes, [&](const Rope& rope) {
        return cache.tokens > 0 && cache.tokens == rope.short_context;
      })) {
    cache.tokens = 0;
    cache.layers.clear();
    tokens = cache.ids;
  }
  TokenBatch batch;
  batch.Append({{tokens.begin(), tokens.end()},
                std::vector<int32_t>(tokens.size(), kNoLabel),
                {0}},
               /*key=*/0);
  for (int64_t& position : batch.positions) position += cache.tokens;
  cache.layers.resize(model_.layers.size());
  const ForwardResult forward = RunLayers(batch, /*training=*/nullptr, &cache);
  cache.tokens += batch.size();
  return LogitsOf(forward, forward.pass.work.normed.slice(0, -1))[0].to(
      at::kCPU, at::kFloat);
}

at::Tensor Decoder::LogitsOf(const ForwardResult& forward,
                             const at::Tensor& normed) const {
  const AcquiredWeights acquired(*weights_, groups_.back(), kForward, forward);
  at::Tensor logits =
      at::empty({normed.size(0), model_.vocab_size}, normed.options());
  ComputeLogits(forward.pass, normed, logits);
  return SoftCapInPlace(logits, model_.logit_softcap);
}

void Decoder::ComputeLogits(const Pass& pass, const at::Tensor& input,
                            const at::Tensor& logits) const {
  modules_.head.Forward(pass, input, logits);
  modules_.head_rows.Score(pass, input, logits);
}

// Leaves the output of the final norm in the workspace's `normed`.
ForwardResult Decoder::RunLayers(const TokenBatch& batch,
                                 const TrainOptions* training,
                                 GenerationCache* cache) const {
  const TrainOptions options = training != nullptr ? *training : TrainOptions();
  const SavedActivations saved = training == nullptr
                                     ? SavedActivations::kNothing
                                 : options.recompute ? SavedActivations::kInputs
                                                     : SavedActivations::kAll;
  std::vector<int64_t> adapted_indices, adapted_rows;
  modules_.embedding_rows.Find(batch.tokens, adapted_indices, adapted_rows);
  // Holds the length of each token's sequence.
  std::vector<int64_t> lengths;
  for (const int64_t end : std::span(batch.cu_seqlens).subspan(1)) {
    if (end > 0) lengths.resize(end, batch.positions[end - 1] + 1);
  }
  const std::vector<at::Tensor> arrays =
      UploadAll({&batch.tokens, &batch.positions, &batch.logit_indices,
                 &batch.targets, &batch.cu_seqlens, &batch.dropout_keys,
                 &adapted_indices, &adapted_rows, &lengths},
                device_.place());
  ForwardResult forward{
      arrays[0],
      arrays[2],
      arrays[3],
      arrays[6],
      arrays[7],
      {.device = device_,
       .training = training != nullptr,
       .recompute = options.recompute,
       .accumulate = options.accumulate,
       .cu_seqlens = batch.cu_seqlens,
       .seed = static_cast<uint64_t>(batch.dropout_keys[0]),
       .device_cu_seqlens = arrays[4].to(at::kInt),
       .dropout_keys = arrays[5],
       .positions = arrays[1],
       .work = memory_.Allocate(
           model_, {batch.size(), compute_type(), device_.traits(), saved},
           device_),
       .cache = cache},
      options.clock};
  Pass& pass = forward.pass;
  const Workspace& work = pass.work;
  for (const RotaryEmbedding& rope : ropes_)
    pass.ropes.push_back(rope.TablesFor(pass.positions, arrays[8]));
  if (pass.training)
    pass.balancer = LoadBalancer(model_, batch, options.router_stats);

  {
    // input = dropout(token_embedding[tokens] + position_embedding[positions]).
    // The rows pass through `branch`, which has the weights' type.
    const AcquiredWeights acquired(*weights_, groups_[0], kForward, forward,
                                   std::span(groups_).subspan(1, 1));
    const at::Tensor& input = work.layers[0].input;
    SelectRows(modules_.token_embedding->value, forward.tokens, work.branch);
    modules_.embedding_rows.Embed(pass, forward.adapted_indices,
                                  forward.adapted_rows);
    ScaleEmbeddings(input.copy_(work.branch));
    if (modules_.position_embedding != nullptr) {
      SelectRows(modules_.position_embedding->value, pass.positions,
                 work.branch);
      input.add_(work.branch);
    }
    device_.ApplyDropout(
        pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout), input);
  }
  at::Tensor previous;
  for (size_t i = 0; i < modules_.layers.size(); ++i) {
    // The final norm is too quick to hide the head's arrival.
    const size_t ahead = i + 1 < modules_.layers.size() ? 1 : 2;
    const AcquiredWeights acquired(*weights_, groups_[i + 1], kForward, forward,
                                   std::span(groups_).subspan(i + 2, ahead));
    modules_.layers[i].Forward(pass, previous);
    previous = work.layers[i].post_attention_residual;
  }
  pass.balancer.Finish();
  // output = previous + branch, and normed = norm(output).
  const AcquiredWeights acquired(*weights_, final_norm_group(), kForward,
                                 forward);
  modules_.final_norm.Forward(device_, work, work.output, previous);
  // That costs less than to scale the logits.
  if (model_.logit_scale != 1) work.normed.mul_(model_.logit_scale);
  return forward;
}

// With `backward`, it overwrites `normed` with the gradient of `normed`.
at::Tensor Decoder::RunHead(ForwardResult& forward, bool backward,
                            const at::Tensor& grad_losses) const {
  const WeightUse use = !backward          ? kForward
                        : model_.tied_head ? kTiedHeadBackward
                                           : kBackward;
  const AcquiredWeights acquired(*weights_, groups_.back(), use, forward);
  Pass& pass = forward.pass;
  const Workspace& work = pass.work;
  const bool accumulate = pass.accumulate;
  const int64_t count = forward.logit_indices.size(0);
  at::Tensor losses = at::empty({count}, device_.place());
  // The gradient gathers in `branch`, as later chunks still read `normed`.
  // Tokens that predict no target keep a gradient of zero.
  if (backward) work.branch.zero_();
  const int64_t chunks = kernels::DivideUp(count, work.logits.size(0));
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t begin = count * chunk / chunks;
    const int64_t size = count * (chunk + 1) / chunks - begin;
    const at::Tensor rows = forward.logit_indices.narrow(0, begin, size);
    const at::Tensor input = work.head_input.narrow(0, 0, size);
    const at::Tensor logits =
        work.logits.narrow(0, 0, size).narrow(1, 0, model_.vocab_size);
    // logits = input W^T, and loss = logsumexp(logits) - logits[target].
    Enter(forward, PhaseClock::kForward);
    SelectRows(work.normed, rows, input);
    ComputeLogits(pass, input, logits);
    device_.Run(kernels::CrossEntropyCall{
        .tokens = size,
        .vocab_size = model_.vocab_size,
        .logits = ValuesOf(logits),
        .stride = work.logits.stride(0),
        .targets = forward.targets.const_data_ptr<int64_t>() + begin,
        .losses = FloatsOf(losses) + begin,
        .backward = backward,
        .softcap = static_cast<float>(model_.logit_softcap)});
    if (!backward) continue;
    // The kernel has overwritten `logits` with softmax(logits) -
    // onehot(target).
    Enter(forward, PhaseClock::kBackward);
    if (grad_losses.defined())
      logits.mul_(grad_losses.narrow(0, begin, size).unsqueeze(1));
    const at::Tensor taken =
        modules_.head_rows.TakeGradient(pass, input, logits);
    modules_.head.Backward(pass, input, logits);
    modules_.head_rows.AddInputGradient(pass, taken, input);
    work.branch.index_copy_(0, rows, input);
    // Only the first chunk may replace the head's gradient.
    pass.accumulate = true;
  }
  if (!backward) return losses;
  pass.accumulate = accumulate;
  const Parameter* trained =
      model_.frozen ? modules_.head_rows.rows() : modules_.head_weight;
  if (chunks == 0 && !accumulate && trained != nullptr)
    trained->gradient.zero_();
  work.normed.copy_(work.branch);
  if (model_.logit_scale != 1) work.normed.mul_(model_.logit_scale);
  return losses;
}

void Decoder::Backward(ForwardResult& forward) const {
  Pass& pass = forward.pass;
  {
    // grad_residual = branch = the gradient of the last layer's output.
    const AcquiredWeights acquired(*weights_, final_norm_group(), kBackward,
                                   forward);
    pass.work.grad_residual.zero_();
    modules_.final_norm.Backward(pass, pass.work, pass.work.output);
  }
  const int last = model_.num_hidden_layers() - 1;
  for (int i = last; i >= 0; --i) {
    const AcquiredWeights acquired(
        *weights_, groups_[i + 1], kBackward, forward,
        std::span(groups_).subspan(i, i > 0 ? 1 : 0));
    // The last layer's activations are still in place.
    if (pass.recompute && i != last) modules_.layers[i].Recompute(pass);
    modules_.layers[i].Backward(pass);
  }
  if (model_.TrainsEmbeddings()) EmbeddingsBackward(forward);
}

void Decoder::ScaleEmbeddings(const at::Tensor& values) const {
  double scale = model_.embedding_scale;
  if (model_.rounds_embedding_scale && compute_type() == at::kBFloat16)
    scale = static_cast<float>(c10::BFloat16(scale));
  if (scale != 1) values.mul_(scale);
}

// Adds each token's row of `grad_residual`, after dropout, to the gradients of
// the rows that the token looked up.
void Decoder::EmbeddingsBackward(const ForwardResult& forward) const {
  const AcquiredWeights acquired(*weights_, groups_[0], kLookupBackward,
                                 forward);
  const Pass& pass = forward.pass;
  const at::Tensor& gradient = pass.work.grad_residual;
  // A batch reaches only some rows of a table, so replacing its gradient means
  // clearing it. The head has already replaced that of a tied table.
  const Parameter* tokens =
      model_.frozen ? modules_.embedding_rows.rows() : modules_.token_embedding;
  const Parameter* positions =
      model_.frozen ? nullptr : modules_.position_embedding;
  if (!pass.accumulate && !model_.tied_head) tokens->gradient.zero_();
  if (!pass.accumulate && positions != nullptr) positions->gradient.zero_();
  device_.ApplyDropout(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout),
                       gradient);
  if (positions != nullptr)
    positions->gradient.index_add_(0, pass.positions, gradient);
  ScaleEmbeddings(gradient);
  if (model_.padding_token)
    gradient.masked_fill_(forward.tokens.eq(*model_.padding_token).unsqueeze(1),
                          0);
  if (model_.frozen) {
    modules_.embedding_rows.EmbedBackward(pass, forward.adapted_indices,
                                          forward.adapted_rows);
  } else {
    tokens->gradient.index_add_(0, forward.tokens, gradient);
  }
}

}  // namespace traind
