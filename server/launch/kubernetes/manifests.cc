#include "server/launch/kubernetes/manifests.h"

#include <map>

#include "absl/strings/str_replace.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "server/launch/kubernetes/pod_status.h"
#include "server/launch/kubernetes/settings.h"

namespace traind {
namespace {

using google::protobuf::Struct;
using Settings = v1::KubernetesSettings;
using Texts = std::map<std::string, std::string>;

// In case no coordinator ever comes to delete it.
constexpr int kSecondsKeptAfterEnd = 24 * 3600;

Json JsonOf(const Struct& object) { return Json::parse(ToJson(object)); }

template <typename Structs>
Json Extend(Json list, const Structs& more) {
  for (const Struct& object : more) list.push_back(JsonOf(object));
  return list;
}

// Kubernetes wants text where YAML has read a number.
Texts TextsOf(const Struct& map) {
  Texts texts;
  const Json object = JsonOf(map);
  for (const auto& [name, value] : object.items())
    texts[name] = value.is_string() ? value.get<std::string>() : value.dump();
  return texts;
}

// Kubernetes would expand $(NAME) in it.
std::string Literal(const std::string& text) {
  return absl::StrReplaceAll(text, {{"$", "$$"}});
}

Json Metadata(const Site& site, const GangRequest& request) {
  Texts labels = TextsOf(site.settings.labels());
  labels["app.kubernetes.io/name"] = "traind";
  labels["app.kubernetes.io/component"] = "rank";
  labels[kCoordinatorLabel] = site.identity;
  labels["traind/job"] = request.job_id;
  labels["traind/attempt"] = absl::StrCat(request.attempt);
  return {{"labels", labels},
          {"annotations", TextsOf(site.settings.annotations())}};
}

Json Resources(const Settings& settings, const GangRequest& request) {
  const int ranks = request.ranks_per_node;
  // Without a request of its own, a limit is the request too.
  Texts limits = TextsOf(settings.resources());
  if (request.on_gpus) limits["nvidia.com/gpu"] = absl::StrCat(ranks);
  if (!settings.memory_per_rank().empty())
    limits["memory"] =
        absl::StrCat(ranks * ParseBytes(settings.memory_per_rank()).value());
  return {
      {"limits", limits},
      {"requests", {{"cpu", absl::StrCat(ranks * settings.cpus_per_rank())}}}};
}

Json Environment(const Site& site) {
  Texts values = TextsOf(site.settings.env());
  // So that the nodes share downloads and shards.
  values.try_emplace("XDG_CACHE_HOME", Literal(site.shared_dir / "cache"));
  Json list = Json::array(
      {{{"name", kRankHostVariable},
        {"valueFrom", {{"fieldRef", {{"fieldPath", "status.podIP"}}}}}}});
  for (const auto& [name, value] : values)
    list.push_back({{"name", name}, {"value", value}});
  return list;
}

std::vector<std::string> Command(const Settings& settings,
                                 const GangRequest& request) {
  std::vector<std::string> command = {
      settings.worker(), "node",
      "--coordinator",   request.coordinator.address,
      "--server-name",   request.coordinator.server_name,
      "--ranks",         absl::StrCat(request.ranks_per_node),
      "--attempt",       absl::StrCat(request.attempt),
      "--output-dir",    request.output_dir};
  for (std::string& word : command) word = Literal(word);
  return command;
}

Json Container(const Site& site, const std::string& name,
               const GangRequest& request) {
  const Settings& settings = site.settings;
  const Json mounts = Json::array(
      {{{"name", "shared"}, {"mountPath", site.shared_dir.string()}},
       {{"name", "shm"}, {"mountPath", "/dev/shm"}},
       {{"name", "tmp"}, {"mountPath", "/tmp"}}});
  const std::vector<std::string> capabilities(settings.capabilities().begin(),
                                              settings.capabilities().end());
  return {{"name", PodStatus::kContainer},
          {"image", settings.image()},
          {"imagePullPolicy", settings.image_pull_policy()},
          {"command", Command(settings, request)},
          {"env", Environment(site)},
          {"envFrom", Json::array({{{"secretRef", {{"name", name}}}}})},
          {"resources", Resources(settings, request)},
          {"volumeMounts", Extend(mounts, settings.volume_mounts())},
          {"terminationMessagePolicy", "FallbackToLogsOnError"},
          {"securityContext",
           {{"allowPrivilegeEscalation", false},
            {"readOnlyRootFilesystem", true},
            {"capabilities",
             {{"drop", Json::array({"ALL"})}, {"add", capabilities}}}}}};
}

Json PodSpec(const Site& site, const std::string& name,
             const GangRequest& request) {
  const Settings& settings = site.settings;
  const Json volumes = Json::array(
      {{{"name", "shared"},
        {"persistentVolumeClaim",
         {{"claimName", settings.shared_volume_claim()}}}},
       {{"name", "shm"},
        {"emptyDir",
         {{"medium", "Memory"},
          {"sizeLimit",
           absl::StrCat(ParseBytes(settings.shared_memory()).value())}}}},
       {{"name", "tmp"}, {"emptyDir", Json::object()}}});
  Json spec = {{"restartPolicy", "Never"},
               {"automountServiceAccountToken", false},
               {"enableServiceLinks", false},
               {"terminationGracePeriodSeconds",
                absl::ToInt64Seconds(TimeOf(settings.grace_period()))},
               {"nodeSelector", TextsOf(settings.node_selector())},
               {"tolerations", Extend(Json::array(), settings.tolerations())},
               {"volumes", Extend(volumes, settings.volumes())},
               {"containers", Json::array({Container(site, name, request)})}};
  spec.update(JsonOf(settings.pod_spec()));
  return spec;
}

}  // namespace

std::string NewJobName(const GangRequest& request) {
  // An attempt's number comes again if the coordinator dies before storing it.
  return absl::StrCat("traind-", request.job_id, "-", request.attempt, "-",
                      RandomHex(2));
}

Json JobManifest(const Site& site, const std::string& name,
                 const GangRequest& request) {
  const int pods = request.ranks / request.ranks_per_node;
  Json job = {{"apiVersion", "batch/v1"},
              {"kind", "Job"},
              {"metadata", Metadata(site, request)},
              {"spec",
               {{"completionMode", "Indexed"},
                {"completions", pods},
                {"parallelism", pods},
                // The Job controller then neither replaces a pod nor deletes
                // its peers. So a deletion is always someone else's doing.
                {"backoffLimitPerIndex", 0},
                {"ttlSecondsAfterFinished", kSecondsKeptAfterEnd},
                {"template",
                 {{"metadata", Metadata(site, request)},
                  {"spec", PodSpec(site, name, request)}}}}}};
  job["metadata"]["name"] = name;
  if (!site.settings.queue().empty()) {
    job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] =
        site.settings.queue();
    job["spec"]["suspend"] = true;
  }
  return job;
}

Json SecretManifest(const Site& site, const Json& job,
                    const Endpoint& coordinator) {
  Texts values = {{kRankTokenVariable, coordinator.token},
                  {kRankCertificateVariable, coordinator.ca_certificate}};
  values.insert(site.credentials.begin(), site.credentials.end());
  const Json owner = {{"apiVersion", "batch/v1"},
                      {"kind", "Job"},
                      {"name", At(job, "/metadata/name")},
                      {"uid", At(job, "/metadata/uid")}};
  return {{"apiVersion", "v1"},
          {"kind", "Secret"},
          {"metadata",
           {{"name", At(job, "/metadata/name")},
            {"labels", {{kCoordinatorLabel, site.identity}}},
            {"ownerReferences", Json::array({owner})}}},
          {"immutable", true},
          {"stringData", values}};
}

}  // namespace traind
