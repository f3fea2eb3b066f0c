#include "worker/objective/objective.h"

#include <iterator>

#include "worker/objective/objectives.h"

namespace traind {

std::unique_ptr<Objective> CreateObjective(const ObjectiveContext& context) {
  static_assert(std::size(kObjectives) == kChoiceNames<ObjectiveType>.size());
  return kObjectives[static_cast<int>(context.spec.objective())](context);
}

}  // namespace traind
