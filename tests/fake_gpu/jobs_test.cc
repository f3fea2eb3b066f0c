// Whole jobs with `resources.device: cuda`, through a worker that has the
// fakes.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>
#include <tuple>

#include "common/fs/folders.h"
#include "tests/fake_driver.h"
#include "tests/fake_gpu/settings.h"
#include "tests/fake_gpu/trace.h"
#include "tests/system_test.h"

namespace traind::fake_gpu {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

constexpr char kCuda[] = "resources.device=cuda";
// Of a loss, against the CPU's in fp32.
constexpr double kFp32Tolerance = 1e-4;
constexpr double kBf16Tolerance = 0.02;

class FakeGpuJobsTest : public SystemTest {
 protected:
  FakeGpuJobsTest() {
    setenv("TRAIND_TEST_BINARIES", "tests/fake_gpu/bin", 1);
    for (const char* name :
         {kCapacityVariable, kOldAddmmVariable, kHangVariable, kTraceVariable})
      unsetenv(name);
    Write("job.yaml", R"(
model:
  config: {model_type: llama, hidden_size: 32, intermediate_size: 128,
           num_hidden_layers: 2, num_attention_heads: 4, num_key_value_heads: 2}
data:
  max_seq_len: 256
  packing_ratio: 1
  train: [{path: orders.jsonl, eval_fraction: 0.01}]
trainer: {learning_rate: 3e-3, batch_size: 4, train_steps: 4, precision: fp32,
          optimizer: {type: adamw}}
resources: {ranks: 2, device: cpu}
max_restarts: 0
)");
  }

  CommandResult TrainOnGpu(const std::string& name,
                           const Arguments& overrides = {}) {
    const Path traces = folder() / (name + "-traces");
    EXPECT_EQ(MakeFolders(traces), absl::OkStatus());
    setenv(kTraceVariable, traces.c_str(), 1);
    return Train(name, With(overrides, {kCuda}));
  }

  Trace TraceOf(const std::string& name, int gpu = 0) const {
    return ReadTrace(folder() / (name + "-traces"), gpu);
  }

  // One rank is the quickest, and ranks change no result.
  void TrainOnCpu(const Arguments& overrides = {}) {
    Train("cpu",
          With(overrides, {"resources.ranks=1", "trainer.precision=fp32"}));
  }

  // Also in the held-out loss, which shows the last update.
  void ExpectCpusLosses(const std::string& name, double tolerance) const {
    SCOPED_TRACE(name);
    ExpectSameSteps("cpu", name, tolerance);
    for (const char* when : {"before", "after"}) {
      EXPECT_NEAR(Summary(name)["eval"]["orders"][when],
                  Summary("cpu")["eval"]["orders"][when], tolerance);
    }
    EXPECT_EQ(Summary(name)["skipped_steps"], 0);
  }

  // For the second step of two ranks, which follows no evaluation or
  // checkpoint.
  void ExpectOneWaitInAStep(const std::string& name) const {
    for (const int gpu : {0, 1}) {
      const std::vector<Trace> steps = StepsOf(TraceOf(name, gpu));
      EXPECT_THAT(NamesOf(steps.at(1), "wait"), ElementsAre("TakeIntervals"))
          << name;
    }
  }

  // Of the device's memory, in each step.
  std::vector<int64_t> StepPeaks(const std::string& name) const {
    std::vector<int64_t> peaks;
    for (const Trace& step : StepsOf(TraceOf(name)))
      peaks.push_back(OfKind(step, "memory").back().sizes[0]);
    return peaks;
  }

  Json Generate(const std::string& name, const std::string& device) {
    const CommandResult result =
        Trainctl({"generate", folder() / name, "Send 3 red mugs to Oslo.",
                  "--max-tokens", "8", "--device", device, "-o", "json"});
    EXPECT_EQ(result.code, 0) << result.err;
    return result.json();
  }

