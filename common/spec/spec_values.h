#ifndef COMMON_SPEC_SPEC_VALUES_H_
#define COMMON_SPEC_SPEC_VALUES_H_

#include <map>
#include <string>
#include <vector>

#include "traind/v1/spec.pb.h"

namespace traind {

// Maps a dotted key to its value as JSON.
using SpecValues = std::map<std::string, std::string>;

// Returns the keys that are set. A list of numbers or words is one value.
SpecValues ValuesOfSpec(const v1::JobSpec& spec);

// Returns the keys that do not have one value in all the specs, in order. It
// leaves out `name` and `tags`, which only label a job.
std::vector<std::string> DifferingKeys(const std::vector<SpecValues>& specs);

}  // namespace traind

#endif  // COMMON_SPEC_SPEC_VALUES_H_
