#include <climits>

#include "common/testing/test_util.h"
#include "server/launch/kubernetes/manifests.h"
#include "server/launch/kubernetes/pod_status.h"
#include "server/launch/kubernetes/settings.h"

namespace traind {
namespace {

using ::testing::HasSubstr;
using ::testing::MatchesRegex;

class SettingsTest : public FolderTest {
 protected:
  absl::StatusOr<v1::KubernetesSettings> Load(const std::string& more) {
    const Path path = folder() / "settings.yaml";
    RETURN_IF_ERROR(
        WriteFileAtomically(path, "image: i\nshared_volume_claim: c\n" + more));
    return LoadKubernetesSettings(path);
  }
};

TEST_F(SettingsTest, BadOnesAreRefusedByName) {
  for (const auto& [text, error] : std::map<std::string, std::string>{
           {"node_selectors: {}",
            "settings.yaml:3: node_selectors: unknown key"},
           {"grace_period: soon", "grace_period: expected a time"},
           {"memory_per_rank: 0", "memory_per_rank: expected a size"},
           {"env: {A: [1]}", "env.A: expected text"},
           {"gpus_per_node: 2\nmax_ranks_per_node: 3",
            "max_ranks_per_node: must be from 1 to 2"},
           {"pod_spec: {containers: []}", "pod_spec.containers"}}) {
    EXPECT_THAT(Load(text).status(), FailsWith(error));
  }
}

TEST_F(SettingsTest, APodHasAGpuAndMemoryForEachOfItsRanks) {
  const Site site{
      .settings = Unwrap(Load("gpus_per_node: 4\nmemory_per_rank: 1kB")),
      .shared_dir = "/shared"};
  GangRequest request{.ranks = 6, .ranks_per_node = 3, .on_gpus = true};
  const char* limits = "/spec/template/spec/containers/0/resources/limits";
  EXPECT_EQ(At(JobManifest(site, "name", request), "/spec/completions"), 2);
  EXPECT_EQ(At(JobManifest(site, "name", request), limits),
            Json::parse(R"({"memory": "3000", "nvidia.com/gpu": "3"})"));
  request.on_gpus = false;
  EXPECT_EQ(At(JobManifest(site, "name", request), limits),
            Json::parse(R"({"memory": "3000"})"));
}

TEST_F(SettingsTest, PodsAskForTheImagesArchitecture) {
  const auto selector = [this](const std::string& more) {
    const Site site{.settings = Unwrap(Load(more)), .shared_dir = "/shared"};
    return At(JobManifest(site, "name", {.ranks_per_node = 1}),
              "/spec/template/spec/nodeSelector")
        .dump();
  };
  EXPECT_EQ(selector(""), R"({"kubernetes.io/arch":"amd64"})");
  EXPECT_EQ(selector("node_selector: {pool: a}"),
            R"({"kubernetes.io/arch":"amd64","pool":"a"})");
  EXPECT_EQ(selector("node_selector: {kubernetes.io/arch: arm64}"),
            R"({"kubernetes.io/arch":"arm64"})");
}

TEST_F(SettingsTest, KueueRequeuesBeforeTheDefaultStartTimeout) {
  EXPECT_EQ(Unwrap(Load("")).start_timeout(), "15m");
  EXPECT_GT(TimeOf(Unwrap(Load("queue: q")).start_timeout()),
            absl::Minutes(30));
  EXPECT_EQ(Unwrap(Load("queue: q\nstart_timeout: 5m")).start_timeout(), "5m");
}

TEST(JobNameTest, TheLongestMakesAValidHostName) {
  const std::string host =
      NewJobName({.job_id = RandomHex(6), .attempt = INT_MAX}) + "-4095";
  EXPECT_THAT(host, MatchesRegex("[a-z][-a-z0-9]{0,61}[0-9]"));
}

PodStatus StatusOf(const std::string& status,
                   const std::string& metadata = "{}") {
  return PodStatus::Of(
      {{"metadata", Json::parse(metadata)}, {"status", Json::parse(status)}});
}

TEST(PodStatusTest, AKubeletsEvictionIsNoFault) {
  const PodStatus pod = StatusOf(R"({"phase": "Failed", "reason": "Evicted",
      "containerStatuses": [{"name": "ranks", "state": {"terminated": {"exitCode": 137}}}],
      "conditions": [{"type": "DisruptionTarget", "status": "True",
                      "reason": "TerminationByKubelet", "message": "low on memory"}]})");
  EXPECT_THAT(pod.disruption, HasSubstr("low on memory"));
  EXPECT_EQ(pod.exit.value().signal, SIGTERM);
}

TEST(PodStatusTest, APodThatTheKubeletRefusedHasEnded) {
  const PodStatus pod = StatusOf(
      R"({"phase": "Failed", "reason": "SysctlForbidden", "message": "no"})");
  EXPECT_EQ(pod.disruption, "");
  EXPECT_FALSE(pod.exit.value().ok());
  EXPECT_THAT(pod.ending, HasSubstr("SysctlForbidden: no"));
  EXPECT_THAT(
      StatusOf(R"({"phase": "Failed", "reason": "OutOfcpu"})").disruption,
      HasSubstr("refused by its node (OutOfcpu)"));
}

TEST(PodStatusTest, ASidecarDoesNotHideTheRanks) {
  const PodStatus pod = StatusOf(R"({"containerStatuses": [
      {"name": "proxy", "state": {"running": {}}},
      {"name": "ranks", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]})");
  EXPECT_THAT(pod.ending, HasSubstr("ran out of memory"));
  EXPECT_TRUE(pod.out_of_memory);
}

TEST(PodStatusTest, OnlyAKillThatIsKnownToBeForMemoryCountsAsOne) {
  const auto out_of_memory = [](const std::string& end) {
    return StatusOf(
               R"({"containerStatuses": [{"name": "ranks", "state": {"terminated": {)" +
               end + "}}}]}")
        .out_of_memory;
  };
  EXPECT_TRUE(out_of_memory(R"("exitCode": 1, "reason": "OOMKilled")"));
  EXPECT_TRUE(out_of_memory(
      R"("exitCode": 137, "message": "rank 3 was killed as memory ran out")"));
  EXPECT_FALSE(out_of_memory(
      R"("exitCode": 137, "message": "rank 3 was killed by signal 9")"));
  EXPECT_FALSE(out_of_memory(R"("exitCode": 0, "reason": "OOMKilled")"));
}

TEST(PodStatusTest, ADeletedPodRunsOnThroughItsGracePeriod) {
  const std::string running =
      R"({"containerStatuses": [{"name": "ranks", "state": {"running": {}}}]})";
  EXPECT_FALSE(
      StatusOf(running,
               R"({"deletionTimestamp": "t", "deletionGracePeriodSeconds": 9})")
          .exit);
  EXPECT_TRUE(
      StatusOf(running,
               R"({"deletionTimestamp": "t", "deletionGracePeriodSeconds": 0})")
          .exit);
}

}  // namespace

}  // namespace traind
