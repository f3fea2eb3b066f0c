#ifndef COMMON_SPEC_SOURCE_SPEC_H_
#define COMMON_SPEC_SOURCE_SPEC_H_

#include <string>

#include "common/spec/checker.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Checks the keys of one source, whose names in errors start with `key`.
void CheckSource(const std::string& key, const v1::SourceSpec& source,
                 Checker& check);

}  // namespace traind

#endif  // COMMON_SPEC_SOURCE_SPEC_H_
