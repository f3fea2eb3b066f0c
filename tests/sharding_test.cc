#include "common/job/output_folder.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr char kSharded[] = "trainer.shard_weights=true";

class ShardingTest : public SystemTest {
 protected:
  static Arguments On(int ranks, const Arguments& job) {
    return With(job, {absl::StrCat("resources.ranks=", ranks)});
  }

  // The held-out loss shows the last update too.
  void ExpectOneRanksResults(const std::string& name,
                             double tolerance = 1e-4) const {
    SCOPED_TRACE(name);
    ExpectSameSteps("one", name, tolerance);
    const Json theirs = Summary(name), ours = Summary("one");
    for (const char* when : {"before", "after"}) {
      EXPECT_NEAR(theirs["eval"]["orders"][when], ours["eval"]["orders"][when],
                  tolerance);
    }
    EXPECT_EQ(theirs["skipped_steps"], 0);
  }

  const Arguments job_ = {"trainer.optimizer.type=adamw",
                          "trainer.train_steps=20", "data.max_seq_len=256",
                          "data.packing_ratio=2", "model.dropout=0.1"};
};

TEST_F(ShardingTest, TwentyStepsGiveOneRanksLosses) {
  // The ranks get unequal numbers of micro-batches.
  const Arguments job =
      With(job_, {"trainer.batch_size=5", "eval.every_steps=7",
                  "trainer.micro_batch_size=1"});
  Train("one", On(1, job));
  for (const int ranks : {2, 3, 4}) {
    const std::string name = absl::StrCat(ranks);
    EXPECT_THAT(Train(name, With(On(ranks, job), {kSharded})).err,
                HasSubstr("The weights are sharded over " + name + " ranks"));
    ExpectOneRanksResults(name);
    EXPECT_EQ(Summary(name)["optimizer_state_bytes"],
              Summary("one")["optimizer_state_bytes"]);
  }
  EXPECT_THAT(
      Train("hybrid", With(On(4, job), {"trainer.dp_shard_size=2"})).err,
      HasSubstr("sharded over 2 ranks, in 2 copies"));
  ExpectOneRanksResults("hybrid");
}

TEST_F(ShardingTest, ARankWithoutRowsOrHeldOutSamplesTakesPart) {
  // One is held out, and the twentieth step has a single row.
  const std::vector<Json> lines =
      ParseLines(Unwrap(ReadFile(folder() / "orders.jsonl")));
  std::string few;
  for (int i = 0; i < 78; ++i) few += lines[i].dump() + "\n";
  Write("orders.jsonl", few);
  const Arguments job =
      With(job_, {"replay=null", "data.train.0.eval_fraction=0.013",
                  "data.packing_ratio=1", "trainer.train_steps=null",
                  "trainer.epochs=1", "trainer.recompute=true",
                  "model.config.tie_word_embeddings=true"});
  Train("one", On(1, job));
  ASSERT_EQ(Metrics("one").size(), 20);
  ASSERT_EQ(Metrics("one").back()["samples"], 1);
  for (const int ranks : {2, 3, 4}) {
    Train(absl::StrCat(ranks), With(On(ranks, job), {kSharded}));
    ExpectOneRanksResults(absl::StrCat(ranks));
  }
}

TEST_F(ShardingTest, NormsAreThoseOfWholeTensors) {
  for (const std::string type : {"lamb", "lars"}) {
    const Arguments job =
        With(job_, {"trainer.optimizer.type=" + type, "trainer.train_steps=6",
                    type == "lars" ? "trainer.learning_rate=3"
                                   : "trainer.learning_rate=0.02"});
    std::filesystem::remove_all(folder() / "one");
    Train("one", On(1, job));
    Train(type, With(On(3, job), {kSharded}));
    ExpectOneRanksResults(type);
  }
}

