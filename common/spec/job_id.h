#ifndef COMMON_SPEC_JOB_ID_H_
#define COMMON_SPEC_JOB_ID_H_

#include <string_view>

namespace traind {

// Returns true if the word has the form of a whole id that a coordinator gives.
// No model on the hub has such a name.
inline bool LooksLikeJobId(std::string_view word) {
  return word.size() == 12 &&
         word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace traind

#endif  // COMMON_SPEC_JOB_ID_H_
