#ifndef COMMON_SPEC_CHANGES_H_
#define COMMON_SPEC_CHANGES_H_

#include <string>
#include <vector>

#include "traind/v1/spec.pb.h"

namespace traind {

// Returns the keys in which two completed specs differ, except those that may
// change when a job resumes. A source's path may change if nothing is left at
// the old path. The ranks then check that the contents are the same.
std::vector<std::string> TrainingChanges(const v1::JobSpec& before,
                                         const v1::JobSpec& after);

// Returns true if the specs of two jobs in one output folder have no such key,
// apart from those that one leaves open and the other has recorded.
bool TrainAlike(v1::JobSpec a, v1::JobSpec b);

}  // namespace traind

#endif  // COMMON_SPEC_CHANGES_H_
