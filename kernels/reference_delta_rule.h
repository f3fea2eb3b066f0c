#ifndef KERNELS_REFERENCE_DELTA_RULE_H_
#define KERNELS_REFERENCE_DELTA_RULE_H_

#include <cstdint>

#include "kernels/linear_attention.h"

namespace traind::kernels::reference {

// Follows the recurrence token by token, and knows nothing of chunks but where
// to save the state.
void RunDeltaRule(const DeltaRuleCall& call, int64_t task);

}  // namespace traind::kernels::reference

#endif  // KERNELS_REFERENCE_DELTA_RULE_H_
