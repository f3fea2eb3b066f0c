#ifndef SERVER_LAUNCH_KUBERNETES_SETTINGS_H_
#define SERVER_LAUNCH_KUBERNETES_SETTINGS_H_

#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/kubernetes.pb.h"

namespace traind {

// Reads and checks the settings file of --kubernetes. It fills in the defaults
// that do not depend on the running coordinator.
absl::StatusOr<v1::KubernetesSettings> LoadKubernetesSettings(const Path& path);

// Converts a time from the checked settings, such as "10m".
absl::Duration TimeOf(const std::string& setting);

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_SETTINGS_H_
