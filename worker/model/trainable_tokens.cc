#include "worker/model/trainable_tokens.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/tensor.h>

#include "worker/model/config/architecture.h"

namespace traind {

TrainableTokens::TrainableTokens(const std::string& module,
                                 const std::vector<int32_t>& ids, int64_t width,
                                 Parameters& parameters) {
  if (ids.empty()) return;
  // Weight decay draws the rest of an adapter toward the base model, but it
  // would draw these toward zero, and away from the table's frozen rows.
  rows_ = parameters.Declare({.name = TokenRowsTensorName(module),
                              .shape = {std::ssize(ids), width},
                              .decays = false});
  ids_ = at::tensor(std::vector<int64_t>(ids.begin(), ids.end()), at::kLong);
  for (size_t row = 0; row < ids.size(); ++row) row_of_token_[ids[row]] = row;
}

void TrainableTokens::Prepare(c10::Device device) {
  if (rows_ != nullptr) ids_ = ids_.to(device);
}

void TrainableTokens::Find(const std::vector<int64_t>& tokens,
                           std::vector<int64_t>& indices,
                           std::vector<int64_t>& rows) const {
  if (rows_ == nullptr) return;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const auto found = row_of_token_.find(tokens[i]);
    if (found == row_of_token_.end()) continue;
    indices.push_back(i);
    rows.push_back(found->second);
  }
}

void TrainableTokens::Embed(const Pass& pass, const at::Tensor& indices,
                            const at::Tensor& rows) const {
  if (rows.numel() == 0) return;
  at::Tensor selected = pass.work.normed.narrow(0, 0, rows.numel());
  at::index_select_out(selected, rows_->value, 0, rows);
  pass.work.branch.index_copy_(0, indices, selected);
}

void TrainableTokens::EmbedBackward(const Pass& pass, const at::Tensor& indices,
                                    const at::Tensor& rows) const {
  if (rows.numel() == 0) return;
  at::Tensor selected = pass.work.output.narrow(0, 0, rows.numel());
  at::index_select_out(selected, pass.work.grad_residual, 0, indices);
  rows_->gradient.index_add_(0, rows, selected);
}

void TrainableTokens::Score(const Pass& pass, const at::Tensor& input,
                            const at::Tensor& rows,
                            const at::Tensor& logits) const {
  if (!rows.defined()) return;
  const at::Tensor own =
      at::empty({input.size(0), ids_.size(0)}, logits.options());
  pass.device.Gemm(input, rows.t(), own);
  logits.scatter_(1, ColumnsIn(logits), own);
}

at::Tensor TrainableTokens::TakeGradient(const Pass& pass,
                                         const at::Tensor& input,
                                         const at::Tensor& grad_logits) const {
  if (rows_ == nullptr) return {};
  // Unlike index_select, gather does not first copy a view of all the logits.
  at::Tensor taken = grad_logits.gather(1, ColumnsIn(grad_logits));
  grad_logits.scatter_(1, ColumnsIn(grad_logits), 0);
  pass.device.Gemm(taken.t(), input, rows_->gradient,
                   {.accumulate = pass.accumulate});
  return taken;
}

void TrainableTokens::AddInputGradient(const Pass& pass,
                                       const at::Tensor& taken,
                                       const at::Tensor& grad_input) const {
  if (rows_ == nullptr) return;
  pass.device.Gemm(taken, rows_->value, grad_input, {.accumulate = true});
}

}  // namespace traind