  const FakeDriver driver_{"80 80"};
};

TEST_F(FakeGpuJobsTest, ObjectivesAndGeneratedReplayGiveTheCpusLosses) {
  std::filesystem::copy("tests/testdata/objectives", folder(),
                        std::filesystem::copy_options::recursive);
  for (const auto& [objective, file, sharded] :
       {std::tuple<std::string, std::string, std::string>(
            "type: dpo", "chat_pairs", "false"),
        {"type: orpo", "chat_pairs", "true"},
        {"type: kto", "chat_labels", "false"},
        {"type: distill, teacher: teacher", "tokens", "true"}}) {
    const Arguments job = {
        "model={from: student}", "trainer.objective={" + objective + "}",
        "data.train=[{name: orders, eval_fraction: 0.1, path: " + file +
            ".jsonl}]",
        "replay={fraction: 0.25, generate: {samples: 4, max_tokens: 6}}"};
    for (const char* name : {"cpu", "gpu", "gpu-traces"})
      RemoveAll(folder() / name);
    // The GPU comes first, so that it writes the samples.
    TrainOnGpu("gpu", With(job, {"trainer.shard_weights=" + sharded}));
    TrainOnCpu(job);
    ExpectCpusLosses("gpu", kFp32Tolerance);
    ExpectOneWaitInAStep("gpu");
  }
}

TEST_F(FakeGpuJobsTest, EachLayoutAndPrecisionGivesTheCpusLosses) {
  const Arguments job = {"eval.every_steps=2", "trainer.micro_batch_size=1"};
  TrainOnCpu(job);

  EXPECT_THAT(TrainOnGpu("one", With(job, {"resources.ranks=1"})).err,
              HasSubstr("a fake GPU, NCCL"));
  ExpectCpusLosses("one", kFp32Tolerance);
  EXPECT_THAT(OfKind(TraceOf("one"), "attention"), IsEmpty());

  TrainOnGpu("sharded", job);
  ExpectCpusLosses("sharded", kFp32Tolerance);
  EXPECT_THAT(NamesOf(TraceOf("sharded", 1), "collective"),
              IsSupersetOf({"reduce_scatter", "all_gather"}));
  ExpectOneWaitInAStep("sharded");

  setenv(kOldAddmmVariable, "1", 1);
  TrainOnGpu("whole", With(job, {"trainer.precision=bf16_mixed",
                                 "trainer.shard_optimizer=false"}));
  ExpectCpusLosses("whole", kBf16Tolerance);
  EXPECT_THAT(NamesOf(TraceOf("whole"), "collective"),
              Not(Contains("reduce_scatter")));
  EXPECT_THAT(NamesOf(TraceOf("whole"), "attention"), Contains("backward"));
  ExpectOneWaitInAStep("whole");
}

TEST_F(FakeGpuJobsTest, ALayerWaitsOnlyForTheWeightsOfItsOwnBucket) {
  std::string lines;
  for (int i = 0; i < 8; ++i)
    absl::StrAppend(&lines, R"({"prompt": "p", "response": ")", i, "\"}\n");
  Write("short.jsonl", lines);
  // The third layer is in a second bucket.
  constexpr char kModel[] =
      "model.config={model_type: llama, hidden_size: 512, intermediate_size: "
      "2048, num_hidden_layers: 3, num_attention_heads: 4}";
  const Arguments job = {kModel, "data.train=[{path: short.jsonl}]",
                         "trainer.train_steps=2", "trainer.precision=bf16",
                         "trainer.optimizer.type=sgd"};
  TrainOnGpu("gpu", job);
  // Weights that were read too early would be NaNs.
  EXPECT_EQ(Summary("gpu")["skipped_steps"], 0);
  std::string order;
  const std::vector<Trace> steps = StepsOf(TraceOf("gpu"));
  for (const Event& event : steps.at(1)) {
    if (event.kind == "product" && !order.ends_with('P')) order += 'P';
    if (event.kind == "finish" && event.name == "all_gather") order += 'G';
    if (event.kind == "collective" && event.name == "reduce_scatter")
      order += 'S';
  }
  // Gather, products, gather, and the sums beside the backward pass.
  EXPECT_EQ(order, "GPGPSPS");
}

