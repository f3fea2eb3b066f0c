#include <algorithm>

#include "tests/system_test.h"

namespace traind {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

using TrainingTest = SystemTest;

TEST_F(TrainingTest, TheMainJobLearnsAndAccountsForEveryToken) {
  const CommandResult run =
      Train("main", {"trainer.optimizer.type=paged_adamw_8bit"});
  EXPECT_THAT(run.err, ContainsRegex("Rank 1 of 2: CPU.* (AVX|SSE).* kernels(, "
                                     "bf16 on [a-z0-9_]+)?, Gloo"));
  EXPECT_THAT(run.err,
              ContainsRegex("step 1/[0-9]+  loss .* tokens/s .* left\n"));
  for (const char* part : {"the ranks found", "padding", "Replay", "in fp32",
                           "\norders ", "learned (replayed)", "main/model"}) {
    EXPECT_THAT(run.out, HasSubstr(part));
  }

  const Json summary = Summary("main");
  EXPECT_EQ(summary["state"], "SUCCEEDED");
  for (const char* name : {"orders", "prose"}) {
    EXPECT_LT(summary["eval"][name]["after"], summary["eval"][name]["before"]);
  }
  const Json stats = Trainctl({"data", "stats", spec_, "-o", "json"}).json();
  EXPECT_EQ(stats["examples"], 380 + 42);
  EXPECT_EQ(stats["packing"]["lost_tokens"], 0);
  EXPECT_EQ(stats["packing"]["ratio"], summary["packing_ratio"]);
  EXPECT_EQ(stats["packing"]["rank_ratios"], summary["rank_ratios"]);
  std::map<std::string, int64_t> sums;
  for (const Json& step : Metrics("main")) {
    EXPECT_EQ(step["step"], ++sums["steps"]);
    for (const char* key :
         {"samples", "replay_samples", "tokens", "trained_tokens"}) {
      sums[key] += step[key].get<int64_t>();
    }
  }
  EXPECT_EQ(sums["steps"], summary["steps"]);
  EXPECT_EQ(sums["samples"], stats["examples"]);
  EXPECT_EQ(sums["replay_samples"], 42);
  EXPECT_EQ(sums["tokens"], stats["tokens"]);
  EXPECT_EQ(sums["trained_tokens"], stats["trained_tokens"]);

  EXPECT_FALSE(
      Unwrap(ReadJsonObject(folder() / "main/model/tokenizer_config.json"))
          .contains("split_special_tokens"));

  const Path written = folder() / "main/spec.yaml";
  for (const char* part : {"vocab_size: 257", "template: ", "response: "}) {
    EXPECT_THAT(Unwrap(ReadFile(written)), HasSubstr(part));
  }
  EXPECT_EQ(Trainctl({"data", "stats", written, "-o", "json"}).json(), stats);

  // The next job starts where this one ended.
  Train("next", {"model={from: main}", "trainer.train_steps=1"});
  EXPECT_EQ(Summary("next")["eval"]["orders"]["before"],
            summary["eval"]["orders"]["after"]);
}

TEST_F(TrainingTest, TheMetricsSayWhereTheTimeGoes) {
  const CommandResult run =
      Train("timed", {"trainer.train_steps=3", "data.packing_ratio=1",
                      "trainer.batch_size=2"});
  EXPECT_THAT(
      run.out,
      ContainsRegex(
          "% of the rate of matrix products\nTime +data .*%, optimizer "));
  double forward = 0;
  for (const Json& step : Metrics("timed")) {
    double sum = 0;
    for (const char* phase :
         {"data", "forward", "backward", "reduce", "optimizer"}) {
      EXPECT_GT(step["phase_seconds"][phase], 0) << phase;
      sum += step["phase_seconds"][phase].get<double>();
    }
    EXPECT_LE(sum, step["step_seconds"]);
    EXPECT_GT(step["share_of_peak"], 0);
    forward += step["phase_seconds"]["forward"].get<double>();
    // Attention's part lies between those of two equal examples and of one.
    const double tokens = step["tokens"];
    const double products =
        6 * (2 * 32 * (96 + 3 * 128) * tokens +
             257 * 32 * step["trained_tokens"].get<double>());
    const double attention = step["useful_flops_per_second"].get<double>() *
                                 step["step_seconds"].get<double>() -
                             products;
    EXPECT_GE(attention, 6 * 2 * 32 * tokens * tokens / 2);
    EXPECT_LE(attention, 6 * 2 * 32 * tokens * tokens);
  }
  EXPECT_DOUBLE_EQ(Summary("timed")["phase_seconds"]["forward"], forward);
}

TEST_F(TrainingTest, RecomputationChangesNoByteAndMayBeginAtAResume) {
  const Arguments job = {"trainer.train_steps=4", "checkpoint.every_steps=2",
                         "model.dropout=0.1"};
  Train("kept", job);
  Rewind("kept", "recomputed", 2);
  Train("recomputed", With(job, {"trainer.recompute=true"}));
  ExpectSameRun("kept", "recomputed");
}

TEST_F(TrainingTest,
       BucketsThatAreSummedDuringTheBackwardPassGiveTheSameSteps) {
  // Three buckets. Of three ranks with three rows, each has one; of two, one
  // has two micro-batches.
  const Arguments job = {
      "model.config={model_type: llama, hidden_size: 512, intermediate_size: "
      "2048, "
      "num_hidden_layers: 5, num_attention_heads: 8}",
      "data={max_seq_len: 16, packing_ratio: 1, train: [{path: orders.jsonl, "
      "train_on: all}]}",
      "replay=null",
      "trainer={optimizer: {type: sgd}, learning_rate: 0.1, batch_size: 3, "
      "micro_batch_size: 1, train_steps: 3}"};
  for (const std::string ranks : {"1", "2", "3"})
    Train(ranks, With(job, {"resources.ranks=" + ranks}));
  ExpectSameSteps("1", "2");
  ExpectSameSteps("1", "3");
}

TEST_F(TrainingTest, OneRankAndTwoGiveTheSameLosses) {
  const Arguments cases[] = {
      {"data.packing_ratio=1"},
      {"data.packing_ratio=2.6", "trainer.batch_size=3"},
      {"data.packing_ratio=5",
       "model.config={model_type: gpt2, n_embd: 32, n_layer: 2, n_head: 2}"}};
  int number = 0;
  for (Arguments overrides : cases) {
    const std::string name = absl::StrCat(++number, "-on-");
    overrides.insert(overrides.end(), {"trainer.optimizer.type=adamw",
                                       "trainer.train_steps=20"});
    Train(name + "two", overrides);
    overrides.emplace_back("resources.ranks=1");
    Train(name + "one", overrides);
    ExpectSameSteps(name + "one", name + "two");
    EXPECT_EQ(Metrics(name + "one").size(), 20);
  }
}

TEST_F(TrainingTest, DenseBatchesAreTheSameOnOneTwoAndThreeRanks) {
  for (const std::string ranks : {"1", "2", "3"}) {
    Train(ranks, {"data.packing_ratio=dense", "trainer.optimizer.type=adamw",
                  "trainer.train_steps=8", "resources.ranks=" + ranks});
    ExpectSameSteps("1", ranks);
  }
}

TEST_F(TrainingTest, TheExportCarriesItsTemplateAndStopToken) {
  const Path tokenizer =
      std::filesystem::absolute("worker/tokenizer/testdata/smollm2.json");
  Train("chat", {"model.tokenizer=" + tokenizer.string(),
                 "data.train.0.template=qwen3", "trainer.train_steps=1"});
  EXPECT_EQ(Unwrap(ReadJsonObject(folder() /
                                  "chat/model/config.json"))["eos_token_id"],
            Json({0, 3}));
  EXPECT_THAT(Trainctl({"data", "show", spec_}, {"model={from: chat}"}).out,
              HasSubstr("<|im_start|>assistant\n⟦<think>"));
}

TEST_F(TrainingTest, RanksWithDifferentSlicesAllUseTheLeastRatio) {
  // In file order rank 0 gets the short examples, and rank 1 the long.
  std::string lines;
  for (int i = 0; i < 200; ++i) {
    absl::StrAppend(&lines, R"({"prompt": "p", "response": ")",
                    std::string(i % 2 == 0 ? 10 : 200, 'r'), "\"}\n");
  }
  Write("uneven.jsonl", lines);
  Arguments overrides = {"replay=null", "data.train=[{path: uneven.jsonl}]",
                         "data.shuffle=false"};
  Train("auto", overrides);
  const Json summary = Summary("auto");
  const std::vector<double> found = summary["rank_ratios"];
  ASSERT_EQ(found.size(), 2);
  EXPECT_GT(found[0], found[1]);
  EXPECT_GT(found[1], 1);
  EXPECT_EQ(summary["packing_ratio"], found[1]);

