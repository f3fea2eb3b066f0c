#include "worker/device/device_traits.h"

#include <algorithm>
#include <limits>

#include "kernels/attention.h"
#include "kernels/layers.h"

namespace traind {
namespace {

int64_t None(const AttentionShape& /*shape*/) { return 0; }

// Each query head has fp32 sums of its own for the keys and for the values.
int64_t CpuAttentionScratchWidth(const AttentionShape& shape) {
  return 2 * shape.num_heads *
         kernels::AttentionBackwardCall::PaddedWidth(shape.head_dim);
}

// Flash attention allocates its results, and an fp32 sum with 128 more rows for
// each segment. The plain form makes some copies of one segment's heads, and of
// the weights of a block of its queries.
int64_t TorchAttentionBytes(const AttentionShape& shape) {
  const int64_t width = shape.num_heads * shape.head_dim;
  if (FlashAttentionTakes(shape.type, shape.head_dim, shape.capped))
    return (14 * shape.tokens + 512 * shape.segments) * width;
  const int64_t queries =
      std::min(shape.longest_segment, kPlainAttentionQueries);
  return shape.longest_segment *
         ((shape.capped ? 20 : 16) * shape.num_heads * queries + 20 * width);
}

}  // namespace

constinit const DeviceTraits kCpuTraits = {
    .head_chunk_fp32 = 256,
    .head_chunk_bf16 = 512,
    .gemm_row_multiple = 1,
    .widest_normed_head = std::numeric_limits<int64_t>::max(),
    .delta_rule_workers = 0,
    // Pages that are never touched cost nothing.
    .workspace_headroom = 0.25,
    .dequantizes_whole_matrices = false,
    .attention_scratch_width = CpuAttentionScratchWidth,
    .attention_temporary_bytes = None};

constinit const DeviceTraits kGpuTraits = {
    .head_chunk_fp32 = 4096,
    .head_chunk_bf16 = 4096,
    // cuBLAS's fast kernels need sizes that are multiples of 16 bytes.
    .gemm_row_multiple = 8,
    .widest_normed_head = kernels::HeadNormCall::kWidestOnCuda,
    // That is one for each multiprocessor of the largest cards.
    .delta_rule_workers = 160,
    .workspace_headroom = 0,
    .dequantizes_whole_matrices = true,
    .attention_scratch_width = None,
    .attention_temporary_bytes = TorchAttentionBytes};

}  // namespace traind