TEST_F(FakeGpuJobsTest, ShardedWeightsTravelBesideTheCompute) {
  const Arguments job = {"model.config.num_hidden_layers=3",
                         "trainer.batch_size=3", "trainer.micro_batch_size=1",
                         "checkpoint={every_steps: 3}"};
  TrainOnCpu(job);
  const Arguments sharded = With(job, {"trainer.shard_weights=true"});
  TrainOnGpu("gpu", sharded);
  ExpectCpusLosses("gpu", kFp32Tolerance);
  ExpectOneWaitInAStep("gpu");
  Rewind("gpu", "resumed", 3);
  TrainOnGpu("resumed", sharded);
  ExpectSameRun("gpu", "resumed");

  // A capital starts a collective, and a small letter waits for it.
  const std::vector<Trace> steps = StepsOf(TraceOf("gpu"));
  std::string order;
  for (const Event& event : steps.at(1)) {
    const bool starts = event.kind == "collective";
    if (event.kind == "product" && !order.ends_with('.')) order += '.';
    if (event.name == "all_gather") order += starts ? 'G' : 'g';
    if (event.name == "reduce_scatter") order += starts ? 'S' : 's';
  }
  // Dots are products. Apart from the embeddings and the first layer, each
  // group arrives during the products before it, and is summed during those
  // after it.
  constexpr char kForward[] = "GgGgG.gG.gGG.gg.";
  constexpr char kBackward[] = "SSG.SgsG.Sgss.SsS";
  EXPECT_THAT(order, testing::StartsWith(absl::StrCat(kForward, kBackward)));

  // Each rank is a replica of its own, and sums with the other once in a step.
  TrainOnGpu("replicas", With(job, {"trainer.dp_shard_size=1",
                                    "trainer.precision=bf16_mixed"}));
  ExpectCpusLosses("replicas", kBf16Tolerance);
  ExpectOneWaitInAStep("replicas");
}

TEST_F(FakeGpuJobsTest, AFourBitBaseGivesTheCpusLossesShardedOrNot) {
  Train("base", {"resources.ranks=1", "trainer.train_steps=30"});
  const Arguments job = {
      "model={from: base, quantize: nf4, lora: {r: 4, merge: true}}",
      "trainer.recompute=true"};
  TrainOnCpu(job);
  TrainOnGpu("whole", job);
  ExpectCpusLosses("whole", kFp32Tolerance);
  EXPECT_EQ(Generate("whole/adapter", "cuda"),
            Generate("whole/adapter", "cpu"));
  TrainOnGpu("sharded", With(job, {"trainer.shard_weights=true",
                                   "trainer.precision=bf16_mixed"}));
  ExpectCpusLosses("sharded", kBf16Tolerance);
  ExpectOneWaitInAStep("sharded");
}

TEST_F(FakeGpuJobsTest, OnlyExpertsMakeTheHostWaitAgain) {
  constexpr char kHybrid[] =
      "model.config={hidden_size: 32, num_hidden_layers: 2, "
      "num_attention_heads: 4, num_key_value_heads: 2, head_dim: 8, "
      "full_attention_interval: 2, linear_num_key_heads: 1, "
      "linear_num_value_heads: 2, linear_key_head_dim: 8, "
      "linear_value_head_dim: 8, model_type: ";
  const std::pair<std::string, Arguments> families[] = {
      {"gemma2", {"model.config.model_type=gemma2", "model.config.head_dim=8"}},
      {"olmo2", {"model.config.model_type=olmo2"}},
      {"dense",
       {absl::StrCat(kHybrid, "qwen3_5_text, intermediate_size: 32}")}},
      {"experts",
       {absl::StrCat(kHybrid,
                     "qwen3_5_moe_text, num_experts: 8, num_experts_per_tok: "
                     "2, moe_intermediate_size: 16, "
                     "shared_expert_intermediate_size: 16}")}}};
  for (const auto& [name, job] : families) {
    std::filesystem::remove_all(folder() / "cpu");
    TrainOnCpu(job);
    TrainOnGpu(name, With(job, {"trainer.precision=bf16_mixed"}));
    ExpectCpusLosses(name, kBf16Tolerance);
    if (name != "experts") ExpectOneWaitInAStep(name);
  }
  EXPECT_THAT(NamesOf(StepsOf(TraceOf("experts")).at(1), "wait"),
              ElementsAre("to_host", "to_host", "TakeIntervals"));
  EXPECT_EQ(Generate("experts", "cuda"), Generate("experts", "cpu"));

  const Arguments adapted = {
      "model={from: experts, quantize: nf4, lora: {r: 4, target_modules: "
      "[all-linear, gate_up_proj, experts.down_proj]}}"};
  std::filesystem::remove_all(folder() / "cpu");
  TrainOnCpu(adapted);
  TrainOnGpu("adapted", With(adapted, {"trainer.precision=bf16_mixed"}));
  ExpectCpusLosses("adapted", kBf16Tolerance);
}

