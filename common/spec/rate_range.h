// Tells an absurd learning rate from one that may work. docs/warnings.md lists
// the ranges.
#ifndef COMMON_SPEC_RATE_RANGE_H_
#define COMMON_SPEC_RATE_RANGE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "traind/v1/spec.pb.h"

namespace traind {

struct RateRange {
  double low, high;
};

// The range is generous, so that no rate of a sound recipe lies outside it.
RateRange PlausibleRates(const v1::JobSpec& spec, int64_t hidden_size);

// Returns a warning if `trainer.learning_rate` lies outside that range.
std::optional<std::string> WarnOfRate(const v1::JobSpec& spec,
                                      int64_t hidden_size);

}  // namespace traind

#endif  // COMMON_SPEC_RATE_RANGE_H_
