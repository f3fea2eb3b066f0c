#include "worker/model/sublayer.h"

namespace traind {
namespace {

// Holds the output of the up projection. In a gated MLP, each row has the gate
// values first and the up values second. The activation is not saved, because
// it is cheap to compute again.
constexpr int kSavedUp = 0;
constexpr int kScratchActivated = 0;

class Mlp : public Sublayer {
 public:
  Mlp(const MlpSpec& spec, const Architecture& model, int layer,
      Parameters& parameters)
      : spec_(spec),
        up_(DeclareLinear(model, layer, Projection::Role::kUp, parameters)),
        down_(
            DeclareLinear(model, layer, Projection::Role::kDown, parameters)) {}

  void Forward(Pass& pass, SublayerTensors& own) const override {
    Recompute(pass, own);
    Activate(pass, own, /*backward=*/false);
    down_.Forward(pass, own.scratch[kScratchActivated], pass.work.branch);
  }

  void Recompute(Pass& pass, SublayerTensors& own) const override {
    up_.Forward(pass, pass.work.normed, own.saved[kSavedUp]);
  }

  void Backward(const Pass& pass, SublayerTensors& own,
                bool needs_grad_input) const override {
    const at::Tensor& grad_output = pass.work.branch;
    const at::Tensor& activated = own.scratch[kScratchActivated];
    // grad_activated = grad_output W_down, which overwrites `activated`.
    down_.BeginBackward(pass, grad_output);
    down_.InputGradient(pass, grad_output, activated);
    // One kernel overwrites `up` with its gradient, and restores `activated`.
    Activate(pass, own, /*backward=*/true);
    // The adapter of the down projection could not be recomputed before now.
    if (pass.recompute) down_.Recompute(pass, activated);
    // grad_W_down += grad_output^T activated.
    down_.AddGradients(pass, activated, grad_output);
    up_.Backward(pass, pass.work.normed, own.saved[kSavedUp], needs_grad_input);
  }

  std::vector<Linear*> linears() override { return {&up_, &down_}; }

 private:
  void Activate(const Pass& pass, const SublayerTensors& own,
                bool backward) const {
    pass.device.Run(kernels::ActivateCall{
        .tokens = pass.tokens(),
        .width = spec_.intermediate_size,
        .kind = spec_.activation,
        .gated = spec_.gated(),
        .backward = backward,
        .input = ValuesOf(own.saved[kSavedUp]),
        .output = ValuesOf(own.scratch[kScratchActivated])});
  }

  const MlpSpec& spec_;
  Linear up_, down_;
};

}  // namespace

SublayerBuffers BuffersOf(const MlpSpec& spec, const Architecture& /*model*/,
                          const WorkspaceShape& shape) {
  const int64_t width = spec.intermediate_size;
  return {.saved = {{shape.tokens, (spec.gated() ? 2 : 1) * width, shape.type}},
          .scratch = {{shape.tokens, width, shape.type}}};
}

std::unique_ptr<Sublayer> CreateSublayer(const MlpSpec& spec,
                                         const Architecture& model, int layer,
                                         Parameters& parameters) {
  return std::make_unique<Mlp>(spec, model, layer, parameters);
}

}  // namespace traind
