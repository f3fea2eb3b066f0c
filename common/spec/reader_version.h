// Numbers the rules by which files become tokens.
#ifndef COMMON_SPEC_READER_VERSION_H_
#define COMMON_SPEC_READER_VERSION_H_

#include "traind/v1/spec.pb.h"

namespace traind {

inline constexpr int kLatestReader = 3;

// Returns true if an answer may be an object or any list. An earlier job may
// have skipped such records as bad, and must do so again.
inline bool ReadsJsonAnswers(const v1::DataSpec& data) {
  return !data.has_reader_version() || data.reader_version() >= 3;
}

}  // namespace traind

#endif  // COMMON_SPEC_READER_VERSION_H_
