// Lists the objectives. Each is defined in one file of this folder.
#ifndef WORKER_OBJECTIVE_OBJECTIVES_H_
#define WORKER_OBJECTIVE_OBJECTIVES_H_

#include <memory>

#include "worker/objective/objective.h"

namespace traind {

// Returns null if `spec` asks for another objective.
using ObjectiveFactory = std::unique_ptr<Objective>(const ResolvedSpec& spec);

// Is the mean cross-entropy of the trained tokens. It takes every spec.
ObjectiveFactory CreateCrossEntropy;

// A job gets the first of these that takes its spec.
inline constexpr ObjectiveFactory* kObjectives[] = {
    CreateCrossEntropy,
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_OBJECTIVES_H_
