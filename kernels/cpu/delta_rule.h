#ifndef KERNELS_CPU_DELTA_RULE_H_
#define KERNELS_CPU_DELTA_RULE_H_

#include "kernels/cpu/kernels.h"

namespace traind::kernels::cpu {

// Is the part of Run that serves this call. A thread takes whole heads.
void DeltaRule(const DeltaRuleCall& call, const ParallelFor& parallel_for);

}  // namespace traind::kernels::cpu

#endif  // KERNELS_CPU_DELTA_RULE_H_
