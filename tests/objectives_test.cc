// Runs whole jobs under each objective, on the small models and files that
// tests/parity/check_objectives.py has recorded with TRL's results.

#include <cmath>
#include <csignal>

#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "tests/served_test.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr char kRecorded[] = "tests/testdata/objectives";
constexpr char kScoring[] = "with the starting model, once";

class ObjectivesTest : public ServedTest {
 protected:
  ObjectivesTest() {
    std::filesystem::copy(kRecorded, folder(),
                          std::filesystem::copy_options::recursive);
    Json adapter =
        Unwrap(ReadJsonObject(folder() / "adapter" / kAdapterConfigFile));
    adapter["base_model_name_or_path"] = folder() / "student";
    Write(Path("adapter").append(kAdapterConfigFile).string(), adapter.dump());
    UseCase("dpo");
  }

  void UseCase(const std::string& name) const {
    Write("job.yaml", recorded_[name]["spec"].dump());
  }

  void ExpectSameLosses(const std::string& name,
                        const std::vector<Json>& expected) const {
    const std::vector<Json> steps = Metrics(name);
    ASSERT_EQ(steps.size(), expected.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      for (const char* key : {"loss", "reward_accuracy", "reward_margin",
                              "chosen_reward", "rejected_reward", "kl"}) {
        if (!expected[i].contains(key)) continue;
        EXPECT_NEAR(steps[i].value(key, NAN), expected[i][key], 1e-4)
            << name << ", " << key << " of step " << i + 1;
      }
    }
  }

  std::string ErrorOf(const Arguments& overrides) {
    const CommandResult result = Trainctl({"validate", spec_}, overrides);
    EXPECT_NE(result.code, 0);
    return result.err;
  }

  const Json recorded_ =
      Unwrap(ReadJsonObject(Path(kRecorded) / "expected.json"));
};

TEST_F(ObjectivesTest, EveryRecordedCaseFollowsTrl) {
  for (const auto& [name, recorded] : recorded_.items()) {
    UseCase(name);
    Train(name + "-out");
    ExpectSameLosses(name + "-out", recorded["steps"]);
  }
}

class EachObjectiveTest : public ObjectivesTest,
                          public testing::WithParamInterface<std::string> {
 protected:
  EachObjectiveTest() { UseCase(GetParam()); }
};

TEST_P(EachObjectiveTest, PackedRowsOnTwoShardedRanksFollowTrlToo) {
  Train("out", {"resources.ranks=2", "trainer.shard_weights=true",
                "trainer.batch_size=2", "data.packing_ratio=2",
                "trainer.micro_batch_size=1"});
  ExpectSameLosses("out", recorded_[GetParam()]["steps"]);
}

TEST_P(EachObjectiveTest, WithReplayItKeepsItsBitsThroughAKill) {
  const Arguments job = {
      "trainer.train_steps=60",
      "trainer.batch_size=3",
      "checkpoint.every_steps=2",
      "data.shuffle=true",
      "data.train.0.eval_fraction=0.2",
      "eval.every_steps=9",
      "replay={fraction: 0.3, generate: {samples: 12, max_tokens: 16}}",
      "resources.ranks=2"};
  Unwrap(client_->Wait(Submit(job, "unbroken")));
  const std::string id = Submit(job, "killed");
  const int pid =
      Await(id,
            [](const v1::Job& now) {
              return now.ranks_size() == 2 && now.ranks(1).pid() > 0;
            })
          .ranks(1)
          .pid();
  while (OutputFolder(folder() / "killed").ListCheckpoints().empty() &&
         IsAlive(pid))
    absl::SleepFor(absl::Milliseconds(1));
  kill(pid, SIGKILL);
  EXPECT_EQ(Unwrap(client_->Wait(id)).restarts(), 1);
  ExpectSameRun("unbroken", "killed");
  const std::string log =
      Unwrap(ReadFile(OutputFolder(folder() / "killed").RankLog(2, 0)));
  EXPECT_THAT(
      log, Not(testing::AnyOf(HasSubstr(kScoring), HasSubstr("Generating"))));
}

INSTANTIATE_TEST_SUITE_P(All, EachObjectiveTest,
                         testing::Values("dpo", "dpo_adapter", "ipo", "orpo",
                                         "simpo_cpo", "kto", "distill"),
                         [](const auto& info) { return info.param; });

