#include "server/launch/slurm/settings.h"

#include <string>
#include <utility>
#include <vector>

#include "common/testing/test_util.h"
#include "server/launch/slurm/batch.h"

namespace traind {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

class SlurmSettingsTest : public FolderTest {
 protected:
  absl::StatusOr<v1::SlurmSettings> Load(const std::string& text) {
    return LoadSlurmSettings(Write("slurm.yaml", "worker: /w\n" + text));
  }
};

TEST_F(SlurmSettingsTest, TheTimeToSaveFollowsAShortLimit) {
  EXPECT_EQ(Unwrap(Load("time_limit: 24h")).checkpoint_before(), "10m");
  EXPECT_EQ(Unwrap(Load("time_limit: 2m")).checkpoint_before(), "30s");
}

TEST_F(SlurmSettingsTest, AnErrorNamesItsKey) {
  EXPECT_THAT(Load("").status(), FailsWith("time_limit: is required"));
  for (const char* limit : {"60", "1-00:00:00", "1m", "150s", "-5m", "inf"}) {
    EXPECT_THAT(Load(absl::StrCat("time_limit: ", limit)).status(),
                FailsWith("time_limit: expected whole minutes"));
  }
  for (const auto& [line, error] : {
           std::pair{"partiton: a", "did you mean 'partition'"},
           {R"(partition: "a\nb")", "partition: expected one line"},
           {"checkpoint_before: 1h", "checkpoint_before: must be at most 59m"},
           {"checkpoint_before: soon", "checkpoint_before: expected a time"},
           {"poll_interval: 1ms", "poll_interval: expected a time"},
           {"gpu_type: h100", "gpu_type: needs gpus_per_node"},
           {"gpus_per_node: 2\nmax_ranks_per_node: 3", "from 1 to 2"},
           {"memory_per_rank: lots", "memory_per_rank: expected a size"},
           {"bin_dir: bin", "bin_dir: expected an absolute path"},
           {"coordinator: host", "coordinator: expected HOST:PORT"},
           {"env: {A: [1]}", "env.A: expected text"},
           {"env: {A=B: 1}", "env: 'A=B' is no variable's name"},
           {"sbatch_options: [-p, a]", "sbatch_options: expected --NAME"},
           {"sbatch_options: [--nice 5]", "sbatch_options: expected --NAME"},
           {"sbatch_options: [--requeue]", "--requeue is left to"},
           {"sbatch_options: [--job=a]", "--job is left to"},
           {"srun_options: [--ntasks=4]", "srun_options: --ntasks is left"},
           {"gpus_per_node: 1\nsbatch_options: [--gpus=2]", "--gpus is left"},
       }) {
    const absl::Status status =
        Load(absl::StrCat("time_limit: 1h\n", line)).status();
    EXPECT_THAT(status, FailsWith(error));
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << line;
  }
}

TEST_F(SlurmSettingsTest, EachSettingReachesSlurmOrTheNodes) {
  const v1::SlurmSettings settings = Unwrap(Load(R"(
partition: p
account: a
qos: q
constraint: ib&h100
reservation: r
gpus_per_node: 8
gpu_type: h100
cpus_per_rank: 6
memory_per_rank: 1.5GiB
time_limit: 3h30m
checkpoint_before: 5m
network_interface: ib0
bin_dir: /slurm
sbatch_options: [--exclusive, --time-min=60]
srun_options: [--container-image=a b]
setup: [module load cuda]
env: {NUMBER: 32, TEXT: $(id), ENDLESS: .inf}
)"));
  GangRequest request{.coordinator = {.address = "c:1", .token = "secret"},
                      .output_dir = "/users' text\n%j",
                      .ranks = 8,
                      .ranks_per_node = 4,
                      .on_gpus = true};
  const SlurmFolder job(folder() / "job");
  const std::vector<std::string> arguments =
      SbatchArguments(settings, request, job);
  EXPECT_THAT(
      arguments,
      IsSupersetOf({"--partition=p", "--account=a", "--qos=q",
                    "--constraint=ib&h100", "--reservation=r", "--nodes=2",
                    "--gres=gpu:h100:4", "--cpus-per-task=24", "--mem=6144M",
                    "--time=210", "--signal=USR1@300", "--no-requeue",
                    "--exclusive", "--time-min=60", "/slurm/srun",
                    "--container-image=a b", "/w"}));
  ASSERT_OK(WriteBatch(settings, request, job));
  const std::string script = Unwrap(ReadFile(job.script()));
  EXPECT_THAT(script, HasSubstr("\nmodule load cuda\n"));
  for (const char* text : {"secret", "users' text", "$(id)"}) {
    EXPECT_THAT(arguments, Not(Contains(HasSubstr(text))));
    EXPECT_THAT(script, Not(HasSubstr(text)));
  }
  const v1::SlurmNodeRequest node = Unwrap(job.ReadRequest());
  EXPECT_EQ(node.network_interface(), "ib0");
  EXPECT_EQ(node.environment().at("NUMBER"), "32");
  EXPECT_EQ(node.environment().at("TEXT"), "$(id)");
  EXPECT_EQ(std::filesystem::status(job.root()).permissions(),
            std::filesystem::perms::owner_all);

  request.on_gpus = false;
  EXPECT_THAT(SbatchArguments(settings, request, job),
              Not(Contains(StartsWith("--gres"))));
}

}  // namespace
}  // namespace traind
