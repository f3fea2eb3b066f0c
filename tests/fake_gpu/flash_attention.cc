// Stands in for CUDA's variable-length flash attention. It demands what that
// does, also where that would go wrong in silence, allocates as much, and runs
// the reference.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <map>
#include <string>
#include <vector>

#include "kernels/reference.h"
#include "tests/fake_gpu/tensors.h"
#include "tests/fake_gpu/trace.h"

namespace traind::fake_gpu {
namespace {

kernels::Heads CheckedHeads(const at::Tensor& tensor) {
  const at::Tensor host = OnHost(tensor);
  TORCH_CHECK(host.dim() == 3 && host.scalar_type() == at::kBFloat16,
              "flash attention takes [tokens, heads, width] in bf16");
  TORCH_CHECK(host.size(2) % 8 == 0 && host.size(2) <= 256,
              "flash attention's width is a multiple of 8, up to 256");
  TORCH_CHECK(host.stride(2) == 1 && host.stride(1) % 8 == 0 &&
                  host.stride(0) % 8 == 0 &&
                  reinterpret_cast<uintptr_t>(host.data_ptr()) % 16 == 0,
              "flash attention reads each head in aligned runs of 16 bytes");
  return {
      {host.data_ptr(), true}, host.size(1), host.stride(0), host.stride(1)};
}

// What the forward and the backward operator share. Arguments go by name, as
// versions of PyTorch add some.
class Flash {
 public:
  Flash(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
    const std::vector<c10::Argument>& names = op.schema().arguments();
    for (size_t i = 0; i < names.size(); ++i)
      arguments_[names[i].name()] = torch::jit::peek(stack, i, names.size());
    torch::jit::drop(stack, names.size());

    const at::Tensor cu_seqlens = OnHost(Tensor("cum_seq_q"));
    TORCH_CHECK(cu_seqlens.scalar_type() == at::kInt &&
                    cu_seqlens.is_contiguous() &&
                    cu_seqlens.equal(OnHost(Tensor("cum_seq_k"))),
                "flash attention's offsets are contiguous int32");
    offsets_ = cu_seqlens.to(at::kLong);
    TORCH_CHECK(offsets_[0].item<int64_t>() == 0 &&
                    offsets_[-1].item<int64_t>() == Tensor("query").size(0),
                "flash attention's offsets must cover all tokens");
    const auto longest = offsets_.diff().max().item<int64_t>();
    TORCH_CHECK(arguments_.at("max_q").toInt() >= longest &&
                    arguments_.at("max_k").toInt() >= longest,
                "flash attention would skip the end of the longest example");
    TORCH_CHECK(Tensor("query").size(1) % Tensor("key").size(1) == 0);
    TORCH_CHECK(arguments_.at("is_causal").toBool(), "the stand-in is causal");
  }

  const at::Tensor& Tensor(const std::string& name) const {
    return arguments_.at(name).toTensor();
  }
  int64_t examples() const { return offsets_.numel() - 1; }

  // The masks of dropout follow from the seed in `state`.
  kernels::AttentionCall Call(const at::Tensor& output,
                              const at::Tensor& logsumexp,
                              const at::Tensor& state) {
    const at::Tensor& query = Tensor("query");
    const uint64_t seed = OnHost(state).item<int64_t>();
    for (int64_t token = 0; token < query.size(0); ++token)
      token_keys_.push_back(seed + token * 0x9E3779B97F4A7C15);
    TORCH_CHECK(logsumexp.is_contiguous() &&
                logsumexp.size(0) == query.size(1) &&
                logsumexp.size(1) == query.size(0));
    const c10::IValue& left = arguments_.at("window_size_left");
    return {.cu_seqlens = offsets_.const_data_ptr<int64_t>(),
            .segments = examples(),
            .head_dim = query.size(2),
            .window = left.isNone() ? 0 : left.toInt() + 1,
            .query = CheckedHeads(query),
            .key = CheckedHeads(Tensor("key")),
            .value = CheckedHeads(Tensor("value")),
            .output = CheckedHeads(output),
            .logsumexp = OnHost(logsumexp).data_ptr<float>(),
            .dropout = {.token_keys = token_keys_.data(),
                        .rate = static_cast<float>(
                            arguments_.at("dropout_p").toDouble())},
            .scale = static_cast<float>(arguments_.at("scale").toDouble())};
  }

 private:
  std::map<std::string, c10::IValue> arguments_;
  at::Tensor offsets_;
  std::vector<uint64_t> token_keys_;
};

at::Tensor EmptyLike(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.options());
}

void Forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Flash flash(op, *stack);
  const at::Tensor& query = flash.Tensor("query");
  Record({"attention", "forward", query.sizes().vec()});
  const at::Tensor output = EmptyLike(query);
  const at::Tensor logsumexp = at::empty({query.size(1), query.size(0)},
                                         query.options().dtype(at::kFloat));
  // Like CUDA's generator, this one moves on with each use.
  at::Generator generator =
      at::globalContext().defaultGenerator(query.device());
  const uint64_t seed = generator.current_seed();
  generator.set_current_seed(seed + 1);
  const at::Tensor state = at::empty({}, query.options().dtype(at::kLong))
                               .fill_(static_cast<int64_t>(seed));
  kernels::reference::Attend(flash.Call(output, logsumexp, state));
  const at::Tensor nothing = at::empty({0}, query.options());
  torch::jit::push(*stack, output, logsumexp, state, nothing, nothing);
}

void Backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Flash flash(op, *stack);
  const at::Tensor& query = flash.Tensor("query");
  Record({"attention", "backward", query.sizes().vec()});
  const at::Tensor grad_output = flash.Tensor("grad_out").contiguous();
  const at::Tensor output = flash.Tensor("out").contiguous();
  const at::Tensor grad_query = EmptyLike(query);
  const at::Tensor grad_key = EmptyLike(flash.Tensor("key"));
  const at::Tensor grad_value = EmptyLike(flash.Tensor("value"));

  // Only their sizes matter: the fp32 sums of the queries' gradient and of each
  // softmax's, and the keys' and values' gradients for each head of queries.
  const int64_t width = query.size(2);
  std::vector<at::Tensor> temporaries = {
      at::empty({query.size(0) + 128 * flash.examples(), query.size(1),
                 kernels::RoundUp(width, width <= 128 ? 32 : 64) + 1},
                query.options().dtype(at::kFloat))};
  if (grad_key.size(1) != query.size(1))
    temporaries.insert(temporaries.end(), {EmptyLike(query), EmptyLike(query)});

  kernels::reference::AttendBackward(
      {flash.Call(output, flash.Tensor("logsumexp"), flash.Tensor("rng_state")),
       CheckedHeads(grad_output), CheckedHeads(grad_query),
       CheckedHeads(grad_key), CheckedHeads(grad_value)});
  torch::jit::push(*stack, grad_query, grad_key, grad_value);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_flash_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<&Forward>());
  library.impl("_flash_attention_backward",
               torch::CppFunction::makeFromBoxedFunction<&Backward>());
}

}  // namespace
}  // namespace traind::fake_gpu
