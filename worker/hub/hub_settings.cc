#include "worker/hub/hub_settings.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

std::string Variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

Path PathVariable(const char* name, const Path& fallback) {
  const std::string value = Variable(name, fallback);
  return value.starts_with("~/") ? Variable("HOME") + value.substr(1) : value;
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  const Path home = PathVariable("HF_HOME", UserCacheFolder() / "huggingface");
  const std::string saved =
      ReadFile(PathVariable("HF_TOKEN_PATH", home / "token")).value_or("");
  HubSettings settings;
  settings.endpoint =
      absl::StripSuffix(Variable("HF_ENDPOINT", kDefaultHubEndpoint), "/");
  settings.token = absl::StripAsciiWhitespace(
      Variable("HF_TOKEN", Variable("HUGGING_FACE_HUB_TOKEN", saved)));
  settings.cache = PathVariable(
      "HF_HUB_CACHE", PathVariable("HUGGINGFACE_HUB_CACHE", home / "hub"));
  return settings;
}

bool IsSwitchedOn(const char* variable) {
  const std::string value = absl::AsciiStrToLower(Variable(variable));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace traind
