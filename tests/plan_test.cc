#include <sys/resource.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "tests/fake_driver.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::HasSubstr;

class PlanTest : public SystemTest {
 protected:
  Json Plan(const Arguments& overrides, const std::string& memory = "80GiB") {
    const CommandResult result = Trainctl(
        {"plan", spec_, "-o", "json", "--device-memory", memory}, overrides);
    if (result.code != 0) throw std::runtime_error(result.err);
    return result.json();
  }

  // A Llama of 6.7 billion parameters, whose weights are not needed.
  Arguments LargeModel() {
    Write("large/config.json",
          R"({"model_type": "llama", "dtype": "bfloat16"})");
    return {"model={from: large, tokenizer: bytes}",
            "resources={device: cuda, ranks: 1}", "data.max_seq_len=2048",
            "trainer.batch_size=32"};
  }
};

TEST_F(PlanTest, ItsCountsAreThoseOfTheRun) {
  const Arguments job = {"trainer.epochs=0.3"};
  const Json plan = Plan(job);
  Train("a", job);
  const Json summary = Summary("a");
  for (const char* key :
       {"steps", "samples", "tokens", "parameters", "trainable_parameters"})
    EXPECT_EQ(plan[key], summary[key]) << key;
  EXPECT_EQ(plan["fits"], true);
  int64_t sum = 0;
  for (const int64_t part : plan["memory_bytes"]) sum += part;
  EXPECT_EQ(plan["peak_memory_bytes"], sum);
  EXPECT_THAT(
      Unwrap(ReadFile(folder() / "a/spec.yaml")),
      HasSubstr(absl::StrCat(
          "micro_batch_size: ", plan["micro_batch_size"].get<int>(), "\n")));
}

TEST_F(PlanTest, EveryRemedyMakesTheJobFit) {
  const Arguments job = With(LargeModel(), {"trainer.optimizer.type=adamw",
                                            "trainer.micro_batch_size=8"});
  std::string all;
  for (const char* memory : {"24GiB", "80GiB", "140GiB"}) {
    const Json plan = Plan(job, memory);
    EXPECT_EQ(plan["parameters"], 6738415616);
    EXPECT_EQ(plan["fits"], false);
    EXPECT_FALSE(plan["remedies"].empty());
    for (const Arguments remedy : plan["remedies"])
      EXPECT_EQ(Plan(With(job, remedy), memory)["fits"], true) << Json(remedy);
    all += plan["remedies"].dump();
  }
  for (const char* key : {"micro_batch_size", "recompute", "lora", "paged_"})
    EXPECT_THAT(all, HasSubstr(key));
  EXPECT_THAT(Trainctl({"plan", spec_, "--device-memory", "1GiB"}, job).out,
              HasSubstr("short of a smaller model"));
  EXPECT_EQ(Trainctl({"plan", spec_, "--device-memory", "much"}).code, 2);
}

TEST_F(PlanTest, RowsAreShortenedAsFarAsIsNeeded) {
  const Arguments job = With(
      LargeModel(),
      {"model.lora={}", "trainer.recompute=true", "data.packing_ratio=dense"});
  const Json shortest =
      Plan(With(job, {"data.max_seq_len=256", "trainer.micro_batch_size=1"}));
  const int64_t bytes = shortest["needed_memory_bytes"];
  EXPECT_THAT(Plan(job, absl::StrCat(bytes + (1 << 20)))["remedies"].dump(),
              HasSubstr("max_seq_len=256"));
}

TEST_F(PlanTest, PagedStateThatTheGpuCannotHoldCountsOnTheHost) {
  const Arguments job = With(
      LargeModel(), {"trainer.optimizer.type=paged_adamw",
                     "trainer.precision=bf16", "trainer.micro_batch_size=1"});
  const Json plan = Plan(job);
  EXPECT_EQ(plan["fits"], true);
  EXPECT_EQ(plan["host_memory_bytes"],
            plan["peak_memory_bytes"].get<int64_t>() - (int64_t{80} << 30));
  EXPECT_EQ(Plan(job, "1TiB")["host_memory_bytes"], 0);
}

