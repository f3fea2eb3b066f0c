#include "server/launch/setting_checks.h"

#include "absl/time/time.h"
#include "common/base/text.h"

namespace traind {

absl::Status CheckRange(std::string_view key, int value, int least, int most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return BadSpec(key, ": must be from ", least, " to ", most);
}

absl::Status CheckSize(std::string_view key, const std::string& size) {
  if (size.empty() || ParseBytes(size) > 0) return absl::OkStatus();
  return BadSpec(key, ": expected a size such as 8GiB");
}

absl::Status CheckTime(std::string_view key, const std::string& text) {
  absl::Duration time;
  if (absl::ParseDuration(text, &time) && time >= absl::Seconds(1) &&
      time < absl::InfiniteDuration())
    return absl::OkStatus();
  return BadSpec(key, ": expected a time of 1s or more, such as 10m");
}

absl::Status CheckPlainValues(std::string_view key,
                              const google::protobuf::Struct& map) {
  for (const auto& [name, value] : map.fields()) {
    if (!value.has_string_value() && !value.has_number_value() &&
        !value.has_bool_value())
      return BadSpec(key, ".", name, ": expected text or a number");
  }
  return absl::OkStatus();
}

}  // namespace traind
