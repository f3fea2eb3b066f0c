// Says what a user may have meant by a key or a value that a spec does not
// take.
#ifndef COMMON_SPEC_KEY_HINTS_H_
#define COMMON_SPEC_KEY_HINTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/descriptor.h"

namespace traind {

struct KeyHint {
  std::string text;
  // Is the whole key that was probably meant, or empty.
  std::string meant;
};

// `name` is no field of `type`, which is that of the key `section`.
KeyHint HintForKey(const google::protobuf::Descriptor& type,
                   const std::string& section, const std::string& name);

// `word` stands in place of the section `key`, which has this `type`. Returns
// how to write it, or nothing.
std::string HintForWord(const google::protobuf::Descriptor& type,
                        std::string_view key, const std::string& word);

// `value` is none of the `choices` of `key`.
std::string HintForValue(std::string_view key, std::string_view value,
                         const std::vector<std::string>& choices);

}  // namespace traind

#endif  // COMMON_SPEC_KEY_HINTS_H_
