// Reads the JSON replies of other services, in which any member may be missing.
#ifndef COMMON_HTTP_JSON_H_
#define COMMON_HTTP_JSON_H_

#include <nlohmann/json.hpp>
#include <string>

namespace traind {

using Json = nlohmann::json;

// Returns the value at a path such as "/status/phase", or null if there is
// none.
inline const Json& At(const Json& object, const char* path) {
  static const Json* const kNull = new Json();
  const Json::json_pointer pointer(path);
  return object.contains(pointer) ? object.at(pointer) : *kNull;
}

// Returns the string at `path`, or an empty string if the value is not one.
inline std::string TextAt(const Json& object, const char* path) {
  const Json& value = At(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

// Returns the integer at `path`, or 0 if the value is not one.
inline int IntegerAt(const Json& object, const char* path) {
  const Json& value = At(object, path);
  return value.is_number_integer() ? value.get<int>() : 0;
}

// Returns the JSON as one line. Text that is not UTF-8 is replaced, where
// `dump` would throw.
inline std::string Serialize(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace traind

#endif  // COMMON_HTTP_JSON_H_
