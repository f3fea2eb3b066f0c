// The objects of an attempt: an Indexed Job, and a Secret with its credentials.
#ifndef SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_
#define SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_

#include <string>

#include "server/launch/kubernetes/json.h"
#include "server/launch/launcher.h"
#include "traind/v1/kubernetes.pb.h"

namespace traind {

// The label whose value is Site::identity.
inline constexpr char kCoordinatorLabel[] = "traind/coordinator";

// What all of a coordinator's Jobs have in common.
struct Site {
  v1::KubernetesSettings settings;
  std::string identity;
  // Where the shared volume is mounted, here and in the pods.
  Path shared_dir;
  // For the ranks' downloads; may be empty.
  std::string hub_token;
};

// Unique, and short enough to make its pods' host names. Users have no say in
// it.
std::string NewJobName(const GangRequest& request);

Json JobManifest(const Site& site, const std::string& name,
                 const GangRequest& request);
// It has the name of `job`, which is as the API server stored it, and goes with
// it.
Json SecretManifest(const Site& site, const Json& job,
                    const Endpoint& coordinator);

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_