// Two ranks add two numbers, whose order changes nothing.
TEST_F(ShardingTest, OnTwoRanksPagedEightBitStateGivesTheUnshardedBytes) {
  const Arguments job = With(
      job_,
      {"trainer.optimizer.type=paged_adamw_8bit", "trainer.train_steps=6",
       "trainer.paging.resident_limit=64KiB", "trainer.precision=bf16_mixed"});
  EXPECT_THAT(Train("whole", job).err, Not(HasSubstr("sharded")));
  Train("sharded", With(job, {kSharded}));
  ExpectSameRun("whole", "sharded");
}

TEST_F(ShardingTest, ACheckpointResumesOnAnyRanksShardedOrNot) {
  const Arguments job =
      With(job_, {"trainer.train_steps=8", "checkpoint={every_steps: 4}"});
  const Arguments hybrid = With(On(4, job), {"trainer.dp_shard_size=2"});
  Train("one", On(1, job));
  Train("hybrid", hybrid);
  Rewind("hybrid", "again", 4);
  Train("again", hybrid);
  ExpectSameRun("hybrid", "again");

  const auto resume = [&](const std::string& from, const std::string& name,
                          const Arguments& overrides) {
    Rewind(from, name, 4);
    EXPECT_THAT(Train(name, overrides).err, HasSubstr("Loaded the checkpoint"));
    ExpectOneRanksResults(name);
  };
  resume("one", "sharded", With(On(3, job), {kSharded}));
  resume("hybrid", "resharded", With(On(3, job), {kSharded}));
  resume("hybrid", "whole", On(2, job));
  resume("hybrid", "replicated",
         With(On(4, job), {"trainer.shard_optimizer=false"}));
}

TEST_F(ShardingTest, TheBestStepIsExportedInSeveralFiles) {
  const Arguments job =
      With(job_, {"trainer.train_steps=6", "trainer.learning_rate=0.3",
                  "trainer.schedule={type: constant, warmup_fraction: 0.9}",
                  "eval={every_steps: 1, keep_best: true}",
                  "output.max_shard_size=40KB"});
  Train("whole", job);
  Train("sharded", With(job, {kSharded}));
  ASSERT_LT(Summary("sharded")["best_step"], 6);
  int files = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(folder() / "whole/model")) {
    const Path name = entry.path().filename();
    files += name.extension() == ".safetensors";
    EXPECT_TRUE(Unwrap(ReadFile(entry.path())) ==
                Unwrap(ReadFile(folder() / "sharded/model" / name)))
        << name;
  }
  EXPECT_GT(files, 2);
}

TEST_F(ShardingTest, ItWorksWithLoraAndAFourBitBase) {
  Train("base",
        {"trainer.train_steps=10", "resources.ranks=1", "output.dtype=bf16"});
  for (const std::string quantize : {"null", "nf4"}) {
    const Arguments job = With(
        job_, {"model={from: base, lora: {r: 4, dropout: 0.1, merge: true}}",
               "model.add_tokens=[Send]", "model.quantize=" + quantize,
               "trainer.train_steps=6", "checkpoint={every_steps: 3}"});
    const Arguments sharded = With(On(3, job), {kSharded});
    std::filesystem::remove_all(folder() / "one");
    Train("one", On(1, job));
    Train(quantize, sharded);
    ExpectOneRanksResults(quantize);
    Rewind(quantize, quantize + "-resumed", 3);
    Train(quantize + "-resumed", sharded);
    ExpectSameRun(quantize, quantize + "-resumed");
    EXPECT_TRUE(HoldsModel(folder() / quantize / "model"));
  }
}

TEST_F(ShardingTest, KeysThatContradictItAreRefused) {
  for (const auto& [overrides, message] :
       std::vector<std::pair<Arguments, std::string>>{
           {{kSharded, "trainer.shard_optimizer=false"},
            "trainer.shard_optimizer: cannot be false"},
           {{"trainer.dp_shard_size=3"}, "must divide the number of ranks, 2"},
           {{"trainer.dp_shard_size=0"}, "trainer.dp_shard_size"},
           {{"trainer.dp_shard_size=2", "trainer.shard_weights=false"},
            "needs trainer.shard_weights"}}) {
    const CommandResult result = Trainctl({"validate", spec_}, overrides);
    EXPECT_EQ(result.code, 2);
    EXPECT_THAT(result.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace traind
