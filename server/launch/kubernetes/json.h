#ifndef SERVER_LAUNCH_KUBERNETES_JSON_H_
#define SERVER_LAUNCH_KUBERNETES_JSON_H_

#include <nlohmann/json.hpp>
#include <string>

namespace traind {

using Json = nlohmann::json;

// What lies at a path such as "/status/phase"; null if nothing does.
inline const Json& At(const Json& object, const char* path) {
  static const Json* const kNull = new Json();
  const Json::json_pointer pointer(path);
  return object.contains(pointer) ? object.at(pointer) : *kNull;
}

// Empty if it is no text.
inline std::string TextAt(const Json& object, const char* path) {
  const Json& value = At(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

inline int IntegerAt(const Json& object, const char* path) {
  const Json& value = At(object, path);
  return value.is_number_integer() ? value.get<int>() : 0;
}

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_JSON_H_
