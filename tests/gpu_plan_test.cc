// Tests `trainctl plan --gpu`, on folders that hold only a config.

#include "tests/system_test.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

constexpr char kQlora[] = "model={from: 70b, quantize: nf4, lora: {}}";

class GpuPlanTest : public SystemTest {
 protected:
  GpuPlanTest() {
    WriteLlama3("8b", 4096, 14336, 32, 32);
    WriteLlama3("70b", 8192, 28672, 80, 64);
    Write("job.yaml", R"(
model: {from: 70b}
data: {max_seq_len: 4096, train: [{path: prose.txt}]}
trainer: {recompute: true, train_steps: 10}
)");
  }

  void WriteLlama3(const std::string& name, int hidden_size,
                   int intermediate_size, int layers, int heads) {
    const Json config = {
        {"model_type", "llama"},       {"dtype", "bfloat16"},
        {"vocab_size", 128256},        {"max_position_embeddings", 8192},
        {"hidden_size", hidden_size},  {"intermediate_size", intermediate_size},
        {"num_hidden_layers", layers}, {"num_attention_heads", heads},
        {"num_key_value_heads", 8}};
    Write(name + "/config.json", config.dump());
  }

  Json Plan(const std::string& gpu, const Arguments& overrides) {
    const CommandResult result =
        Trainctl({"plan", spec_, "-o", "json", "--gpu", gpu}, overrides);
    if (result.code != 0) throw std::runtime_error(result.err);
    return result.json();
  }

  // Returns the remedies of a job that does not fit, and checks each.
  std::vector<Arguments> Remedies(const std::string& gpu,
                                  const Arguments& job) {
    const Json plan = Plan(gpu, job);
    EXPECT_EQ(plan["fits"], false);
    for (const Arguments remedy : plan["remedies"])
      EXPECT_EQ(Plan(gpu, With(job, remedy))["fits"], true) << Json(remedy);
    return plan["remedies"];
  }
};

TEST_F(GpuPlanTest, Llama3FitsTheCardsThatPeopleRent) {
  const Json full = Plan("h100", {"resources.ranks=16"});
  EXPECT_EQ(full["parameters"], 70553706496);
  EXPECT_EQ(full["fits"], true);
  EXPECT_EQ(full["dp_shard_size"], 16);
  EXPECT_EQ(Plan("H100", {kQlora})["fits"], true);
  EXPECT_EQ(Plan("rtx-4090", {kQlora, "model.from=8b"})["fits"], true);
}

TEST_F(GpuPlanTest, WeightsAreShardedOnlyAsFarAsIsNeeded) {
  const Arguments nodes = {"resources.ranks=64"};
  EXPECT_EQ(Plan("h100", With(nodes, {kQlora}))["shard_weights"], false);
  EXPECT_EQ(Plan("h100", With(nodes, {"model.lora={}"}))["dp_shard_size"], 8);
  EXPECT_EQ(Plan("h100", nodes)["dp_shard_size"], 64);
  EXPECT_EQ(Plan("h100",
                 With(nodes,
                      {kQlora, "trainer.shard_weights=true"}))["dp_shard_size"],
            64);
}

TEST_F(GpuPlanTest, TheSmallestChangeIsNamed) {
  EXPECT_THAT(Remedies("h100", {kQlora, "trainer.recompute=false"})[0],
              ElementsAre("trainer.recompute=true"));
  EXPECT_THAT(Remedies("h100", {"resources.ranks=16",
                                "trainer.shard_weights=false"})[0],
              ElementsAre("trainer.shard_weights=true"));
  EXPECT_THAT(
      Remedies("h100", {"resources.ranks=16", "trainer.dp_shard_size=4"})[0],
      ElementsAre("trainer.dp_shard_size=16"));
  EXPECT_THAT(Remedies("h100", {"model.lora={}"}),
              AllOf(Contains(ElementsAre("model.quantize=nf4")),
                    Contains(ElementsAre("resources.ranks=4",
                                         "trainer.shard_weights=true"))));
  EXPECT_THAT(
      Remedies("h100", {"resources.ranks=2", "trainer.batch_size=2"}),
      Contains(IsSupersetOf({"resources.ranks=16", "trainer.batch_size=16"})));
  EXPECT_THAT(Remedies("h100", {"resources={ranks: 1, ranks_per_node: 6}",
                                "trainer.batch_size=20"}),
              Contains(IsSupersetOf({"resources.ranks=18"})));
}