TEST_F(ObjectivesTest, RanksWithoutRowsChangeNothing) {
  for (const std::string name : {"kto", "distill"}) {
    UseCase(name);
    // The last step has one row, and few steps have any replay.
    const Arguments job = {
        "trainer.train_steps=null", "trainer.epochs=0.8",
        "trainer.batch_size=3", "data.train.0.eval_fraction=0.1",
        "replay={fraction: 0.1, loss: kl, sources: [{path: prose.txt}]}"};
    Train(name + "-one", job);
    for (const char* sharded : {"true", "false"}) {
      const std::string out = name + "-" + sharded;
      Train(out, With(job, {"resources.ranks=2", "trainer.micro_batch_size=1",
                            absl::StrCat("trainer.shard_weights=", sharded)}));
      ExpectSameLosses(out, Metrics(name + "-one"));
      EXPECT_NEAR(Summary(out)["eval"].front()["after"],
                  Summary(name + "-one")["eval"].front()["after"], 1e-4);
    }
  }
}

TEST_F(ObjectivesTest, KtoFollowsAnAutomaticShare) {
  UseCase("kto");
  const Arguments job = {
      "replay={fraction: auto, loss: cross_entropy, generate: {max_tokens: 8}}",
      "eval.every_steps=3", "checkpoint={every_steps: 7, keep: 9}"};
  Train("whole", job);
  EXPECT_GT(Metrics("whole").back()["kl"], 0);
  Rewind("whole", "resumed", 7);
  Train("resumed", job);
  ExpectSameRun("whole", "resumed");
}

TEST_F(ObjectivesTest, ALostOrDamagedReferenceIsComputedAgainFromTheSameModel) {
  UseCase("kto");
  const Arguments job = {"checkpoint={every_steps: 8, keep: 9}",
                         "data.shuffle=true"};
  EXPECT_THAT(Train("whole", job).err,
              AllOf(HasSubstr(kScoring), HasSubstr("reference 0/")));
  Rewind("whole", "damaged", 8);
  std::filesystem::resize_file(
      OutputFolder(folder() / "damaged").reference_log_probs(), 100);
  EXPECT_THAT(Train("damaged", job).err, HasSubstr(kScoring));
  ExpectSameRun("whole", "damaged");

  std::string weights =
      Unwrap(ReadFile(folder() / "student/model.safetensors"));
  weights.back() ^= 1;
  Write("student/model.safetensors", weights);
  // With the stored log-probabilities, the job needs its starting model no
  // more.
  Rewind("whole", "stored", 8);
  Train("stored", job);
  ExpectSameRun("whole", "stored");
  Rewind("whole", "lost", 8);
  RemoveAll(OutputFolder(folder() / "lost").reference_log_probs());
  EXPECT_THAT(Trainctl({"run", spec_, "--output-dir", folder() / "lost"},
                       With(job, {"max_restarts=0"}))
                  .err,
              HasSubstr("model.from: its weights have changed"));
}

TEST_F(ObjectivesTest, TheFirstLossIsExactWithAnAdapterOrAFourBitBase) {
  constexpr char kAdapterWithRows[] =
      "{from: adapter, lora: {r: 4, alpha: 8, trainable_token_indices: [5, "
      "280]}}";
  for (const std::string model :
       {"{from: student, lora: {}}", "{from: student, lora: {}, quantize: nf4}",
        "{from: student, lora: {}, add_tokens: [What]}", kAdapterWithRows,
        "{from: adapter}"}) {
    for (const std::string precision : {"fp32", "bf16_mixed"}) {
      RemoveAll(folder() / "out");
      Train(
          "out",
          {"model=" + model, "trainer.precision=" + precision,
           "trainer.train_steps=3",
           "replay={fraction: 0.25, loss: kl, sources: [{path: prose.txt}]}"});
      const std::vector<Json> steps = Metrics("out");
      EXPECT_NEAR(steps[0]["new_loss"], std::log(2), 1e-9)
          << model << precision;
      EXPECT_NEAR(steps[0]["replay_loss"], 0, 1e-7) << model << precision;
      EXPECT_GT(steps[2]["replay_loss"], 1e-7) << model << precision;
    }
  }
}

TEST_F(ObjectivesTest, HeldOutPreferencesGetTheRewardMetrics) {
  const CommandResult run =
      Train("out", {"data.train.0.eval_fraction=0.2",
                    "eval={every_steps: 10, keep_best: true}"});
  EXPECT_THAT(run.out, testing::ContainsRegex(
                           "REWARD ACCURACY.*\nchat_pairs +([6-9][0-9]|100)"));
  const Json held_out = Summary("out")["eval"]["chat_pairs"];
  EXPECT_NEAR(held_out["before"], std::log(2), 1e-9);
  EXPECT_LT(held_out["after"], 0.6);
  const Json last = Metrics("out").back()["eval"]["chat_pairs"];
  EXPECT_EQ(last["reward_margin"], held_out["reward_margin"]);
  EXPECT_DOUBLE_EQ(last["chosen_reward"].get<double>() -
                       last["rejected_reward"].get<double>(),
                   last["reward_margin"]);
  EXPECT_THAT(Unwrap(ReadFile(ListFolder(folder() / "out/tensorboard").at(0))),
              AllOf(HasSubstr("train/reward_accuracy"),
                    HasSubstr("eval/chat_pairs/reward_margin")));
  EXPECT_THAT(Trainctl({"metrics", folder() / "out", "-o", "csv"}).out,
              HasSubstr("eval.chat_pairs.chosen_reward"));
}

