#ifndef WORKER_MODEL_PARAMETERS_H_
#define WORKER_MODEL_PARAMETERS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace traind {

// One of Hugging Face's tensors.
struct Parameter {
  std::string name;
  std::vector<int64_t> shape;
  // Fresh values are normal with this mean and deviation.
  double init_mean = 0;
  double init_deviation = 0;
  // Views into a bucket. Each starts on a block's border, and zeros fill the
  // rest of its last block.
  at::Tensor value;
  at::Tensor gradient;
};

// A model's parameters, laid out in a few flat fp32 buckets. Tied weights are
// one parameter. Declare them all, then call Allocate.
class Parameters {
 public:
  // The result lives as long as this object.
  Parameter* Declare(Parameter parameter);
  void Allocate(c10::Device device);

  const std::deque<Parameter>& all() const { return parameters_; }
  const std::vector<at::Tensor>& gradient_buckets() const { return gradients_; }
  int64_t CountElements() const;

 private:
  std::deque<Parameter> parameters_;
  std::vector<at::Tensor> gradients_;
};

}  // namespace traind

#endif  // WORKER_MODEL_PARAMETERS_H_
