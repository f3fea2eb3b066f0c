#ifndef SERVER_LAUNCH_KUBERNETES_API_H_
#define SERVER_LAUNCH_KUBERNETES_API_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/http/json.h"

namespace traind {

// Calls a Kubernetes API server, within one namespace. It is not thread-safe.
//
// An outage, throttling and a refused token give UNAVAILABLE. A refused object
// gives INVALID_ARGUMENT. A missing right or an exhausted quota gives
// PERMISSION_DENIED.
class KubernetesApi {
 public:
  enum class Kind { kJob, kPod, kSecret, kEvent };

  struct Listing {
    std::vector<Json> items;
    // Is the resourceVersion from which a watch can go on.
    std::string version;
  };

  struct Change {
    bool deleted = false;
    Json object;
  };

  class Watch {
   public:
    virtual ~Watch() = default;
    // Returns the changes that have arrived since the last call, oldest first.
    // It does not wait. After an error, changes may have been missed and the
    // watch is of no more use. Every watch ends so within some minutes.
    virtual absl::StatusOr<std::vector<Change>> TakeChanges() = 0;
  };

  // Finds the server as a pod does, from KUBERNETES_SERVICE_HOST and
  // KUBERNETES_SERVICE_PORT. The folder `credentials` holds the files `token`,
  // `ca.crt` and `namespace`.
  static absl::StatusOr<std::unique_ptr<KubernetesApi>> Open(
      const Path& credentials);

  virtual ~KubernetesApi() = default;

  // Returns the object as the server stored it, or ALREADY_EXISTS.
  virtual absl::StatusOr<Json> Create(Kind kind, const Json& object) = 0;
  // Returns the objects that match `terms` now, and never a stale copy. The
  // `selector` is "labelSelector" or "fieldSelector".
  virtual absl::StatusOr<Listing> List(Kind kind, std::string_view selector,
                                       const std::string& terms) = 0;
  // Follows the objects that match a label selector, from a listing's version.
  virtual absl::StatusOr<std::unique_ptr<Watch>> StartWatch(
      Kind kind, const std::string& labels, const std::string& version) = 0;
  // Deletes the object and all that it owns. With `at_once`, a pod gets no
  // grace period. It is not an error if the object is already gone.
  virtual absl::Status Delete(Kind kind, const std::string& name,
                              bool at_once) = 0;
};

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_API_H_