TEST_F(PlanTest, WhatFlashAttentionRefusesCountsTheWeightsOfABlockOfQueries) {
  const auto activations = [&](int head_dim, const Arguments& more = {}) {
    const Json plan = Plan(
        With({"resources={device: cuda, ranks: 1}", "data.max_seq_len=4096",
              "data.packing_ratio=dense", "trainer.micro_batch_size=1",
              "model.config.num_attention_heads=8",
              "model.config.max_position_embeddings=8192",
              absl::StrCat("model.config.head_dim=", head_dim)},
             more));
    return plan["memory_bytes"]["activations"].get<int64_t>();
  };
  // A row is nearly full, and the plain form holds four fp32 copies.
  constexpr int64_t kWeights = int64_t{16} * 8 * 256 * 3500;
  for (const auto& [taken, refused] : {std::pair(8, 4), {96, 100}, {256, 264}})
    EXPECT_GT(activations(refused) - activations(taken), kWeights) << refused;
  EXPECT_GT(activations(8, {"trainer.precision=fp32"}) - activations(8),
            kWeights);
  const Arguments capped = {"model.config.model_type=gemma2"};
  EXPECT_GT(activations(8, capped) - activations(8), kWeights);
  // Twice the row takes twice the memory, and not four times.
  EXPECT_LT(activations(8, With(capped, {"data.max_seq_len=8192"})),
            2.4 * activations(8, capped));
}

TEST_F(PlanTest, RanksOnGpusLeaveRoomForTheBuffersOfNccl) {
  const auto other = [&](int ranks) -> int64_t {
    return Plan({absl::StrCat("resources={device: cuda, ranks: ", ranks,
                              "}")})["memory_bytes"]["other"];
  };
  // The most that has been reported for one communicator.
  for (const int ranks : {2, 4}) EXPECT_GE(other(ranks) - other(1), 1.6e9);
}

TEST_F(PlanTest, ARankHasTheSmallestShareThatASlotHasOfAGpu) {
  const FakeDriver driver("120 96");
  const auto plan = [&](int ranks, const Arguments& flags) {
    return Trainctl(
        With({"plan", spec_, "-o", "json"}, flags),
        {absl::StrCat("resources={device: cuda, ranks: ", ranks, "}")});
  };
  const auto gib = [&](int ranks, const Arguments& flags = {}) {
    return plan(ranks, flags).json()["device_memory_bytes"].get<int64_t>() >>
           30;
  };
  EXPECT_EQ(gib(1), 120);
  EXPECT_EQ(gib(2), 96);
  EXPECT_EQ(gib(3), 120 / 2);
  EXPECT_EQ(gib(1, {"--slots=4"}), 96 / 2);
  EXPECT_EQ(gib(2, {"--slots=5"}), 120 / 3);

  EXPECT_THAT(plan(2, {"--slots=1"}).err, HasSubstr("--slots: the job's 2"));
  EXPECT_EQ(plan(1, {"--slots=2", "--device-memory=1GiB"}).code, 2);
  EXPECT_THAT(Trainctl({"plan", spec_, "--slots=2"}).err,
              HasSubstr("--slots: applies only to a job on GPUs"));
}

TEST_F(PlanTest, NoRemedyHasMoreRanksThanTheGpusCanServe) {
  const Arguments job = With(
      LargeModel(), {"trainer.optimizer.type=adamw", "trainer.recompute=true"});
  const auto plan = [&](const char* gpus, const Arguments& flags) {
    const FakeDriver driver(gpus);
    return Trainctl(With({"plan", spec_}, flags), job).out;
  };
  EXPECT_THAT(plan("80 80 80 80", {}), HasSubstr("resources.ranks=2"));
  const std::string alone = plan("80", {});
  EXPECT_THAT(alone, HasSubstr("It does not fit"));
  EXPECT_THAT(alone, testing::Not(HasSubstr("resources.ranks")));
  EXPECT_THAT(plan("80", {"--slots=2"}), HasSubstr("as 2 slots share its GPU"));
}