TEST_F(GpuPlanTest, TheTimeFollowsFromTheFlopsAndTheLinks) {
  const Arguments job = {"model.from=8b", "trainer.batch_size=8",
                         "trainer.recompute=false", "model.lora={}"};
  const Json one = Plan("h100", job);
  // A frozen weight takes 4 FLOPs for a token. Attention adds about a tenth.
  const double products =
      4 * 7.5e9 * one["tokens"].get<double>() /
      (989e12 * one["estimate"]["efficiency"].get<double>());
  EXPECT_GT(one["estimated_seconds"], products);
  EXPECT_LT(one["estimated_seconds"], 1.2 * products);
  EXPECT_EQ(one["estimate"]["communication_seconds"], 0);

  // Each micro-batch gathers 16.06 GB twice, over PCIe.
  const Json sharded = Plan(
      "l40s", With(job, {"resources.ranks=8", "trainer.shard_weights=true"}));
  EXPECT_NEAR(sharded["estimate"]["communication_seconds"],
              2 * 16.06 * 7 / 8 / (32 * 0.8), 0.02);
  EXPECT_THAT(Trainctl({"plan", spec_, "--gpu", "h100"}, job).out,
              AllOf(HasSubstr("ESTIMATED"), HasSubstr("not measured")));
}

TEST_F(GpuPlanTest, ExpertsCountInFullForMemoryAndByTheirLaunchesForTime) {
  Write(
      "moe/config.json",
      R"({"model_type": "qwen3_moe", "dtype": "bfloat16", "num_hidden_layers": 48, "head_dim": 128})");
  const Json plan =
      Plan("h100", {"model.from=moe", "resources.ranks=8",
                    "trainer.batch_size=8", "data.max_seq_len=512"});
  EXPECT_EQ(plan["parameters"], 30532122624);
  EXPECT_EQ(plan["fits"], true);
  // Each of an expert's two weights takes four products.
  EXPECT_NEAR(plan["estimate"]["compute_seconds"], 48 * 128 * 8 * 10e-6, 1e-9);
}

TEST_F(GpuPlanTest, StateOnTheHostTakesTime) {
  const Json estimate =
      Plan("h200", {"model.from=8b", "trainer.optimizer.type=paged_adamw",
                    "trainer.paging.resident_limit=1GB"})["estimate"];
  const double paging = estimate["paging_seconds"];
  EXPECT_NEAR(paging, (8 * 8.03 - 1) / (64 * 0.8), 0.01);
  EXPECT_DOUBLE_EQ(estimate["step_seconds"],
                   estimate["compute_seconds"].get<double>() + paging);
}

TEST_F(GpuPlanTest, TheSpecsNodesCountWithAGivenMemoryToo) {
  const CommandResult result =
      Trainctl({"plan", spec_, "-o", "json", "--device-memory=80GiB"},
               {"model={from: 70b, tokenizer: bytes, lora: {}}",
                "resources={device: cuda, ranks: 16, ranks_per_node: 4}"});
  EXPECT_EQ(result.json()["dp_shard_size"], 4);
}

TEST_F(GpuPlanTest, AnUnknownCardIsRefused) {
  const CommandResult result = Trainctl({"plan", spec_, "--gpu", "a100"});
  EXPECT_EQ(result.code, 2);
  EXPECT_THAT(result.err, HasSubstr("a100-80gb, a100-40gb"));
  EXPECT_EQ(
      Trainctl({"plan", spec_, "--gpu=h100", "--device-memory=1GiB"}).code, 2);
}

}  // namespace
}  // namespace traind
