#include "worker/model/decoder.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <utility>

#include "worker/device/memory.h"
#include "worker/model/acquired_weights.h"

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

using enum WeightUse;

}  // namespace

Decoder::Modules::Modules(const Architecture& model, Parameters& parameters) {
  const ModuleNames& names = model.names;
  const auto declare_table = [&](const std::string& name, int64_t rows) {
    return DeclareWeight(model,
                         {.name = name + ".weight",
                          .shape = {rows, model.hidden_size},
                          .init_std = model.init_std},
                         parameters);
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

void Decoder::PackFrozenWeights(bool backward) {
  for (DecoderLayer& layer : modules_.layers)
    layer.PackWeights(device_, compute_type(), backward);
  modules_.head.PackWeights(device_, compute_type(), backward);
}

void Decoder::Reserve(int64_t tokens, SavedActivations saved) const {
  if (tokens == 0) return;
  memory_.Allocate(model_, {tokens, compute_type(), device_.traits(), saved},
                   device_);
}

ForwardResult Decoder::Forward(const TokenBatch& batch,
                               const TrainOptions& options) const {
  if (options.clock != nullptr) options.clock->Enter(PhaseClock::kForward);
  return RunLayers(batch, {.training = &options});
}

at::Tensor Decoder::Logits(const TokenBatch& batch) const {
  const ForwardResult forward = RunLayers(batch, {});
  return LogitsOf(forward, forward.pass.work.normed);
}

at::Tensor Decoder::NextLogits(std::span<const CachedSequence> sequences,
                               GenerationCache& cache) const {
  for (const CachedSequence& sequence : sequences) {
    // A sequence that outgrows a short context rotates all its keys otherwise.
    int64_t& length = cache.lengths[sequence.slot];
    if (std::ranges::count(model_.ropes, length, &Rope::short_context) > 0)
      length = 0;
  }
  TokenBatch batch;
  batch.logit_indices.resize(sequences.size());
  CacheUse use{.cache = &cache};
  for (const bool fresh : {true, false}) {
    for (size_t i = 0; i < sequences.size(); ++i) {
      const auto& [slot, tokens] = sequences[i];
      const int64_t past = cache.lengths[slot];
      if ((past == 0) != fresh) continue;
      TORCH_CHECK(fresh || std::ssize(tokens) == past + 1);
      for (int64_t position = past; position < std::ssize(tokens); ++position)
        batch.AppendToken(tokens[position], position, /*dropout_key=*/0);
      batch.cu_seqlens.push_back(batch.size());
      batch.logit_indices[i] = batch.size() - 1;
      use.slots.push_back(slot);
      use.fresh += fresh;
      use.longest = std::max<int64_t>(use.longest, std::ssize(tokens));
    }
  }
  TORCH_CHECK(use.longest <= cache.most_tokens);
  for (const auto& [slot, tokens] : sequences)
    cache.lengths[slot] = std::ssize(tokens);
  cache.layers.resize(model_.layers.size());
  const ForwardResult forward = RunLayers(batch, {.cached = std::move(use)});
  return LogitsOf(forward, forward.pass.work.normed.index_select(
                               0, forward.logit_indices))
      .to(at::kCPU, at::kFloat);
}

// Leaves the output of the final norm in the workspace's `normed`.
ForwardResult Decoder::RunLayers(const TokenBatch& batch,
                                 PassOptions pass_options) const {
  auto& [training, adapted, cached] = pass_options;
  const TrainOptions options = training != nullptr ? *training : TrainOptions();
  const SavedActivations saved = training == nullptr
                                     ? SavedActivations::kNothing
                                 : options.recompute ? SavedActivations::kInputs
                                                     : SavedActivations::kAll;
  std::vector<int64_t> adapted_indices, adapted_rows;
  if (adapted)
    modules_.embedding_rows.Find(batch.tokens, adapted_indices, adapted_rows);
  // These hold the length of each token's sequence, and its slot in the cache.
  std::vector<int64_t> lengths, slots;
  for (size_t segment = 0; segment + 1 < batch.cu_seqlens.size(); ++segment) {
    const int64_t end = batch.cu_seqlens[segment + 1];
    if (end > 0) lengths.resize(end, batch.positions[end - 1] + 1);
    if (cached.cache != nullptr) slots.resize(end, cached.slots[segment]);
  }
  const std::vector<at::Tensor> arrays =
      UploadAll({&batch.tokens, &batch.positions, &batch.logit_indices,
                 &batch.targets, &batch.cu_seqlens, &batch.dropout_keys,
                 &adapted_indices, &adapted_rows, &lengths, &slots},
                device_.place());
  cached.slots_of_tokens = arrays[9];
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
       .adapted = adapted,
       .cu_seqlens = batch.cu_seqlens,
       .seed = static_cast<uint64_t>(batch.dropout_keys[0]),
       .device_cu_seqlens = arrays[4].to(at::kInt),
       .dropout_keys = arrays[5],
       .positions = arrays[1],
       .work = memory_.Allocate(
           model_, {batch.size(), compute_type(), device_.traits(), saved},
           device_),
       .cached = std::move(cached)},
      options.clock};
  Pass& pass = forward.pass;
  const Workspace& work = pass.work;
  for (const RotaryEmbedding& rope : ropes_)
    pass.ropes.push_back(rope.TablesFor(pass.positions, arrays[8]));
  if (!batch.prefixes.empty()) pass.prefixes.emplace(batch, pass.dropout_keys);
  if (pass.training)
    pass.balancer = LoadBalancer(model_, batch, options.balancing_scale,
                                 options.router_stats);

  {
    // input = dropout(token_embedding[tokens] + position_embedding[positions]).
    // The rows pass through `branch`, which has the weights' type.
    const AcquiredWeights acquired(*weights_, groups_[0], kForward, forward,
                                   std::span(groups_).subspan(1, 1));
    const at::Tensor& input = work.layers[0].input;
    SelectRows(modules_.token_embedding->In(adapted).value, forward.tokens,
               work.branch);
    modules_.embedding_rows.Embed(pass, forward.adapted_indices,
                                  forward.adapted_rows);
    ScaleEmbeddings(input.copy_(work.branch));
    AddNoise(pass, arrays[8], options.neftune_noise_alpha);
    if (modules_.position_embedding != nullptr) {
      SelectRows(modules_.position_embedding->In(adapted).value, pass.positions,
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
  modules_.final_norm.Forward(pass, work, work.output, previous);
  // That costs less than to scale the logits.
  if (model_.logit_scale != 1) work.normed.mul_(model_.logit_scale);
  return forward;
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

// Transformers adds the noise to the output of the embeddings' module, so a
// scale that follows that module applies to the noise too.
void Decoder::AddNoise(const Pass& pass, const at::Tensor& lengths,
                       double alpha) const {
  if (alpha == 0) return;
  if (!model_.rounds_embedding_scale) alpha *= model_.embedding_scale;
  device_.Run(kernels::NoiseCall{.tokens = pass.tokens(),
                                 .width = model_.hidden_size,
                                 .values = FloatsOf(pass.work.layers[0].input),
                                 .token_keys = static_cast<const uint64_t*>(
                                     pass.dropout_keys.const_data_ptr()),
                                 .lengths = lengths.const_data_ptr<int64_t>(),
                                 .site = kNeftuneSite,
                                 .scale = static_cast<float>(alpha)});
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
  const bool only_rows = modules_.token_embedding->frozen;
  const Parameter* tokens =
      only_rows ? modules_.embedding_rows.rows() : modules_.token_embedding;
  const Parameter* positions = modules_.position_embedding;
  if (positions != nullptr && positions->frozen) positions = nullptr;
  if (!pass.accumulate && !model_.tied_head && tokens != nullptr)
    tokens->gradient.zero_();
  if (!pass.accumulate && positions != nullptr) positions->gradient.zero_();
  device_.ApplyDropout(pass.DropoutAt(kEmbeddingSite, model_.embedding_dropout),
                       gradient);
  if (positions != nullptr)
    positions->gradient.index_add_(0, pass.positions, gradient);
  ScaleEmbeddings(gradient);
  if (model_.padding_token)
    gradient.masked_fill_(forward.tokens.eq(*model_.padding_token).unsqueeze(1),
                          0);
  if (only_rows) {
    modules_.embedding_rows.EmbedBackward(pass, forward.adapted_indices,
                                          forward.adapted_rows);
  } else {
    tokens->gradient.index_add_(0, forward.tokens, gradient);
  }
}

}  // namespace traind
