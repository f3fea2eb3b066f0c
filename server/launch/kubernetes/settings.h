#ifndef SERVER_LAUNCH_KUBERNETES_SETTINGS_H_
#define SERVER_LAUNCH_KUBERNETES_SETTINGS_H_

#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/kubernetes.pb.h"

namespace traind {

// Checked, and with the defaults that need no coordinator filled in.
absl::StatusOr<v1::KubernetesSettings> LoadKubernetesSettings(const Path& path);

// Of a checked time.
absl::Duration TimeOf(const std::string& setting);

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_SETTINGS_H_
