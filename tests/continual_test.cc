#include <csignal>
#include <set>
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class ContinualTest : public ServedTest {
 protected:
  // Each example has its own length, so that a step's tokens say which it had.
  void WriteExamples(const std::string& name, int count) {
    std::string lines;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&lines, R"({"prompt": "p", "response": ")",
                      std::string(1 + i, name[0]), "\"}\n");
    }
    Write(name, lines);
  }

  std::vector<Json> Show(const Arguments& overrides, int limit) {
    const CommandResult result = Call(
        {"data", "show", spec_, "-o", "json", "--limit", absl::StrCat(limit)},
        With(overrides, {kEndless}));
    EXPECT_EQ(result.code, 0) << result.err;
    return ParseLines(result.out);
  }

  std::string Finish(const Arguments& overrides, const std::string& name = "") {
    std::string id = Submit(overrides, name);
    const CommandResult result = Call({"wait", id});
    EXPECT_EQ(result.code, 0) << result.err;
    return id;
  }

  // Prose first, and then orders with that replayed.
  Arguments AfterProse() {
    Train("prose", {"replay=null",
                    "data={max_seq_len: 64, train: [{path: prose.txt, "
                    "eval_fraction: 0.2}]}",
                    "trainer.train_steps=60", "resources.ranks=1"});
    return {"model={from: prose}", "replay={from: prose, fraction: auto}",
            "data.max_seq_len=256", "trainer.learning_rate=1e-2"};
  }
};

TEST_F(ContinualTest, ReplayAtZeroChangesNothingAndAHalfIsTwoEqualSources) {
  const Arguments base = {"trainer.train_steps=5",
                          "replay.sources.0.eval_fraction=0", "replay.seed=42"};
  Train("absent", With(base, {"replay=null"}));
  Train("zero", With(base, {"replay.fraction=0"}));
  ExpectSameRun("absent", "zero");
  Train("half", With(base, {"replay.fraction=0.5"}));
  Train("two",
        With(base, {"replay=null",
                    "data.train=[{path: orders.jsonl, eval_fraction: 0.05, "
                    "weight: 0.5}, "
                    "{path: prose.txt, sample: document, weight: 0.5}]"}));
  EXPECT_TRUE(Weights("half") == Weights("two"));
}

TEST_F(ContinualTest, LabelDataIsReplayedWithItsLabels) {
  const Path tokens = PublicData("megatron/neox_chat_tokens.idx"),
             labels = PublicData("megatron/neox_chat_labels.idx");
  if (tokens.empty() || labels.empty())
    GTEST_SKIP() << "TRAIND_TEST_DATA is absent";
  const std::string source =
      absl::StrCat("[{name: l, sample: document, path: '", tokens.string(),
                   "', labels: '", labels.string(), "'}]");
  const auto labels_of = [&](const Arguments& overrides) {
    std::set<std::string> all;
    for (const Json& line :
         Show(With({"model.config.vocab_size=65536"}, overrides), 40)) {
      if (line["source"] == "l") all.insert(line["labels"].dump());
    }
    return all;
  };
  const std::set<std::string> alone =
      labels_of({"replay=null", "data.train=" + source});
  EXPECT_THAT(alone, testing::Contains(HasSubstr("-100,-100")));
  EXPECT_EQ(labels_of({"data.train=" + source}), alone);
  EXPECT_EQ(labels_of({"replay={fraction: 0.5, sources: " + source + "}"}),
            alone);
}

TEST_F(ContinualTest, FromReplaysOnlyWhatAStoppedJobTrainedOn) {
  WriteExamples("a.jsonl", 200);
  // The ratio is too high, so that examples wait.
  const Arguments first = {
      "replay=null",
      "data={max_seq_len: 256, packing_ratio: 3, train: [{path: a.jsonl}]}",
      "trainer.batch_size=2", "checkpoint={every_steps: 20, keep: 9}"};
  const std::string id = Finish(first, "first");
  const OutputFolder output(folder() / "first");
  for (const Path& later : output.ListCheckpoints()) {
    if (OutputFolder::StepOf(later) > 20) RemoveAll(later);
  }
  for (const Path& path : {output.model(), output.manifest()}) RemoveAll(path);
  const v1::StreamState stream =
      Unwrap(ReadManifest(output.Checkpoint(20, 1))).stream();
  ASSERT_FALSE(stream.waiting().empty());

  std::vector<Json> read = Show(first, stream.position());
  for (const auto& row : stream.waiting()) {
    for (const int64_t position : row.positions()) read[position] = nullptr;
  }
  std::set<int> trained;
  for (const Json& line : read) {
    if (!line.is_null()) trained.insert(line["index"].get<int>());
  }
  // The metrics say the same, without the manifest.
  int64_t samples = 0, tokens = 0;
  const std::vector<Json> steps = Metrics("first");
  for (int i = 0; i < 20; ++i) {
    samples += steps[i]["samples"].get<int64_t>();
    tokens += steps[i]["tokens"].get<int64_t>();
  }
  for (const int index : trained) tokens -= index + 4;
  EXPECT_EQ(samples, trained.size());
  EXPECT_EQ(tokens, 0);
  EXPECT_LT(samples, 100);

  const Arguments second = {"model={from: 'job:" + id + "'}",
                            "replay={fraction: 0.5, from: 'job:" + id + "'}"};
  std::set<int> replayed;
  for (const Json& line : Show(second, 600)) {
    if (line["replay"]) replayed.insert(line["index"].get<int>());
  }
  EXPECT_EQ(replayed, trained);
  EXPECT_THAT(Call({"run", spec_}, With(second, {"trainer.train_steps=2"})).err,
              HasSubstr("job " + id + " after step 20"));
}

