#ifndef WORKER_MODEL_TRAINABLE_TOKENS_H_
#define WORKER_MODEL_TRAINABLE_TOKENS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// Holds trained rows that replace some tokens' rows of a frozen table, as
// PEFT's TrainableTokens do. The table itself never changes, so it may stay
// packed and in bf16. Without tokens, every method does nothing.
class TrainableTokens {
 public:
  TrainableTokens() = default;
  // Declares the rows for the table of `module`.
  TrainableTokens(const std::string& module, const std::vector<int32_t>& ids,
                  int64_t width, Parameters& parameters);

  // Comes before any pass.
  void Prepare(c10::Device device);
  // Is null if there are no tokens.
  Parameter* rows() const { return rows_; }
  // Is undefined if there are no tokens.
  at::Tensor values() const {
    return rows_ != nullptr ? rows_->value : at::Tensor();
  }

  // These serve the embeddings. Find appends, for each token of a batch that
  // has a row here, its index in the batch and its row. The other two take
  // those lists on the device.
  void Find(const std::vector<int64_t>& tokens, std::vector<int64_t>& indices,
            std::vector<int64_t>& rows) const;
  // Corrects the looked-up rows in `branch`, and overwrites `normed`.
  void Embed(const Pass& pass, const at::Tensor& indices,
             const at::Tensor& rows) const;
  // Adds from `grad_residual` to the rows' gradient, and overwrites `output`.
  void EmbedBackward(const Pass& pass, const at::Tensor& indices,
                     const at::Tensor& rows) const;

  // These serve the head. Score follows the frozen head's forward pass, and
  // replaces the tokens' logits by those of `rows`, unless that is undefined.
  void Score(const Pass& pass, const at::Tensor& input, const at::Tensor& rows,
             const at::Tensor& logits) const;
  // Precedes the frozen head's backward pass. It adds to the rows' gradient,
  // and moves the tokens' columns out of `grad_logits` into its result.
  at::Tensor TakeGradient(const Pass& pass, const at::Tensor& input,
                          const at::Tensor& grad_logits) const;
  // Follows that pass, and adds what those columns give to `grad_input`.
  void AddInputGradient(const Pass& pass, const at::Tensor& taken,
                        const at::Tensor& grad_input) const;

 private:
  // Returns the ids, repeated for each row of `logits`.
  at::Tensor ColumnsIn(const at::Tensor& logits) const {
    return ids_.expand({logits.size(0), ids_.size(0)});
  }

  Parameter* rows_ = nullptr;
  at::Tensor ids_;
  absl::flat_hash_map<int64_t, int64_t> row_of_token_;
};

}  // namespace traind

#endif  // WORKER_MODEL_TRAINABLE_TOKENS_H_
