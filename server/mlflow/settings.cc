#include "server/mlflow/settings.h"

#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace traind {
namespace {

using Variables = std::map<std::string, std::string>;

Variables TakeVariables() {
  Variables taken;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("MLFLOW_")) continue;
    const std::pair<std::string, std::string_view> pair =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    // The file behind a Kubernetes Secret often ends in a newline.
    taken[pair.first] = absl::StripSuffix(pair.second, "\n");
  }
  for (const auto& [name, value] : taken) unsetenv(name.c_str());
  return taken;
}

bool IsTrue(const std::string& value) {
  return value == "1" || absl::AsciiStrToLower(value) == "true";
}

std::string Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    plain += escaped ? byte[0] : text[i];
    if (escaped) i += 2;
  }
  return plain;
}

// Moves the USER:PASSWORD@ of an address into the fields for them.
void SplitCredentials(MlflowSettings& settings) {
  std::string& address = settings.address;
  const size_t start = address.find("://") + 3;
  const size_t at = address.substr(0, address.find('/', start)).rfind('@');
  if (at == std::string::npos) return;
  const std::pair<std::string, std::string> pair = absl::StrSplit(
      address.substr(start, at - start), absl::MaxSplits(':', 1));
  settings.user = Unescape(pair.first);
  settings.password = Unescape(pair.second);
  address.erase(start, at + 1 - start);
}

}  // namespace

absl::StatusOr<MlflowSettings> MlflowSettings::TakeFromEnvironment() {
  Variables variables = TakeVariables();
  MlflowSettings settings{
      .address =
          std::string(absl::StripSuffix(variables["MLFLOW_TRACKING_URI"], "/")),
      .token = variables["MLFLOW_TRACKING_TOKEN"],
      .user = variables["MLFLOW_TRACKING_USERNAME"],
      .password = variables["MLFLOW_TRACKING_PASSWORD"],
      .tls = {variables["MLFLOW_TRACKING_SERVER_CERT_PATH"],
              variables["MLFLOW_TRACKING_CLIENT_CERT_PATH"],
              !IsTrue(variables["MLFLOW_TRACKING_INSECURE_TLS"])},
      .workspace = variables["MLFLOW_WORKSPACE"],
      .experiment = variables["MLFLOW_EXPERIMENT_NAME"]};
  if (settings.experiment.empty()) settings.experiment = "Default";
  if (settings.address.empty()) {
    return BadSpec(
        "MLFLOW_TRACKING_URI is not set; set it for the coordinator, or for "
        "`trainctl run` without one");
  }
  if (!settings.address.starts_with("http://") &&
      !settings.address.starts_with("https://")) {
    return BadSpec(
        "MLFLOW_TRACKING_URI must be the http:// or https:// address of an "
        "MLflow server");
  }
  if (!variables["MLFLOW_TRACKING_AUTH"].empty() ||
      IsTrue(variables["MLFLOW_TRACKING_AWS_SIGV4"])) {
    return BadSpec(
        "MLFLOW_TRACKING_AUTH and MLFLOW_TRACKING_AWS_SIGV4 are not supported; "
        "use a token, or a user and a password");
  }
  if (!IsOneLine(settings.token) || !IsOneLine(settings.workspace))
    return BadSpec(
        "MLFLOW_TRACKING_TOKEN and MLFLOW_WORKSPACE must each be one line");
  SplitCredentials(settings);
  return settings;
}

}  // namespace traind
