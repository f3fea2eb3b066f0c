#ifndef WORKER_MODEL_LORA_LAYERS_H_
#define WORKER_MODEL_LORA_LAYERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "worker/model/parameters.h"
#include "worker/model/pass.h"

namespace traind {

// One projection's LoRA matrices.
struct LoraLayer {
  // A is [rank, in_features], and B is [out_features, rank].
  Parameter* a;
  Parameter* b;
  // Is where the projection's output starts among those of its Linear.
  int64_t first_column = 0;
  uint32_t dropout_site = 0;
};

// The adapters of projections that share an input. Each adds inner B^T to its
// projection's output, where inner = scale dropout(input) A^T.
//
// Their inner values lie side by side, so all the A matrices act as one in
// three products. With dropout each adapter sees another input, as in PEFT, and
// has products of its own.
struct LoraLayers {
  // Computes the inner values, which the backward pass reads again.
  void Project(const Pass& pass, const at::Tensor& input) const;
  // Computes output += inner B^T, after Project.
  void Expand(const Pass& pass, const at::Tensor& output) const;

  // Computes the inner values' gradients, which the next two read.
  void BeginBackward(const Pass& pass, const at::Tensor& grad_output) const;
  // Computes grad_B += grad_output^T inner, and grad_A += grad_inner^T input.
  void AddGradients(const Pass& pass, const at::Tensor& input,
                    const at::Tensor& grad_output) const;
  // Computes grad_input += dropout(grad_inner A).
  void InputGradient(const Pass& pass, const at::Tensor& grad_input) const;

  std::vector<LoraLayer> all;
  double scale = 0;
  double dropout = 0;
  // The inner values are kept in this layer's `lora_hidden`, from this column
  // on.
  int layer = 0;
  int64_t first_inner_column = 0;
};

}  // namespace traind

#endif  // WORKER_MODEL_LORA_LAYERS_H_
