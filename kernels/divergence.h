#ifndef KERNELS_DIVERGENCE_H_
#define KERNELS_DIVERGENCE_H_

#include <cstdint>

#include "kernels/values.h"

namespace traind::kernels {

// Overwrites `losses` with each token's loss against a teacher. With p and q as
// the softmax of the teacher's and the student's logits over `temperature`:
//   loss = alpha * D + (1 - alpha) * the cross-entropy of CrossEntropyCall
//   D    = KL(p || q) if beta is 0, and KL(q || p) if it is 1
//   D    = beta KL(p || m) + (1 - beta) KL(q || m) otherwise,
//          where m = beta p + (1 - beta) q
// It also overwrites `logits` with the gradient of the summed loss.
struct DivergenceCall {
  int64_t tokens, vocab_size;
  Values logits, teacher_logits;
  // Is the distance in elements from one token's logits to the next token's, in
  // both arrays.
  int64_t stride;
  const int64_t* targets;
  float* losses;
  float temperature = 1, alpha = 1, beta = 0;
  // These are as in CrossEntropyCall.
  float softcap = 0, teacher_softcap = 0;
  float* hits = nullptr;
  float label_smoothing = 0;
};

}  // namespace traind::kernels

#endif  // KERNELS_DIVERGENCE_H_
