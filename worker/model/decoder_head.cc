// Defines the Decoder's passes over its head, which turn hidden states into
// logits and losses.

#include <ATen/ops/empty.h>

#include <optional>

#include "worker/model/acquired_weights.h"
#include "worker/model/decoder.h"

namespace traind {

namespace {

using enum WeightUse;

TargetScores RoomForScores(const ForwardResult& forward) {
  const at::Tensor both =
      at::empty({2, forward.targets.size(0)}, forward.targets.device());
  return {both[0], both[1]};
}

}  // namespace

TargetScores Decoder::Score(const TokenBatch& batch, bool adapted) const {
  const ForwardResult forward = RunLayers(batch, {.adapted = adapted});
  const AcquiredWeights acquired(*weights_, groups_.back(), kForward, forward);
  TargetScores scores = RoomForScores(forward);
  for (const Chunk& chunk : ChunksOf(forward, {}))
    ScoreChunk(forward, chunk, scores, /*backward=*/false);
  return scores;
}

TeacherStates Decoder::Teach(const TokenBatch& batch, bool adapted) const {
  const ForwardResult forward = RunLayers(batch, {.adapted = adapted});
  // With sharded weights, this also finishes the last gather. Another model may
  // then use the same process group.
  const AcquiredWeights acquired(*weights_, groups_.back(), kForward, forward);
  const at::Tensor rows = HeadRows(forward.pass);
  TeacherStates states{
      this, forward.pass.work.normed.index_select(0, forward.logit_indices),
      rows.defined() ? rows.clone() : rows};
  // Another adapter may have taken this one's place when the logits are due.
  if (const Parameter& head = *modules_.head_weight; head.original != nullptr)
    states.head_weight = adapted ? head.value.clone() : head.original->value;
  return states;
}

// It overwrites `normed` with the gradient of `normed`.
TargetScores Decoder::HeadForwardBackward(ForwardResult& forward,
                                          const HeadOptions& options) const {
  const AcquiredWeights acquired(
      *weights_, groups_.back(),
      model_.tied_head ? kTiedHeadBackward : kBackward, forward);
  Pass& pass = forward.pass;
  const Workspace& work = pass.work;
  const Parameter* trained = modules_.head_weight->frozen
                                 ? modules_.head_rows.rows()
                                 : modules_.head_weight;
  const std::vector<Chunk> chunks = ChunksOf(forward, options);
  TargetScores scores = RoomForScores(forward);
  const at::Tensor& losses = scores.losses;
  at::Tensor grad_losses;
  // The gradient of a weight mixes the targets, so it needs their factors
  // first.
  if (options.grad_losses && trained != nullptr) {
    for (const Chunk& chunk : chunks) {
      if (chunk.soft == nullptr)
        ScoreChunk(forward, chunk, scores, /*backward=*/false);
    }
    grad_losses = options.grad_losses(losses);
  }
  // The gradient gathers in `branch`, as later chunks still read `normed`.
  // Tokens that predict no target keep a gradient of zero.
  work.branch.zero_();
  const bool accumulate = pass.accumulate;
  for (const Chunk& chunk : chunks) {
    ScoreChunk(forward, chunk, scores, /*backward=*/true);
    ChunkBackward(forward, chunk, grad_losses);
    // Only the first chunk may replace the head's gradient.
    pass.accumulate = true;
  }
  pass.accumulate = accumulate;
  if (chunks.empty() && !accumulate && trained != nullptr)
    trained->gradient.zero_();
  work.normed.copy_(work.branch);
  if (options.grad_losses && trained == nullptr) {
    const at::Tensor factors =
        losses.new_zeros({pass.tokens()})
            .index_copy_(0, forward.logit_indices, options.grad_losses(losses));
    work.normed.mul_(factors.unsqueeze(1));
  }
  if (model_.logit_scale != 1) work.normed.mul_(model_.logit_scale);
  return scores;
}

std::vector<Decoder::Chunk> Decoder::ChunksOf(const ForwardResult& forward,
                                              const HeadOptions& options) {
  std::vector<Chunk> chunks;
  int64_t done = 0;
  const auto add_up_to = [&](int64_t end, const SoftTargets* soft) {
    // A teacher's logits take half of the room.
    const int64_t most = forward.pass.work.logits.size(0) / (soft ? 2 : 1);
    const int64_t count = end - done;
    const int64_t parts = kernels::DivideUp(count, most);
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t begin = count * part / parts;
      chunks.push_back({done + begin, count * (part + 1) / parts - begin, soft,
                        static_cast<float>(options.label_smoothing)});
    }
    done = end;
  };
  for (const SoftTargets& soft : options.soft_targets) {
    add_up_to(soft.first, nullptr);
    add_up_to(soft.first + soft.teacher.hidden_states.size(0), &soft);
  }
  add_up_to(forward.targets.size(0), nullptr);
  return chunks;
}