TEST_F(ContinualTest, AThirdJobReplaysTheFirstTwoEvenOnceTheyAreDeleted) {
  flags_.resize(2);
  StartCoordinator();
  Arguments earlier = {"replay=null"};
  std::vector<std::string> ids;
  for (const std::string name : {"a.jsonl", "b.jsonl"}) {
    WriteExamples(name, 20);
    ids.push_back(Finish(With(
        earlier, {"data.train=[{eval_fraction: 0.1, path: " + name + "}]"})));
    earlier = {"model={from: 'job:" + ids.back() + "'}",
               "replay={fraction: 0.5, from: 'job:" + ids.back() + "'}"};
  }
  const std::string blocker = Submit({kEndless});
  EXPECT_THAT(Call({"submit", spec_}, {"replay.from=job:" + blocker}).err,
              HasSubstr("wait for it"));
  const std::string third = Submit(With(earlier, {"trainer.train_steps=10"}));
  for (const std::string& id : ids) EXPECT_EQ(Call({"delete", id}).code, 0);
  Call({"cancel", blocker});
  const CommandResult result = Call({"watch", third});
  EXPECT_THAT(result.err,
              ContainsRegex("Replay a: 18 samples\nReplay b: 18 samples.*of a, "
                            "which has 18: it wrapped"));
  EXPECT_THAT(result.out, ContainsRegex("\na  .*replayed"));
  EXPECT_THAT(result.out, ContainsRegex("\nb  .*replayed"));

  EXPECT_EQ(Call({"submit", spec_}, {"replay.from=job:" + ids[0]}).code, 2);
  EXPECT_THAT(Trainctl({"run", spec_}, {"replay.from=job:" + third}).err,
              HasSubstr("needs a coordinator"));
}

TEST_F(ContinualTest, ChatsAreReplayedInTheTemplateThatTheyHad) {
  WriteExamples("a.jsonl", 8);
  const Arguments base = {"trainer.train_steps=1", "resources.ranks=1"};
  Train("0",
        With(base,
             {"replay=null",
              "data.train=[{path: a.jsonl, roles: {user: {prefix: 'Q: '}}}]"}));
  for (const int job : {1, 2, 3}) {
    Train(absl::StrCat(job),
          With(base, {absl::StrCat("model={from: '", job - 1, "'}"),
                      absl::StrCat("replay={from: '", job - 1, "/'}"),
                      job == 2 ? "data.train.0.template=alpaca"
                               : "data.shuffle=true"}));
  }
  std::set<std::string> starts;
  for (const Json& line : Show({"replay={from: '3', fraction: 0.9}"}, 100)) {
    if (line["replay"])
      starts.insert(std::string(1, line["input_ids"][0].get<char>()));
  }
  EXPECT_THAT(starts, testing::ElementsAre("B", "Q"));
}

TEST_F(ContinualTest, OverlapsWithAnEarlierJobAreNamed) {
  Train("first", {"trainer.train_steps=1"});
  const Arguments next = {"model={from: first}", "replay={from: first}"};
  const std::string same = Trainctl({"validate", spec_}, next).err;
  EXPECT_THAT(same,
              ContainsRegex(
                  "orders starts with the samples .* set its offset to [1-9]"));
  EXPECT_THAT(same, testing::Not(HasSubstr("held-out")));
  EXPECT_THAT(Trainctl({"validate", spec_},
                       With(next, {"data.train.0.eval_fraction=0.07"}))
                  .err,
              ContainsRegex(
                  "orders@[0-9a-f]+ has samples of the held-out set orders,"));
  EXPECT_THAT(
      Trainctl({"validate", spec_},
               {"data.train.0.eval_fraction=0", "eval.keep_best=true",
                "replay.fraction=auto", "replay.sources.0.eval_fraction=0",
                "replay.eval=[{path: job.yaml}]"})
          .err,
      HasSubstr("go by the older data's loss"));
}

