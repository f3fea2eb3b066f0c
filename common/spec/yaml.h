// Converts between a JobSpec and YAML, by the proto's own field names.
#ifndef COMMON_SPEC_YAML_H_
#define COMMON_SPEC_YAML_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Parses YAML or JSON, and then applies `overrides`. Each override has the form
// "dotted.key=value", in which a list's entry is `key.0` or `key[0]`. Errors
// are INVALID_ARGUMENT and name the key, with `origin` and the line if there is
// one.
absl::StatusOr<v1::JobSpec> ParseSpec(
    const std::string& text, std::string_view origin,
    const std::vector<std::string>& overrides = {});

// Works like ParseSpec, for any message that has no maps or enums.
absl::Status ParseYaml(const std::string& text, std::string_view origin,
                       google::protobuf::Message& message,
                       const std::vector<std::string>& overrides = {});

std::string FormatSpec(const v1::JobSpec& spec);

}  // namespace traind

#endif  // COMMON_SPEC_YAML_H_
