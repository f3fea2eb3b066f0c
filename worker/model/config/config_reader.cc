#include "worker/model/config/config_reader.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_split.h"
#include "worker/hub/json_file.h"

namespace traind {

Json* ConfigReader::Find(const std::string& key) {
  const std::vector<std::string> parts = absl::StrSplit(key, '.');
  known_keys_.insert(parts[0]);
  asked_.insert(key);
  Json* value = &config_;
  for (const std::string& part : parts) {
    if (Member(*value, part).is_null()) return nullptr;
    value = &(*value)[part];
  }
  return value;
}

bool ConfigReader::Has(const std::string& key) { return Find(key) != nullptr; }

bool ConfigReader::IsNull(const std::string& key) const {
  return config_.contains(key) && config_.at(key).is_null();
}

int64_t ConfigReader::Size(const std::string& key, int64_t fallback,
                           int64_t least, int64_t most) {
  Json* value = Find(key);
  if (value == nullptr) return fallback;
  const double size = value->is_number() ? value->get<double>() : -1;
  if (size < least || size > most || size != std::floor(size)) {
    Require(false, key,
            absl::StrCat("expected a whole number from ", least, " to ", most));
    return fallback;
  }
  return *value = static_cast<int64_t>(size);
}

double ConfigReader::Number(const std::string& key, double fallback) {
  Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value < 0) {
    Require(false, key, "expected a number from 0");
    return fallback;
  }
  return *value = value->get<double>();
}

double ConfigReader::Positive(const std::string& key, double fallback) {
  const double number = Number(key, fallback);
  Require(number > 0, key, "must be above 0");
  return number;
}

double ConfigReader::Rate(const std::string& key, double fallback) {
  const double rate = Number(key, fallback);
  Require(rate < 1, key, "must be below 1");
  return rate;
}

bool ConfigReader::Flag(const std::string& key, bool fallback) {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  Require(value->is_boolean(), key, "expected true or false");
  return *value == true;
}

std::string ConfigReader::Text(const std::string& key,
                               const std::string& fallback) {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  Require(value->is_string(), key, "expected text");
  return value->is_string() ? value->get<std::string>() : fallback;
}

std::vector<std::string> ConfigReader::Texts(const std::string& key) {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  const bool valid =
      value->is_array() &&
      std::all_of(value->begin(), value->end(),
                  [](const Json& item) { return item.is_string(); });
  Require(valid, key, "expected a list of texts");
  return valid ? value->get<std::vector<std::string>>()
               : std::vector<std::string>();
}

std::vector<double> ConfigReader::Numbers(const std::string& key) {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  const bool valid =
      value->is_array() &&
      std::all_of(value->begin(), value->end(),
                  [](const Json& item) { return item.is_number(); });
  Require(valid, key, "expected a list of numbers");
  return valid ? value->get<std::vector<double>>() : std::vector<double>();
}

Activation ConfigReader::ActivationFunction(const std::string& key,
                                            const std::string& fallback) {
  const std::string name = Text(key, fallback);
  if (name == "gelu") return Activation::kGelu;
  if (name == "relu") return Activation::kRelu;
  if (name == "silu" || name == "swish") return Activation::kSilu;
  Require(
      name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh",
      key, absl::StrCat("'", name, "' is not supported"));
  return Activation::kGeluTanh;
}

std::optional<int64_t> ConfigReader::TokenId(const std::string& key) {
  const Json* value = Find(key);
  if (value == nullptr || value->empty()) return std::nullopt;
  const Json& id = value->front();
  Require(id.is_number_integer(), key, "expected a token id");
  return id.is_number_integer() ? std::optional<int64_t>(id) : std::nullopt;
}

void ConfigReader::Default(const std::string& key, std::string_view json) {
  if (!Has(key)) config_[key] = Json::parse(json);
}

void ConfigReader::Within(const std::string& key,
                          absl::FunctionRef<void(ConfigReader&)> read) {
  Json* object = Find(key);
  const bool valid = object != nullptr && object->is_object();
  Require(valid, key, "expected an object");
  Json empty = Json::object();
  ConfigReader inner(valid ? *object : empty);
  read(inner);
  if (!inner.status_.ok())
    status_.Update(BadSpec(key, ".", inner.status_.message()));
  for (const std::string& name : inner.ignored_)
    ignored_.insert(absl::StrCat(key, ".", name));
}

void ConfigReader::Ignore(const std::string& key) {
  if (Has(key)) ignored_.insert(key);
}

void ConfigReader::Alias(const std::string& alias, const std::string& key) {
  if (!Has(alias)) return;
  config_[key] = config_[alias];
  config_.erase(alias);
}

void ConfigReader::RefuseOtherKeys(const std::string& group) {
  const Json* object = Find(group);
  if (object == nullptr) return;
  Require(object->is_object(), group, "expected an object");
  for (const auto& [name, value] : object->items()) {
    const std::string key = absl::StrCat(group, ".", name);
    Require(value.is_null() || asked_.contains(key), key, "is not supported");
  }
}

void ConfigReader::RequireFlag(const std::string& key, bool setting) {
  Require(Flag(key, setting) == setting, key,
          absl::StrCat("only ", setting ? "true" : "false", " is supported"));
}

void ConfigReader::Require(bool holds, const std::string& key,
                           std::string_view message) {
  if (!holds) status_.Update(BadSpec(key, ": ", message));
}

}  // namespace traind
