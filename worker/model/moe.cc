// Runs a mixture of experts. Each of a token's choices gets a row, and the rows
// are sorted by expert. No expert has a limit, so no token is dropped.

#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

#include "worker/device/memory.h"
#include "worker/model/expert_linear.h"
#include "worker/model/sublayer.h"

namespace traind {
namespace {

enum Saved {
  // Holds the router's logits, and then the shared expert's. The backward pass
  // replaces them by their gradients.
  kLogits,
  kProbabilities,
  // These two are [tokens, choices]. They hold the expert and the row of each.
  kExpertOfChoice,
  kRowOfChoice,
  // These have a row for each choice. The first two have one column.
  kTokenOfRow,
  kWeightOfRow,
  kUp,
  kSharedWeight,
  kSharedUp,
};

enum Scratch {
  // Holds the experts' inputs or outputs, or the gradients of those.
  kRows,
  kActivated,
  kSharedActivated,
  kGradInput,
};

class Moe : public Sublayer {
 public:
  using Role = Projection::Role;

  Moe(const MoeSpec& spec, const Architecture& model, int layer,
      Parameters& parameters)
      : spec_(spec),
        router_(DeclareLinear(model, layer, Role::kRouter, parameters)),
        up_(model, layer, Role::kExpertsUp, parameters),
        down_(model, layer, Role::kExpertsDown, parameters) {
    if (!has_shared_expert()) return;
    shared_up_ = DeclareLinear(model, layer, Role::kUp, parameters);
    shared_down_ = DeclareLinear(model, layer, Role::kDown, parameters);
  }

  // A weight scales the input of the down projection, which is narrower than
  // its output.
  void Forward(Pass& pass, SublayerTensors& own) const override {
    Recompute(pass, own);
    const at::Tensor& result = pass.work.branch;
    if (has_shared_expert()) {
      ActivateShared(pass, own, /*backward=*/false);
      shared_down_.Forward(pass, own.scratch[kSharedActivated], result);
    }
    ActivateExperts(pass, own, /*backward=*/false);
    down_.Forward(pass, own.starts, own.scratch[kActivated],
                  own.scratch[kRows]);
    SumRows(pass, own, has_shared_expert() ? result : at::Tensor(), result);
  }

  void Recompute(Pass& pass, SublayerTensors& own) const override {
    Route(pass, own);
    up_.Forward(pass, own.starts, Spread(own, pass.work.normed),
                own.saved[kUp]);
    if (has_shared_expert())
      shared_up_.Forward(pass, pass.work.normed, own.saved[kSharedUp]);
  }

  void Backward(const Pass& pass, SublayerTensors& own,
                bool /*needs_grad_input*/) const override {
    const at::Tensor& input = pass.work.normed;
    const at::Tensor& activated = own.scratch[kActivated];
    const at::Tensor rows = Spread(own, pass.work.branch);
    down_.InputGradient(pass, own.starts, rows, activated);
    ActivateExperts(pass, own, /*backward=*/true);
    down_.AddGradients(pass, own.starts, activated, rows);
    up_.AddGradients(pass, own.starts, Spread(own, input), own.saved[kUp]);
    up_.InputGradient(pass, own.starts, own.saved[kUp], rows);

    const at::Tensor& grad_input = own.scratch[kGradInput];
    const auto pass_back = [&](const Linear& linear, const at::Tensor& gradient,
                               bool accumulate) {
      linear.BeginBackward(pass, gradient);
      linear.AddGradients(pass, input, gradient);
      linear.InputGradient(pass, gradient, grad_input, accumulate);
    };
    if (has_shared_expert()) {
      SharedDownBackward(pass, own);
      pass_back(shared_up_, own.saved[kSharedUp], /*accumulate=*/false);
    }
    RouteBackward(pass, own);
    pass_back(router_, own.saved[kLogits], has_shared_expert());
    SumRows(pass, own, grad_input, input);
  }

  std::vector<Linear*> linears() override {
    if (!has_shared_expert()) return {&router_};
    return {&router_, &shared_up_, &shared_down_};
  }

