// Holds the checks that the settings files of the cluster launchers share. Each
// error is INVALID_ARGUMENT and starts with `key`.
#ifndef SERVER_LAUNCH_SETTING_CHECKS_H_
#define SERVER_LAUNCH_SETTING_CHECKS_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "google/protobuf/struct.pb.h"

namespace traind {

absl::Status CheckRange(std::string_view key, int value, int least, int most);

// An empty size passes.
absl::Status CheckSize(std::string_view key, const std::string& size);

// The time must be finite, and at least a second.
absl::Status CheckTime(std::string_view key, const std::string& text);

// No value may be a list or a map.
absl::Status CheckPlainValues(std::string_view key,
                              const google::protobuf::Struct& map);

}  // namespace traind

#endif  // SERVER_LAUNCH_SETTING_CHECKS_H_
