#include "server/launch/kubernetes/settings.h"

#include "absl/time/time.h"
#include "common/spec/yaml.h"
#include "server/launch/setting_checks.h"

namespace traind {
namespace {

constexpr char kArchitectureLabel[] = "kubernetes.io/arch";

void FillDefaults(v1::KubernetesSettings& settings) {
  if (settings.worker().empty())
    settings.set_worker("/opt/traind/bin/traind-worker");
  if (!settings.has_max_ranks_per_node())
    settings.set_max_ranks_per_node(std::max(1, settings.gpus_per_node()));
  if (!settings.has_cpus_per_rank()) settings.set_cpus_per_rank(1);
  if (settings.shared_memory().empty()) settings.set_shared_memory("8GiB");
  if (settings.grace_period().empty()) settings.set_grace_period("10m");
  // Kueue requeues pods that do not start after 30 minutes, by default. That
  // should come first, as it uses up no restart.
  if (settings.start_timeout().empty())
    settings.set_start_timeout(settings.queue().empty() ? "15m" : "45m");
  // The image is built for x86-64 only.
  auto& labels = *settings.mutable_node_selector()->mutable_fields();
  if (!labels.contains(kArchitectureLabel))
    labels[kArchitectureLabel].set_string_value("amd64");
}

absl::Status Check(const v1::KubernetesSettings& settings) {
  if (settings.image().empty()) return BadSpec("image: is required");
  if (settings.shared_volume_claim().empty())
    return BadSpec("shared_volume_claim: is required");
  const int gpus = settings.gpus_per_node();
  absl::Status status = CheckRange("gpus_per_node", gpus, 0, 1024);
  status.Update(CheckRange("max_ranks_per_node", settings.max_ranks_per_node(),
                           1, gpus > 0 ? gpus : 1024));
  status.Update(CheckRange("cpus_per_rank", settings.cpus_per_rank(), 1, 1024));
  status.Update(CheckSize("memory_per_rank", settings.memory_per_rank()));
  status.Update(CheckSize("shared_memory", settings.shared_memory()));
  status.Update(CheckTime("grace_period", settings.grace_period()));
  status.Update(CheckTime("start_timeout", settings.start_timeout()));
  status.Update(CheckPlainValues("node_selector", settings.node_selector()));
  status.Update(CheckPlainValues("labels", settings.labels()));
  status.Update(CheckPlainValues("annotations", settings.annotations()));
  status.Update(CheckPlainValues("resources", settings.resources()));
  status.Update(CheckPlainValues("env", settings.env()));
  for (const char* own :
       {"containers", "volumes", "nodeSelector", "tolerations", "restartPolicy",
        "terminationGracePeriodSeconds"}) {
    if (settings.pod_spec().fields().contains(own))
      status.Update(
          BadSpec("pod_spec.", own, ": comes from the other settings"));
  }
  return status;
}

}  // namespace

absl::StatusOr<v1::KubernetesSettings> LoadKubernetesSettings(
    const Path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec("--kubernetes: ", text.status().message());
  v1::KubernetesSettings settings;
  RETURN_IF_ERROR(ParseYaml(*text, path.string(), settings));
  FillDefaults(settings);
  RETURN_IF_ERROR(Annotate(Check(settings), path.string()));
  return settings;
}

absl::Duration TimeOf(const std::string& setting) {
  absl::Duration time;
  return absl::ParseDuration(setting, &time) ? time : absl::ZeroDuration();
}

}  // namespace traind
