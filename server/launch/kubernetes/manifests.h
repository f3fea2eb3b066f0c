// Builds the Kubernetes objects of an attempt, which are an Indexed Job and a
// Secret with its credentials.
#ifndef SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_
#define SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_

#include <map>
#include <string>

#include "common/http/json.h"
#include "server/launch/launcher.h"
#include "traind/v1/kubernetes.pb.h"

namespace traind {

// This label marks a coordinator's objects. Its value is Site::identity.
inline constexpr char kCoordinatorLabel[] = "traind/coordinator";

// Holds what all Jobs of one coordinator have in common.
struct Site {
  v1::KubernetesSettings settings;
  std::string identity;
  // The shared volume is mounted at this path, both in the coordinator and in
  // the pods.
  Path shared_dir;
  // Holds the variables with which the ranks reach the hub and S3.
  std::map<std::string, std::string> credentials;
};

// Returns a unique name for a Job. It is short enough to form the host names of
// the Job's pods, and it contains no text from a user.
std::string NewJobName(const GangRequest& request);

Json JobManifest(const Site& site, const std::string& name,
                 const GangRequest& request);
// Returns the Secret of `job`, which must be the Job as the API server stored
// it. The Secret has the Job's name, and is deleted along with it.
Json SecretManifest(const Site& site, const Json& job,
                    const Endpoint& coordinator);

}  // namespace traind

#endif  // SERVER_LAUNCH_KUBERNETES_MANIFESTS_H_
