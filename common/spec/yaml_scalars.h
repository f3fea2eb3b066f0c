// Reads a YAML document and its scalars as people write them.
#ifndef COMMON_SPEC_YAML_SCALARS_H_
#define COMMON_SPEC_YAML_SCALARS_H_

#include <yaml-cpp/yaml.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace traind {

// Parses a text that must hold one document. Errors name `origin` and the line.
absl::StatusOr<YAML::Node> LoadDocument(const std::string& text,
                                        std::string_view origin);

// These two take 1e6 and 1_000_000 too.
std::optional<double> AsNumber(const YAML::Node& node);
std::optional<int64_t> AsInteger(const YAML::Node& node);

std::optional<bool> AsFlag(const YAML::Node& node);

inline bool IsQuoted(const YAML::Node& node) { return node.Tag() == "!"; }

}  // namespace traind

#endif  // COMMON_SPEC_YAML_SCALARS_H_
