// Defines the optimizer types of a spec, with their keys, defaults and checks.
#ifndef COMMON_SPEC_OPTIMIZER_SPEC_H_
#define COMMON_SPEC_OPTIMIZER_SPEC_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Holds the parts of an optimizer type's name, which is [paged_]FAMILY[_8bit].
struct OptimizerType {
  static OptimizerType Of(std::string_view name);

  std::string family;
  bool paged = false;
  bool quantized = false;
};

// Returns the names of all optimizer types.
std::vector<std::string> OptimizerTypes();

// Fills in the default type, and the defaults of the keys that the type takes.
void FillOptimizer(v1::OptimizerSpec& optimizer);

// Checks `trainer.optimizer` and `trainer.paging` after FillOptimizer. A key
// that belongs to another optimizer type is an error.
absl::Status ValidateOptimizer(const v1::TrainerSpec& trainer);

// Returns a notice for each key of a valid spec that does not do what its name
// suggests.
std::vector<std::string> OptimizerNotices(const v1::OptimizerSpec& optimizer);

}  // namespace traind

#endif  // COMMON_SPEC_OPTIMIZER_SPEC_H_