TEST_F(ContinualTest, AnUploadedManifestOpensNoPath) {
  Train("local", {"trainer.train_steps=1"});
  flags_.resize(2);
  StartCoordinator();
  Finish({"model={from: local}",
          "trainer={train_steps: 1, keep_optimizer_state: true}"});
  // Neither a copy nor the job's own upload may stand in for the path.
  RemoveAll(folder() / "local" / "kept_inputs");
  WriteExamples("a.jsonl", 8);
  EXPECT_THAT(Call({"wait", Submit({"replay={from: local}",
                                    "data.train=[{path: a.jsonl}]"})})
                  .err,
              ContainsRegex("replay.from: .*orders.jsonl, which lies outside"));
}

TEST_F(ContinualTest, TokensAreAUnitAndTheLossesAreGivenApart) {
  Train("out",
        {"replay={unit: tokens, fraction: 0.2, sources: [{path: prose.txt}]}"});
  double surplus = 0, worst = 0;
  for (const Json& step : Metrics("out")) {
    const double all = step["trained_tokens"],
                 replayed = step["replay_trained_tokens"];
    EXPECT_NEAR(step.value("new_loss", 0.0) * (all - replayed) +
                    step.value("replay_loss", 0.0) * replayed,
                step["loss"].get<double>() * all, 1e-6);
    EXPECT_EQ(step.contains("replay_loss"), replayed > 0);
    surplus += replayed - 0.2 * all;
    worst = std::max(
        worst, step.value("replay_loss", 0.0) - step.value("new_loss", 9.0));
  }
  EXPECT_LT(std::abs(surplus), 512);
  EXPECT_GT(worst, 0.1);
  EXPECT_EQ(Summary("out")["samples"].get<int>() -
                Summary("out")["replay_samples"].get<int>(),
            380);
}

TEST_F(ContinualTest, AnAutomaticShareMovesAndResumesExactly) {
  const Arguments after_prose =
      With(AfterProse(), {"trainer.epochs=0.5", "eval.every_steps=4",
                          "checkpoint={every_steps: 7, keep: 99}"});
  for (const std::string unit : {"samples", "tokens"}) {
    const Arguments overrides = With(after_prose, {"replay.unit=" + unit});
    EXPECT_THAT(
        Train(unit, overrides).err,
        ContainsRegex("Forgetting is .*; the replay share is .* from sample"));
    std::set<double> shares;
    double rate = 1;
    for (const Json& step : Metrics(unit)) {
      EXPECT_LT(step["learning_rate"].get<double>(), rate);
      rate = step["learning_rate"];
      shares.insert(step["replay_fraction"].get<double>());
      if (step["step"].get<int>() % 4 == 0) {
        EXPECT_NEAR(std::log(step["eval"]["prose"]["perplexity"].get<double>()),
                    step["eval"]["prose"]["loss"], 1e-9);
      }
    }
    EXPECT_GT(shares.size(), 2);
    EXPECT_DOUBLE_EQ(rate, 1e-3);
    const Json summary = Summary(unit);
    EXPECT_EQ(
        summary["samples"].get<int>() - summary["replay_samples"].get<int>(),
        190);
    Rewind(unit, unit + "-resumed", 14);
    Train(unit + "-resumed", overrides);
    ExpectSameRun(unit, unit + "-resumed");
  }
}

TEST_F(ContinualTest, ABudgetThatCannotBeKeptIsReported) {
  const CommandResult run =
      Train("out", With(AfterProse(), {"trainer.train_steps=20",
                                       "replay.max_forgetting=0.001",
                                       "replay.max_fraction=0.02"}));
  EXPECT_THAT(
      run.err,
      ContainsRegex(
          "which is replay.max_fraction.*replay.max_forgetting was not kept"));
  EXPECT_THAT(
      run.out,
      ContainsRegex("over the budget.*orders .* learned\nprose .* forgotten"));
  EXPECT_EQ(Summary("out")["forgetting_within_budget"], false);
  EXPECT_THAT(
      Trainctl({"validate", spec_},
               {"replay.fraction=auto", "replay.sources.0.eval_fraction=0"})
          .err,
      HasSubstr("needs a held-out set"));
}