 private:
  bool has_shared_expert() const { return spec_.shared_expert_size > 0; }

  at::Tensor ExpertLogits(const SublayerTensors& own) const {
    return own.saved[kLogits].slice(1, 0, spec_.num_experts);
  }
  at::Tensor SharedWeight(const SublayerTensors& own) const {
    return own.saved[kLogits]
        .slice(1, spec_.num_experts)
        .to(at::kFloat)
        .sigmoid();
  }

  void Route(Pass& pass, SublayerTensors& own) const {
    router_.Forward(pass, pass.work.normed, own.saved[kLogits]);
    at::Tensor& probabilities = own.saved[kProbabilities];
    at::_softmax_out(probabilities, ExpertLogits(own).to(at::kFloat), 1,
                     /*half_to_float=*/false);
    const auto [weights, experts] =
        probabilities.topk(spec_.num_experts_per_tok, 1);
    if (spec_.norm_topk_prob) weights.div_(weights.sum(1, /*keepdim=*/true));
    own.saved[kExpertOfChoice].copy_(experts);

    // The host waits here, because it must know the size of each product.
    const at::Tensor host = experts.cpu().contiguous();
    const std::span choices(host.const_data_ptr<int64_t>(), host.numel());
    pass.balancer.Record(probabilities, choices);
    SortByExpert(pass, choices, own);
    own.saved[kWeightOfRow].index_copy_(0, own.saved[kRowOfChoice].flatten(),
                                        weights.reshape({-1, 1}));
    if (has_shared_expert()) own.saved[kSharedWeight].copy_(SharedWeight(own));
  }

  // An expert's rows keep the order of their tokens.
  void SortByExpert(const Pass& pass, std::span<const int64_t> choices,
                    SublayerTensors& own) const {
    own.starts.assign(spec_.num_experts + 1, 0);
    for (const int64_t expert : choices) ++own.starts[expert + 1];
    std::partial_sum(own.starts.begin(), own.starts.end(), own.starts.begin());
    std::vector<int64_t> next = own.starts;
    const int64_t count = std::ssize(choices);
    std::vector<int64_t> both(2 * count);
    for (int64_t choice = 0; choice < count; ++choice) {
      const int64_t row = both[choice] = next[choices[choice]]++;
      both[count + row] = choice / spec_.num_experts_per_tok;
    }
    const at::Tensor sent =
        Upload(at::tensor(both, at::kLong), pass.device.place());
    own.saved[kRowOfChoice].flatten().copy_(sent.slice(0, 0, count));
    own.saved[kTokenOfRow].flatten().copy_(sent.slice(0, count));
  }

  // Follows the backward activations, which leave the weights' gradients.
  void RouteBackward(const Pass& pass, SublayerTensors& own) const {
    const at::Tensor& probabilities = own.saved[kProbabilities];
    const at::Tensor& experts = own.saved[kExpertOfChoice];
    const at::Tensor grad_chosen =
        own.saved[kWeightOfRow]
            .index_select(0, own.saved[kRowOfChoice].flatten())
            .view_as(experts);
    if (spec_.norm_topk_prob) {
      const at::Tensor chosen = probabilities.gather(1, experts);
      const at::Tensor sum = chosen.sum(1, /*keepdim=*/true);
      grad_chosen
          .sub_(grad_chosen.mul(chosen).sum(1, /*keepdim=*/true).div_(sum))
          .div_(sum);
    }
    ExpertLogits(own).copy_(at::_softmax_backward_data(
        pass.balancer.gradient().scatter_add(1, experts, grad_chosen),
        probabilities, 1, at::kFloat));
    if (!has_shared_expert()) return;
    const at::Tensor weight = SharedWeight(own);
    own.saved[kLogits]
        .slice(1, spec_.num_experts)
        .copy_(
            weight.neg().add_(1).mul_(weight).mul_(own.saved[kSharedWeight]));
  }