  overrides.push_back(absl::StrCat("data.packing_ratio=", found[1]));
  Train("fixed", overrides);
  EXPECT_TRUE(Weights("auto") == Weights("fixed"));
}

TEST_F(TrainingTest, ARankMayHaveNothingToDo) {
  Write("one.jsonl", R"({"prompt": "p", "response": "r"})");
  Train("idle",
        {"replay=null", "data.train=[{path: one.jsonl}]", "resources.ranks=3",
         "data.eval=[{path: one.jsonl, name: again}]"});
  ASSERT_EQ(Metrics("idle").size(), 1);
  EXPECT_NEAR(Metrics("idle")[0]["loss"],
              Summary("idle")["eval"]["again"]["before"], 1e-5);
}

TEST_F(TrainingTest, ClippingScalesTheGradient) {
  // Adam divides the scale out again, unless eps outweighs the gradient.
  const auto gain = [&](const std::string& limit) {
    Train(limit, {"trainer.max_grad_norm=" + limit, "trainer.train_steps=1",
                  "trainer.optimizer={type: adamw, eps: 1}",
                  "trainer.learning_rate=0.1"});
    const Json loss = Summary(limit)["eval"]["orders"];
    return loss["before"].get<double>() - loss["after"].get<double>();
  };
  const double unclipped = gain("0");
  const double norm = Metrics("0")[0]["grad_norm"];
  EXPECT_NEAR(gain(absl::StrCat(norm / 4)) / unclipped, 0.25, 0.03);
}

