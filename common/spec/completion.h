#ifndef COMMON_SPEC_COMPLETION_H_
#define COMMON_SPEC_COMPLETION_H_

namespace traind {

// Is a value of `train_on`. It trains what `response` does, and also what the
// chat template writes after the last answer's stop token, as TRL does with a
// `completion`.
inline constexpr char kTrainOnCompletion[] = "completion";

}  // namespace traind

#endif  // COMMON_SPEC_COMPLETION_H_