  // Leaves the gradient of the shared expert's up projection in its place.
  void SharedDownBackward(const Pass& pass, SublayerTensors& own) const {
    const at::Tensor& grad_output = pass.work.branch;
    const at::Tensor& activated = own.scratch[kSharedActivated];
    shared_down_.BeginBackward(pass, grad_output);
    shared_down_.InputGradient(pass, grad_output, activated);
    ActivateShared(pass, own, /*backward=*/true);
    if (pass.recompute) shared_down_.Recompute(pass, activated);
    shared_down_.AddGradients(pass, activated, grad_output);
  }

  // Copies each token's vector to its rows, and returns those.
  static at::Tensor Spread(SublayerTensors& own, const at::Tensor& by_token) {
    return at::index_select_out(own.scratch[kRows], by_token, 0,
                                own.saved[kTokenOfRow].flatten());
  }

  void SumRows(const Pass& pass, const SublayerTensors& own,
               const at::Tensor& addend, const at::Tensor& output) const {
    pass.device.Run(kernels::SumRowsCall{
        .tokens = pass.tokens(),
        .width = output.size(1),
        .count = spec_.num_experts_per_tok,
        .rows = own.saved[kRowOfChoice].const_data_ptr<int64_t>(),
        .input = ValuesOf(own.scratch[kRows]),
        .addend = ValuesOf(addend),
        .output = ValuesOf(output)});
  }

  void ActivateExperts(const Pass& pass, const SublayerTensors& own,
                       bool backward) const {
    Activate(pass, own.saved[kUp], own.saved[kWeightOfRow],
             own.scratch[kActivated], backward);
  }
  void ActivateShared(const Pass& pass, const SublayerTensors& own,
                      bool backward) const {
    Activate(pass, own.saved[kSharedUp], own.saved[kSharedWeight],
             own.scratch[kSharedActivated], backward);
  }
  void Activate(const Pass& pass, const at::Tensor& up,
                const at::Tensor& weights, const at::Tensor& activated,
                bool backward) const {
    pass.device.Run(kernels::ActivateCall{.tokens = activated.size(0),
                                          .width = activated.size(1),
                                          .kind = spec_.activation,
                                          .gated = true,
                                          .backward = backward,
                                          .input = ValuesOf(up),
                                          .output = ValuesOf(activated),
                                          .scales = FloatsOf(weights)});
  }

  const MoeSpec& spec_;
  Linear router_;
  ExpertLinear up_, down_;
  Linear shared_up_, shared_down_;
};

}  // namespace

SublayerBuffers BuffersOf(const MoeSpec& spec, const Architecture& model,
                          const WorkspaceShape& shape) {
  const int64_t tokens = shape.tokens, choices = spec.num_experts_per_tok;
  const int64_t rows = tokens * choices;
  const int64_t shared = spec.shared_expert_size > 0 ? 1 : 0;
  // An adapter's B is regrouped, and has its gradient beside it.
  const int64_t adapter_bytes =
      8 * model.lora.rank * spec.num_experts *
      std::max(4 * spec.intermediate_size, model.hidden_size);
  return {.saved = {{tokens, spec.num_experts + shared, shape.type},
                    {tokens, spec.num_experts},
                    {tokens, choices, at::kLong},
                    {tokens, choices, at::kLong},
                    {rows, 1, at::kLong},
                    {rows, 1},
                    {rows, 2 * spec.intermediate_size, shape.type},
                    {tokens, shared},
                    {tokens, 2 * spec.shared_expert_size, shape.type}},
          .scratch = {{rows, model.hidden_size, shape.type},
                      {rows, spec.intermediate_size, shape.type},
                      {tokens, spec.shared_expert_size, shape.type},
                      {tokens, shape.training() ? model.hidden_size : 0,
                       shape.type}},
          .temporary_bytes = 12 * tokens * spec.num_experts + adapter_bytes};
}

std::unique_ptr<Sublayer> CreateSublayer(const MoeSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters) {
  return std::make_unique<Moe>(spec, model, layer, parameters);
}

}  // namespace traind
