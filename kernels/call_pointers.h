// Lists the pointers of each call, for code that moves a call to other memory.
// The tests on the fake GPU crash if a list leaves one out.
#ifndef KERNELS_CALL_POINTERS_H_
#define KERNELS_CALL_POINTERS_H_

#include "kernels/dropout.h"
#include "kernels/layers.h"
#include "kernels/sums.h"
#include "kernels/update.h"

namespace traind::kernels {

// Each overload calls `visit` with a reference to every pointer of its second
// argument, including the null ones.
template <typename T>
void ForEachPointer(auto& visit, T*& pointer) {
  visit(pointer);
}
void ForEachPointer(auto& visit, Values& values) { visit(values.data); }
void ForEachPointer(auto& visit, Heads& heads) { visit(heads.values.data); }

void ForEachOf(auto& visit, auto&... fields) {
  (ForEachPointer(visit, fields), ...);
}

void ForEachPointer(auto& visit, NormCall& call) {
  ForEachOf(visit, call.input, call.previous, call.branch, call.weight,
            call.bias, call.output, call.mean_rstd);
}
void ForEachPointer(auto& visit, NormBackwardCall& call) {
  ForEachOf(visit, call.input, call.weight, call.mean_rstd, call.grad_output,
            call.grad_residual, call.grad_branch, call.partial_sums);
}
void ForEachPointer(auto& visit, ActivateCall& call) {
  ForEachOf(visit, call.input, call.output, call.scales);
}
void ForEachPointer(auto& visit, SumRowsCall& call) {
  ForEachOf(visit, call.rows, call.input, call.addend, call.output);
}
void ForEachPointer(auto& visit, ConvolutionCall& call) {
  ForEachOf(visit, call.positions, call.input, call.weight, call.output,
            call.partial_sums);
}
void ForEachPointer(auto& visit, DeltaRuleCall& call) {
  ForEachOf(visit, call.cu_seqlens, call.query, call.key, call.value,
            call.output, call.log_decay, call.beta, call.states,
            call.running_state, call.grad_query, call.grad_key, call.grad_value,
            call.scratch);
}
void ForEachPointer(auto& visit, RopeCall& call) {
  ForEachOf(visit, call.heads, call.rope_cos_sin);
}
void ForEachPointer(auto& visit, HeadNormCall& call) {
  ForEachOf(visit, call.heads, call.saved, call.weight, call.rope_cos_sin,
            call.partial_sums);
}
void ForEachPointer(auto& visit, CrossEntropyCall& call) {
  ForEachOf(visit, call.logits, call.targets, call.losses, call.hits);
}
void ForEachPointer(auto& visit, DivergenceCall& call) {
  ForEachOf(visit, call.logits, call.teacher_logits, call.targets, call.losses,
            call.hits);
}
void ForEachPointer(auto& visit, NoiseCall& call) {
  ForEachOf(visit, call.values, call.token_keys, call.lengths);
}
void ForEachPointer(auto& visit, CachedAttentionCall& call) {
  ForEachOf(visit, call.slots, call.positions, call.query, call.output,
            call.keys, call.values, call.scratch);
}
void ForEachPointer(auto& visit, DequantizeCall& call) {
  ForEachOf(visit, call.blocks, call.output);
}
void ForEachPointer(auto& visit, SumRunsCall& call) {
  ForEachOf(visit, call.values, call.starts, call.sums);
}
void ForEachPointer(auto& visit, DropoutCall& call) {
  ForEachOf(visit, call.values, call.token_keys);
}
void ForEachPointer(auto& visit, Segment& segment) {
  ForEachOf(visit, segment.exact, segment.rounded, segment.gradients,
            segment.state, segment.old_squares, segment.new_squares);
}
void ForEachPointer(auto& visit, UpdateCall& call) {
  ForEachOf(visit, call.segments);
}

}  // namespace traind::kernels

#endif  // KERNELS_CALL_POINTERS_H_
