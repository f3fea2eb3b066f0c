#include "worker/objective/objective.h"

#include "worker/objective/objectives.h"

namespace traind {

std::unique_ptr<Objective> CreateObjective(const ResolvedSpec& spec) {
  std::unique_ptr<Objective> objective;
  for (ObjectiveFactory* create : kObjectives) {
    if (objective == nullptr) objective = create(spec);
  }
  return objective;
}

}  // namespace traind
