// Reads a spec past its faults, so that they and the failed checks can be
// reported together.
#ifndef COMMON_SPEC_READING_H_
#define COMMON_SPEC_READING_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "google/protobuf/message.h"

namespace traind {

// Holds what the reader found in a YAML text and its overrides, apart from the
// values.
struct SpecReading {
  // Describes an unknown key, or a value of the wrong type.
  struct Fault {
    // Is the whole error, with its place.
    std::string text;
    // Is the key that was left unset because of the fault, if that is known.
    std::string lost_key;
  };

  // Returns the faults and then the failed `checks` as one status, without the
  // checks that failed only because of a fault. A failed check that is alone
  // names the file. One among other errors names its line or --set.
  absl::Status ErrorsWith(const absl::Status& checks) const;

  std::string origin;
  std::vector<Fault> faults;
  // Maps each key that was given to its line, or to 0 if --set gave it.
  std::map<std::string, int, std::less<>> lines;
};

// Works like ParseYaml, but fails only if nothing can be read. `message` gets
// every value that is not at fault.
absl::StatusOr<SpecReading> ReadYaml(const std::string& text,
                                     std::string_view origin,
                                     google::protobuf::Message& message,
                                     const std::vector<std::string>& overrides);

}  // namespace traind

#endif  // COMMON_SPEC_READING_H_
