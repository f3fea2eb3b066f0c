#include "common/spec/spec_values.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/proto_json.h"

namespace traind {
namespace {

void Add(const nlohmann::json& node, const std::string& key,
         SpecValues& values) {
  if (node.is_object()) {
    for (const auto& [name, child] : node.items())
      Add(child, key.empty() ? name : absl::StrCat(key, ".", name), values);
  } else if (node.is_array() && (node.empty() || node[0].is_object())) {
    for (size_t i = 0; i < node.size(); ++i)
      Add(node[i], absl::StrCat(key, "[", i, "]"), values);
  } else if (std::string text = node.dump(); text != R"("")") {
    values[key] = std::move(text);
  }
}

}  // namespace

SpecValues ValuesOfSpec(const v1::JobSpec& spec) {
  SpecValues values;
  Add(nlohmann::json::parse(ToJson(spec)), "", values);
  return values;
}

std::vector<std::string> DifferingKeys(const std::vector<SpecValues>& specs) {
  std::map<SpecValues::value_type, size_t> counts;
  for (const SpecValues& values : specs) {
    for (const auto& entry : values) ++counts[entry];
  }
  std::set<std::string> keys;
  for (const auto& [entry, count] : counts) {
    if (count < specs.size()) keys.insert(entry.first);
  }
  keys.erase("name");
  keys.erase("tags");
  return {keys.begin(), keys.end()};
}

}  // namespace traind
