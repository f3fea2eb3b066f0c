#ifndef SERVER_LAUNCH_KUBERNETES_API_H_
#define SERVER_LAUNCH_KUBERNETES_API_H_

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "server/launch/kubernetes/json.h"

namespace traind {

// One namespace of a Kubernetes API server. Not thread-safe.
//
// An outage, throttling and a refused token are UNAVAILABLE; a refused object
// is INVALID_ARGUMENT, and a missing right or quota PERMISSION_DENIED.
class KubernetesApi {
 public:
  enum class Kind { kJob, kPod, kSecret, kEvent };

  // As a pod finds it: by KUBERNETES_SERVICE_HOST and _PORT, with the `token`,
  // `ca.crt` and `namespace` of that folder.
  static absl::StatusOr<KubernetesApi> Open(const Path& credentials);

  // Returns the object as stored, or ALREADY_EXISTS.
  absl::StatusOr<Json> Create(Kind kind, const Json& object);
  // `selector` is labelSelector or fieldSelector.
  absl::StatusOr<std::vector<Json>> List(Kind kind, std::string_view selector,
                                         const std::string& terms);
  // With all that the object owns. One that is gone is no error.
  absl::Status Delete(Kind kind, const std::string& name, bool at_once = false);

 private:
  KubernetesApi() = default;

  std::string UrlOf(Kind kind) const;
  std::string Escape(const std::string& text) const;
  absl::StatusOr<Json> Call(const char* method, const std::string& url,
                            const std::string& body = "");

  std::string server_, namespace_;
  Path credentials_;
  std::shared_ptr<void> curl_;
  std::chrono::steady_clock::time_point throttled_until_;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_API_H_