TEST_F(FakeGpuJobsTest, OtherFamiliesGiveTheCpusLossesWithAnIdleRank) {
  // One is held out, so the fourth step has a row for only one of the ranks.
  const std::vector<Json> lines =
      ParseLines(Unwrap(ReadFile(folder() / "orders.jsonl")));
  std::string few;
  for (int i = 0; i < 8; ++i) few += lines[i].dump() + "\n";
  Write("orders.jsonl", few);
  for (const char* config :
       {"{model_type: gpt2, n_embd: 32, n_layer: 2, n_head: 4}",
        "{model_type: qwen3, hidden_size: 32, intermediate_size: 48, head_dim: "
        "16, num_hidden_layers: 2, num_attention_heads: 4, "
        "num_key_value_heads: 2}"}) {
    SCOPED_TRACE(config);
    const Arguments job = {
        absl::StrCat("model={dropout: 0.1, config: ", config, "}"),
        "model.config.vocab_size=1003",
        "trainer.batch_size=2",
        "trainer.train_steps=null",
        "data.train=[{path: orders.jsonl, eval_fraction: 0.125}]",
        "trainer.recompute=true",
        "trainer.optimizer.type=lamb"};
    TrainOnCpu(job);
    TrainOnGpu("gpu", job);
    ExpectCpusLosses("gpu", kFp32Tolerance);
    const std::vector<Trace> steps = StepsOf(TraceOf("gpu", 1));
    ASSERT_EQ(steps.size(), 4);
    EXPECT_THAT(OfKind(steps.back(), "product"), IsEmpty());
    // cuBLAS's fast kernels take no odd size, so the head's are split.
    std::set<int64_t> sizes;
    for (const Event& product : OfKind(TraceOf("gpu"), "product"))
      sizes.insert(product.sizes.begin(), product.sizes.end());
    EXPECT_THAT(sizes, Contains(960));
    EXPECT_THAT(sizes, Not(Contains(1003)));
    for (const char* name : {"cpu", "gpu", "gpu-traces"})
      std::filesystem::remove_all(folder() / name);
  }
}

TEST_F(FakeGpuJobsTest, PagedEightBitStateIsStreamedSavedAndResumed) {
  const Arguments job = {"trainer.optimizer.type=paged_adamw_8bit",
                         "trainer.precision=bf16_mixed",
                         "checkpoint={every_steps: 2}"};
  TrainOnCpu(job);
  const Arguments streamed = With(job, {"trainer.paging.resident_limit=64KiB"});
  TrainOnGpu("a", streamed);
  ExpectCpusLosses("a", kBf16Tolerance);
  EXPECT_THAT(NamesOf(TraceOf("a"), "transfer"),
              IsSupersetOf({"prefetch", "load", "store"}));
  ExpectOneWaitInAStep("a");
  Rewind("a", "b", 2);
  TrainOnGpu("b", streamed);
  EXPECT_EQ(StepsOf(TraceOf("b")).size(), 2);
  ExpectSameRun("a", "b");
}

TEST_F(FakeGpuJobsTest, AnAdapterTrainsMergesAndGenerates) {
  Train("base", {"resources.ranks=1", "trainer.train_steps=30"});
  const Arguments job = {
      "model={from: base, lora: {r: 4, dropout: 0.1, merge: true}}",
      "model.lora.trainable_token_indices=[32, 256]",
      "trainer.precision=bf16_mixed"};
  TrainOnCpu(job);
  TrainOnGpu("gpu", job);
  ExpectCpusLosses("gpu", kBf16Tolerance);
  ExpectOneWaitInAStep("gpu");
  EXPECT_NE(Unwrap(ReadFile(folder() / "gpu/model/model.safetensors")),
            Weights("base"));
  const size_t events = TraceOf("gpu").size();
  EXPECT_EQ(Generate("gpu/model", "cuda"), Generate("gpu/adapter", "cpu"));
  EXPECT_GT(TraceOf("gpu").size(), events);
}

