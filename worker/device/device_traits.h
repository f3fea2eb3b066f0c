#ifndef WORKER_DEVICE_DEVICE_TRAITS_H_
#define WORKER_DEVICE_DEVICE_TRAITS_H_

#include <c10/core/ScalarType.h>

#include <cstdint>

namespace traind {

// The sizes of one call of Device::Attend.
struct AttentionShape {
  int64_t tokens;
  int64_t segments;
  int64_t longest_segment;
  int64_t num_heads;
  int64_t head_dim;
  at::ScalarType type;
  // Is true if the scores have a soft cap.
  bool capped = false;
};

// The sizes and limits of one kind of device. They are apart from Device
// because `trainctl plan` needs them on a machine that has no such device.
struct DeviceTraits {
  // Logits exist only for this many trained tokens at a time.
  int64_t head_chunk_fp32;
  int64_t head_chunk_bf16;
  // Products are fast only if a weight's rows are a multiple of this.
  int64_t gemm_row_multiple;
  // Is the widest head that kernels::HeadNormCall takes.
  int64_t widest_normed_head;
  // Is the most that kernels::DeltaRuleCall::workers should be.
  int64_t delta_rule_workers;
  // The workspace is allocated larger by this share, to save later growth.
  double workspace_headroom;
  // Is true if a product decodes all of a 4-bit factor before it multiplies.
  bool dequantizes_whole_matrices;

  // Returns the floats of `scratch` that Device::AttendBackward needs for each
  // token.
  int64_t (*attention_scratch_width)(const AttentionShape& shape);
  // Returns the most bytes that attention allocates for itself.
  int64_t (*attention_temporary_bytes)(const AttentionShape& shape);
};

extern const DeviceTraits kCpuTraits;
extern const DeviceTraits kGpuTraits;

// Returns true if LibTorch's flash attention serves such heads. It has no cap.
constexpr bool FlashAttentionTakes(at::ScalarType type, int64_t head_dim,
                                   bool capped) {
  return type == at::kBFloat16 && head_dim % 8 == 0 && head_dim <= 256 &&
         !capped;
}

// Where flash attention cannot serve, the weights exist for only this many
// queries at a time.
inline constexpr int64_t kPlainAttentionQueries = 256;

}  // namespace traind

#endif  // WORKER_DEVICE_DEVICE_TRAITS_H_
