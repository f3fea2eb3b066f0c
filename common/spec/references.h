#ifndef COMMON_SPEC_REFERENCES_H_
#define COMMON_SPEC_REFERENCES_H_

#include <vector>

#include "common/spec/spec.h"

namespace traind {

// Returns every key of the spec that can name a model or a file. Its value may
// be a path, a hub id, a URL, job:ID, or empty. It is defined in spec.cc.
std::vector<SpecPath> ReferencesOf(v1::JobSpec& spec);

}  // namespace traind

#endif  // COMMON_SPEC_REFERENCES_H_
