#ifndef COMMON_SPEC_CHANGES_H_
#define COMMON_SPEC_CHANGES_H_

#include <string>
#include <vector>

#include "traind/v1/spec.pb.h"

namespace traind {

// The keys in which two completed specs differ, apart from those that a job may
// change when it resumes. A source's path may change if nothing is left at the
// old one; the ranks then compare the contents.
std::vector<std::string> TrainingChanges(const v1::JobSpec& before,
                                         const v1::JobSpec& after);

}  // namespace traind

#endif  // COMMON_SPEC_CHANGES_H_