void Decoder::ScoreChunk(const ForwardResult& forward, const Chunk& chunk,
                         const TargetScores& scores, bool backward) const {
  const auto& [begin, size, soft, label_smoothing] = chunk;
  const Pass& pass = forward.pass;
  const at::Tensor input = pass.work.head_input.narrow(0, 0, size);
  const at::Tensor room = pass.work.logits.narrow(1, 0, model_.vocab_size);
  const at::Tensor logits = room.narrow(0, 0, size);
  const int64_t* targets = forward.targets.const_data_ptr<int64_t>() + begin;
  const auto softcap = static_cast<float>(model_.logit_softcap);
  // logits = input W^T, and loss = logsumexp(logits) - logits[target].
  forward.Enter(PhaseClock::kForward);
  SelectRows(pass.work.normed, forward.logit_indices.narrow(0, begin, size),
             input);
  ComputeLogits(pass, input, HeadRows(pass), logits);
  if (soft == nullptr) {
    device_.Run(
        kernels::CrossEntropyCall{.tokens = size,
                                  .vocab_size = model_.vocab_size,
                                  .logits = ValuesOf(logits),
                                  .stride = room.stride(0),
                                  .targets = targets,
                                  .losses = FloatsOf(scores.losses) + begin,
                                  .backward = backward,
                                  .softcap = softcap,
                                  .hits = FloatsOf(scores.hits) + begin,
                                  .label_smoothing = label_smoothing});
    return;
  }
  const Decoder& teacher = *soft->teacher.model;
  std::optional<AcquiredWeights> acquired;
  if (&teacher != this)
    acquired.emplace(*teacher.weights_, teacher.groups_.back(), kForward,
                     forward);
  const at::Tensor teacher_logits = room.narrow(0, size, size);
  const at::Tensor states =
      soft->teacher.hidden_states.narrow(0, begin - soft->first, size);
  if (soft->teacher.head_weight.defined()) {
    device_.Gemm(states, soft->teacher.head_weight.t(), teacher_logits);
  } else {
    teacher.ComputeLogits(pass, states, soft->teacher.head_rows,
                          teacher_logits);
  }
  device_.Run(kernels::DivergenceCall{
      .tokens = size,
      .vocab_size = model_.vocab_size,
      .logits = ValuesOf(logits),
      .teacher_logits = ValuesOf(teacher_logits),
      .stride = room.stride(0),
      .targets = targets,
      .losses = FloatsOf(scores.losses) + begin,
      .temperature = static_cast<float>(soft->temperature),
      .alpha = static_cast<float>(soft->alpha),
      .beta = static_cast<float>(soft->beta),
      .softcap = softcap,
      .teacher_softcap = static_cast<float>(teacher.model_.logit_softcap),
      .hits = FloatsOf(scores.hits) + begin,
      .label_smoothing = label_smoothing});
}

void Decoder::ChunkBackward(const ForwardResult& forward, const Chunk& chunk,
                            const at::Tensor& grad_losses) const {
  forward.Enter(PhaseClock::kBackward);
  const Pass& pass = forward.pass;
  const at::Tensor input = pass.work.head_input.narrow(0, 0, chunk.size);
  const at::Tensor grad_logits =
      pass.work.logits.narrow(0, 0, chunk.size).narrow(1, 0, model_.vocab_size);
  // Scaling the input and then its gradient costs less than scaling the
  // logits'.
  const auto scale_input = [&] {
    if (grad_losses.defined())
      input.mul_(grad_losses.narrow(0, chunk.begin, chunk.size).unsqueeze(1));
  };
  scale_input();
  const at::Tensor taken =
      modules_.head_rows.TakeGradient(pass, input, grad_logits);
  modules_.head.Backward(pass, input, grad_logits);
  modules_.head_rows.AddInputGradient(pass, taken, input);
  scale_input();
  pass.work.branch.index_copy_(
      0, forward.logit_indices.narrow(0, chunk.begin, chunk.size), input);
}

at::Tensor Decoder::LogitsOf(const ForwardResult& forward,
                             const at::Tensor& normed) const {
  const AcquiredWeights acquired(*weights_, groups_.back(), kForward, forward);
  at::Tensor logits =
      at::empty({normed.size(0), model_.vocab_size}, normed.options());
  ComputeLogits(forward.pass, normed, HeadRows(forward.pass), logits);
  return SoftCapInPlace(logits, model_.logit_softcap);
}

void Decoder::ComputeLogits(const Pass& pass, const at::Tensor& input,
                            const at::Tensor& head_rows,
                            const at::Tensor& logits) const {
  modules_.head.Forward(pass, input, logits);
  modules_.head_rows.Score(pass, input, head_rows, logits);
}

}  // namespace traind