using SlotsTest = ServedTest;

TEST_F(SlotsTest, ARankLearnsOfTheSlotsThatOtherJobsMayTake) {
  const v1::Job job = AwaitTraining(Submit({kEndless, "resources.ranks=1"}));
  const Arguments words = absl::StrSplit(
      Unwrap(ReadFile(absl::StrCat("/proc/", job.ranks(0).pid(), "/cmdline"))),
      '\0');
  EXPECT_THAT(Json(words).dump(), HasSubstr(R"("--slots","2")"));
}

TEST_F(PlanTest, AJobResumesWithTheMicroBatchThatItIsGiven) {
  const Arguments job = {"trainer.train_steps=2",
                         "checkpoint={every_steps: 1}"};
  Train("a", job);
  Rewind("a", "b", 1);
  Train("b", With(job, {"trainer.micro_batch_size=1"}));
  EXPECT_THAT(Unwrap(ReadFile(folder() / "b/spec.yaml")),
              HasSubstr("micro_batch_size: 1\n"));
  ExpectSameSteps("a", "b");
}

TEST_F(PlanTest, TheDefaultMicroBatchIsWhatFits) {
  const Arguments job = With(LargeModel(), {"model.lora={}"});
  const Json small = Plan(job, "40GiB");
  const Json large = Plan(job, "80GiB");
  EXPECT_EQ(small["fits"], true);
  EXPECT_LT(small["micro_batch_size"], large["micro_batch_size"]);
  EXPECT_EQ(large["memory_bytes"]["gradients"],
            4 * large["trainable_parameters"].get<int64_t>());
}

TEST_F(PlanTest, AJobThatCannotFitFailsBeforeItReadsDataOrWeights) {
  Write(
      "huge/config.json",
      R"({"model_type": "llama", "hidden_size": 65536, "num_hidden_layers": 64})");
  Write("orders.jsonl", "not JSON");
  const CommandResult result =
      Trainctl({"run", spec_, "--output-dir", folder() / "a"},
               {"model={from: huge, tokenizer: bytes}"});
  EXPECT_EQ(result.code, 1);
  EXPECT_THAT(result.err, HasSubstr("the job does not fit"));
  EXPECT_EQ(Summary("a")["restarts"], 0);
}

TEST_F(PlanTest, AJobThatRunsOutOfMemoryGoesOnWithASmallerMicroBatch) {
  // A row's activations take 0.3 GiB, and a process may map 1.5 GiB.
  const Arguments job = {
      "model.config={model_type: gpt2, n_embd: 4, n_head: 1, n_layer: 4}",
      "model.config.n_inner=32768",
      "data.packing_ratio=dense",
      "replay=null",
      "trainer={batch_size: 8, micro_batch_size: 8, train_steps: 1}",
      "resources.ranks=1",
      "max_restarts=0"};
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_DATA, &before), 0);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_DATA, &before); };
  const rlimit low = {rlim_t{1536} << 20, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_DATA, &low), 0);
  EXPECT_THAT(
      Train("a", job).err,
      HasSubstr(
          "out of memory with a micro-batch of 8 rows; restarting with 4"));
  EXPECT_GE(Summary("a")["restarts"], 2);

  const CommandResult hopeless = Trainctl(
      {"run", spec_, "--output-dir", folder() / "b"},
      With(job, {"model.config.n_layer=24", "trainer.micro_batch_size=1"}));
  EXPECT_EQ(hopeless.code, 1);
  EXPECT_THAT(hopeless.err, HasSubstr("out of memory with one row"));
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "c"},
                       With(job, {"model.config.n_embd=768",
                                  "trainer.micro_batch_size=1"}))
                  .err,
              HasSubstr("out of memory for the weights"));
}

}  // namespace
}  // namespace traind
