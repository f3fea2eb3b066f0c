// Lists the objectives. Each is defined in one file of this folder.
#ifndef WORKER_OBJECTIVE_OBJECTIVES_H_
#define WORKER_OBJECTIVE_OBJECTIVES_H_

#include <memory>

#include "worker/objective/objective.h"

namespace traind {

using ObjectiveFactory = std::unique_ptr<Objective>(const ObjectiveContext&);

ObjectiveFactory CreateCrossEntropy, CreateDpo, CreateIpo, CreateOrpo,
    CreateSimpo, CreateKto, CreateDistill;

// These are in the order of ObjectiveType.
inline constexpr ObjectiveFactory* kObjectives[] = {
    CreateCrossEntropy, CreateDpo, CreateIpo,     CreateOrpo,
    CreateSimpo,        CreateKto, CreateDistill,
};

}  // namespace traind

#endif  // WORKER_OBJECTIVE_OBJECTIVES_H_
