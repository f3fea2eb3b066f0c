// Reads the 4-bit checkpoints that Transformers saves with bitsandbytes.
#ifndef WORKER_MODEL_BITSANDBYTES_H_
#define WORKER_MODEL_BITSANDBYTES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "kernels/four_bit.h"
#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/safetensors.h"

namespace traind {

// Returns "nf4" or "fp4".
const char* NameOf(kernels::QuantType type);

// Sets `model.quantization` from the config's `quantization_config`, if it has
// one. Every other kind of quantised checkpoint is a fault of `reader`.
void ReadQuantizationConfig(ConfigReader& reader, Architecture& model);

// Returns true if the stored tensor `name` holds 4-bit codes.
bool IsFourBit(const std::string& name, const StoredTensors& stored);

// One stored 4-bit matrix. It consists of several tensors: the codes, the
// scales, and a description.
class FourBitTensor {
 public:
  // Takes the tensors of the matrix `name` out of `stored`. The error names one
  // that is missing or does not fit the others.
  static absl::StatusOr<FourBitTensor> Extract(const std::string& name,
                                               StoredTensors& stored);

  kernels::QuantType type() const { return type_; }
  // Is [out_features, in_features].
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t elements() const { return shape_[0] * shape_[1]; }

  // Writes the blocks of all elements. Scales that were themselves quantised
  // ("double quantisation") become the fp32 numbers that they stand for.
  void ReadBlocks(kernels::FourBitBlock* blocks) const;

 private:
  struct NestedScales {
    int64_t block_size;
    float offset;
    StoredTensor absmax, quant_map;
  };

  FourBitTensor() = default;
  float AbsmaxOf(int64_t block) const;

  kernels::QuantType type_{};
  std::vector<int64_t> shape_;
  int64_t block_size_ = 0;
  StoredTensor codes_, absmax_;
  std::optional<NestedScales> nested_;
};

}  // namespace traind

#endif  // WORKER_MODEL_BITSANDBYTES_H_