TEST_F(TrainingTest, TrainTokensEndsAtTheStepThatReachesThem) {
  Train("tokens", {"trainer.train_tokens=5000", "data.packing_ratio=dense"});
  EXPECT_EQ(Summary("tokens")["steps"], 3);
}

TEST_F(TrainingTest, DataStatsCountsTheCutsOfOneEpoch) {
  const Json stats = Trainctl({"data", "stats", spec_, "-o", "json"},
                              {"data.max_seq_len=8", "replay.fraction=0.01",
                               "data.train.0.train_on=all"})
                         .json();
  EXPECT_EQ(stats["truncated_examples"], stats["examples"]);
}

TEST_F(TrainingTest, DataShowGivesTheStream) {
  const std::vector<Json> lines = ParseLines(
      Trainctl({"data", "show", spec_, "-o", "json", "--limit", "10"}).out);
  ASSERT_EQ(lines.size(), 10);
  EXPECT_EQ(lines[0]["source"], "orders");
  EXPECT_EQ(lines[0]["labels"].front(), -100);
  EXPECT_EQ(lines[0]["labels"].back(), lines[0]["input_ids"].back());
  EXPECT_EQ(lines[9]["replay"], true);
  EXPECT_THAT(Trainctl({"data", "show", spec_}).out,
              HasSubstr("\n⟦{\"item\": "));
}

TEST_F(TrainingTest, AHubModelHasTheLossThatTransformersGives) {
  if (HubIsOutOfReach()) GTEST_SKIP() << "the hub is out of reach";
  const Arguments overrides = {"model={from: distilbert/distilgpt2}",
                               "replay=null", "trainer.train_steps=1",
                               "data={packing_ratio: 1, train: [{path: "
                               "orders.jsonl}], eval: [{path: a.txt}]}"};
  Write("a.txt", "The river rose for three days and then fell.\n");
  Train("hub", overrides);
  // From Transformers 5, on that text and an end token.
  EXPECT_NEAR(Summary("hub")["eval"]["a"]["before"], 4.771339, 1e-4);
}

}  // namespace
}  // namespace traind
