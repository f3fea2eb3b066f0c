// The optimizer types: their names, keys, defaults and rules.
#ifndef COMMON_SPEC_OPTIMIZER_SPEC_H_
#define COMMON_SPEC_OPTIMIZER_SPEC_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// A type's name is [paged_]FAMILY[_8bit].
struct OptimizerType {
  static OptimizerType Of(std::string_view name);

  std::string family;
  bool paged = false;
  bool quantized = false;
};

// The names of all types.
std::vector<std::string> OptimizerTypes();

// Fills in the type, and the keys that it takes.
void FillOptimizer(v1::OptimizerSpec& optimizer);

// Checks `optimizer` and `paging`, once filled. Another type's key is an error.
absl::Status ValidateOptimizer(const v1::TrainerSpec& trainer);

// For keys of a valid spec that do not do what their name says.
std::vector<std::string> OptimizerNotices(const v1::OptimizerSpec& optimizer);

}  // namespace traind

#endif  // COMMON_SPEC_OPTIMIZER_SPEC_H_