TEST_F(FakeGpuJobsTest, SavedModulesNoiseAndSmoothingAddNoWait) {
  Train("base", {"resources.ranks=1"});
  const Arguments job = {
      "model={from: base, lora: {r: 4, modules_to_save: [lm_head, k_proj]}}",
      "trainer.label_smoothing=0.1", "trainer.neftune_noise_alpha=5",
      "trainer.precision=bf16_mixed"};
  TrainOnCpu(job);
  TrainOnGpu("gpu", job);
  ExpectCpusLosses("gpu", kBf16Tolerance);
  ExpectOneWaitInAStep("gpu");
}

TEST_F(FakeGpuJobsTest, TasksGiveTheCpusScoresAndAnswersWithShardedWeights) {
  std::string lines;
  for (const char* question : {"One?", "One more?", "Two?"}) {
    lines += Json{{"question", question},
                  {"choices", {"{", "the", "so"}},
                  {"answer", 0}}
                 .dump() +
             "\n";
  }
  Write("quiz.jsonl", lines);
  const Arguments job = {
      "eval.tasks=[{path: quiz.jsonl, metric: choice}, {path: orders.jsonl, "
      "limit: 5, max_tokens: 4}]",
      "trainer.train_steps=2"};
  TrainOnCpu(job);
  TrainOnGpu("gpu", With(job, {"trainer.shard_weights=true"}));
  ASSERT_EQ(Summary("cpu")["sample_answers"].size(), 3);
  for (const char* key : {"tasks", "sample_answers", "sample_answers_before"})
    EXPECT_EQ(Summary("gpu")[key], Summary("cpu")[key]) << key;
}

TEST_F(FakeGpuJobsTest, AJobThatRunsOutOfMemoryGoesOnWithSmallerMicroBatches) {
  const Arguments job = {"resources.ranks=1", "trainer.train_steps=2"};
  TrainOnGpu("two", With(job, {"trainer.micro_batch_size=2"}));
  const auto peak = Summary("two")["peak_memory_bytes"].get<int64_t>();
  setenv(kCapacityVariable, absl::StrCat(peak).c_str(), 1);
  EXPECT_THAT(TrainOnGpu("four", With(job, {"trainer.micro_batch_size=4"})).err,
              HasSubstr("micro-batch of 4 rows; restarting with 2"));
  EXPECT_TRUE(Weights("two") == Weights("four"));
}

TEST_F(FakeGpuJobsTest, TheRankWhoseGpuHangsIsNamed) {
  setenv(kHangVariable, "1", 1);
  const CommandResult result =
      Trainctl({"run", spec_, "--output-dir", folder() / "out"},
               {kCuda, "timeouts.progress=6s"});
  EXPECT_EQ(result.code, 1);
  EXPECT_THAT(result.err, HasSubstr("rank 1 made no progress"));
}

TEST_F(FakeGpuJobsTest, ThePlanForeseesTheActivationsOfAStep) {
  // Flash attention, and the plain form.
  for (const std::string precision : {"bf16_mixed", "fp32"}) {
    SCOPED_TRACE(precision);
    const Arguments job = {"model.config.hidden_size=128",
                           "trainer.precision=" + precision,
                           "trainer.train_steps=3", "resources.ranks=1", kCuda};
    TrainOnGpu(precision, job);
    const Json plan =
        Trainctl({"plan", spec_, "-o", "json"}, job).json()["memory_bytes"];
    // The first step's has what is left of measuring the product rate.
    const std::vector<int64_t> peaks = StepPeaks(precision);
    ASSERT_EQ(peaks.size(), 3);
    double used = std::max(peaks[1], peaks[2]);
    for (const char* lasting : {"weights", "gradients", "optimizer"})
      used -= plan[lasting].get<double>();
    const double share = used / plan["activations"].get<double>();
    std::cout << precision << ": " << share << " of the plan\n";
    EXPECT_LT(share, 1.03);
    EXPECT_GT(share, 0.85);
  }
}

}  // namespace
}  // namespace traind::fake_gpu
