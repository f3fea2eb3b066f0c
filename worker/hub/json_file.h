#ifndef WORKER_HUB_JSON_FILE_H_
#define WORKER_HUB_JSON_FILE_H_

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

using Json = nlohmann::json;

// Parses a JSON object. Errors start with `origin`, and give the line.
inline absl::StatusOr<Json> ParseJsonObject(std::string_view text,
                                            std::string_view origin) {
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) return Failure(origin, ": expected a JSON object");
    return json;
  } catch (const Json::exception& error) {
    return Failure(origin, ": ", error.what());
  }
}

inline absl::StatusOr<Json> ReadJsonObject(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return ParseJsonObject(text, path.string());
}

// Returns the member `key`, or a JSON null if `object` has no such member or is
// not an object.
inline const Json& Member(const Json& object, std::string_view key) {
  static const Json* const kNull = new Json();
  const auto found = object.find(key);
  return found == object.end() ? *kNull : *found;
}

}  // namespace traind

#endif  // WORKER_HUB_JSON_FILE_H_