TEST_F(ContinualTest, AStopDuringAnEvaluationChangesNothing) {
  const Arguments overrides = {
      "trainer.train_steps=8", "eval={every_steps: 1, keep_best: true}",
      "data.eval=[{path: orders.jsonl, name: all}]", "max_restarts=0"};
  Finish(overrides, "whole");
  const std::string id = Submit(overrides, "stopped");
  kill(AwaitTraining(id).ranks(1).pid(), SIGTERM);
  EXPECT_EQ(Call({"wait", id}).code, 0);
  ExpectSameRun("whole", "stopped");
  EXPECT_EQ(ParseLines(Call({"metrics", id, "-o", "json"}).out),
            Metrics("stopped"));
  EXPECT_TRUE(std::ranges::any_of(
      ParseLines(Call({"watch", id, "-o", "json"}).out), [](const Json& event) {
        return event.contains("resumed") &&
               event["resumed"]["checkpoint_step"] > event["resumed"]["step"];
      }));
}

TEST_F(ContinualTest, EarlyStoppingEndsWithTheBestModel) {
  WriteExamples("a.jsonl", 8);
  const Arguments overrides = {
      "replay=null",
      "data={train: [{path: a.jsonl}], eval: [{path: prose.txt}]}",
      "trainer.train_steps=500",
      "eval={every_steps: 2, early_stopping: {patience: 3}, keep_best: true}",
      "checkpoint={every_steps: 1, keep: 1}"};
  EXPECT_THAT(Train("out", overrides).out, HasSubstr("of the best step"));
  const Json summary = Summary("out");
  const int best = summary["best_step"];
  EXPECT_EQ(summary["steps"], best + 6);
  EXPECT_EQ(summary["stopped_early"], true);
  const std::vector<Json> steps = Metrics("out");
  ASSERT_EQ(steps.size(), best + 6);
  EXPECT_EQ(summary["eval"]["prose"]["after"],
            steps[best - 1]["eval"]["prose"]["loss"]);
  EXPECT_LT(summary["eval"]["prose"]["after"],
            steps.back()["eval"]["prose"]["loss"]);
  EXPECT_EQ(ListFolder(folder() / "out/checkpoints").size(), 2);
  EXPECT_EQ(Unwrap(ReadManifest(folder() / "out")).step(), best);
  Train("next",
        With(overrides, {"model={from: out}", "trainer.train_steps=1"}));
  EXPECT_EQ(Summary("next")["eval"]["prose"]["before"],
            summary["eval"]["prose"]["after"]);
}

TEST_F(ContinualTest, TheNextJobGoesOnFromBeforeTheAnnealing) {
  // Every step has the same batch, so that a second job sees what the first
  // would have.
  WriteExamples("a.jsonl", 4);
  const Arguments base = {
      "replay=null",
      "data={shuffle: false, packing_ratio: 1, train: [{path: a.jsonl}]}",
      "checkpoint={every_steps: 1, keep: 1}"};
  Train("first",
        With(base, {"trainer.train_steps=10",
                    "trainer.schedule={type: infinite_cosine, warmup_fraction: "
                    "0.1, cooldown_fraction: 0.2, constant_fraction: 0.3}"}));
  EXPECT_EQ(Summary("first")["pre_anneal_step"], 6);
  const Arguments next =
      With(base, {"model={from: first, checkpoint: pre_anneal}",
                  "trainer.train_steps=14",
                  "trainer.schedule={type: infinite_cosine, constant_fraction: "
                  "0.4285715}"});
  Train("kept", With(next, {"trainer.keep_optimizer_state=true"}));
  Train("fresh", next);
  Train("unbroken",
        With(base, {"trainer.train_steps=20",
                    "trainer.schedule={type: infinite_cosine, warmup_fraction: "
                    "0.05, cooldown_fraction: 0.1, constant_fraction: 0.45}"}));
  EXPECT_TRUE(Weights("kept") == Weights("unbroken"));
  EXPECT_FALSE(Weights("fresh") == Weights("unbroken"));
  EXPECT_EQ(Metrics("fresh")[0]["loss"], Metrics("unbroken")[6]["loss"]);
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "other"},
                       With(next, {"trainer.keep_optimizer_state=true",
                                   "trainer.optimizer.type=lion"}))
                  .err,
              HasSubstr("the earlier job had adamw_8bit in fp32"));

  const std::string id =
      Submit({kEndless, "trainer.schedule={type: infinite_cosine}"}, "paused");
  AwaitTraining(id);
  Call({"pause", id});
  EXPECT_EQ(
      Trainctl(
          {"validate", spec_},
          {"model={from: paused, checkpoint: pre_anneal, tokenizer: paused}"})
          .code,
      0);
}

}  // namespace
}  // namespace traind