TEST_F(ObjectivesTest, DataShowsBothHalvesAndCutsEachByItself) {
  const std::vector<Json> pairs =
      ParseLines(Trainctl({"data", "show", spec_, "-o", "json"}).out);
  ASSERT_EQ(pairs.size(), 40);
  EXPECT_EQ(pairs[5]["rejected"]["input_ids"].size(), 96);
  EXPECT_EQ(pairs[5]["chosen"]["input_ids"].back(),
            pairs[0]["chosen"]["input_ids"].back());
  EXPECT_THAT(
      Trainctl({"data", "show", spec_, "--limit", "1"}).out,
      HasSubstr(
          "assistant\n⟦It is 5.<|im_end|>\n⟧\n- rejected:\n<|im_start|>user"));
  EXPECT_THAT(Trainctl({"validate", spec_}, {"data.overlong=drop"}).out,
              HasSubstr("37 samples; 3 skipped"));
  EXPECT_THAT(ErrorOf({"data.overlong=fail"}),
              HasSubstr("chat_pairs.jsonl:6: the example has"));
  UseCase("kto");
  const Json first =
      Trainctl({"data", "show", spec_, "--limit", "1", "-o", "json"}).json();
  EXPECT_TRUE(first.contains("rejected") && !first.contains("chosen"));
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"trainer.objective.undesirable_weight=9"})
          .err,
      HasSubstr("set trainer.objective.desirable_weight to"));
}

TEST_F(ObjectivesTest, ALaterJobReplaysTheChosenAnswers) {
  UseCase("kto_apo");
  Train("first", {"data.train.0.eval_fraction=0.2"});
  const Arguments later = {
      "trainer.objective=null", "data.train=[{path: prose.txt}]",
      "model={from: first}", "replay={from: first, fraction: 0.5}"};
  const std::string shown =
      Trainctl({"data", "show", spec_, "--limit", "60"}, later).out;
  EXPECT_THAT(shown, AllOf(HasSubstr("What is 10 + 7?⟦ It is 17."),
                           Not(HasSubstr("Or is it more"))));
  Train("second", later);
  Train("third", With(later, {"model={from: second}", "replay.from=second"}));
  EXPECT_TRUE(Summary("third")["eval"]["text_labels"]["replayed"]);
}

TEST_F(ObjectivesTest, AFileOfTheWrongKindNamesItsObjective) {
  EXPECT_THAT(ErrorOf({"data.train.0.path=chat_labels.jsonl"}),
              AllOf(HasSubstr("chat_labels.jsonl:1"), HasSubstr("type: kto")));
  EXPECT_THAT(ErrorOf({"data.eval=[{path: orders.jsonl}]"}),
              AllOf(HasSubstr("data.eval[0]"), HasSubstr("type: sft")));
  EXPECT_THAT(Trainctl({"validate", spec_}, {"trainer.objective=null"}).err,
              HasSubstr("type: dpo"));
}

TEST_F(ObjectivesTest, ATeacherIsCheckedPlannedAndPinned) {
  UseCase("distill");
  EXPECT_THAT(ErrorOf({"trainer.objective.teacher=./none"}),
              HasSubstr("trainer.objective.teacher: "));
  EXPECT_THAT(ErrorOf({"model.add_tokens=[new]"}),
              HasSubstr("its vocab_size is 288"));
  const auto planned_weights = [&](const Arguments& overrides) -> int64_t {
    return Trainctl({"plan", spec_, "-o", "json"}, overrides)
        .json()["memory_bytes"]["weights"];
  };
  EXPECT_GT(planned_weights({}) - planned_weights({"trainer.objective=null"}),
            60'000);

  const Arguments job = {"checkpoint={every_steps: 8, keep: 9}",
                         "max_restarts=0"};
  Train("whole", job);
  std::string weights =
      Unwrap(ReadFile(folder() / "teacher/model.safetensors"));
  weights.back() ^= 1;
  Write("teacher/model.safetensors", weights);
  Rewind("whole", "resumed", 8);
  EXPECT_THAT(
      Trainctl({"run", spec_, "--output-dir", folder() / "resumed"}, job).err,
      HasSubstr("teacher: its weights have changed"));
}

}  // namespace
}  // namespace traind
