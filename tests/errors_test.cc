#include <algorithm>
#include <cstdlib>

#include "tests/system_test.h"

namespace traind {
namespace {

class ErrorsTest : public SystemTest {
 protected:
  // Exactly one error, on the last line, and no result.
  static void ExpectError(const CommandResult& result, int code,
                          const std::string& message) {
    EXPECT_EQ(result.code, code) << result.err;
    EXPECT_EQ(result.out, "");
    const size_t start = result.err.find("Error: ");
    ASSERT_NE(start, std::string::npos) << result.err;
    const std::string error = result.err.substr(start);
    EXPECT_THAT(error, testing::HasSubstr(message));
    EXPECT_EQ(std::ranges::count(error, '\n'), 1) << error;
  }

  void ExpectRefused(const Arguments& overrides, int code,
                     const std::string& message) {
    ExpectError(Trainctl({"validate", spec_}, overrides), code, message);
    ExpectError(
        Trainctl({"run", spec_, "--output-dir", folder() / "out"}, overrides),
        code, message);
  }
};

TEST_F(ErrorsTest, AMisspeltKey) {
  Write("job.yaml",
        "model: {from: a}\ndata:\n  max_seq_length: 8\n  train: [{path: "
        "a.txt}]\n");
  ExpectRefused({}, 2, "job.yaml:3: data.max_seq_length: unknown key");
}

TEST_F(ErrorsTest, AnUnknownOptimizer) {
  ExpectRefused({"trainer.optimizer.type=muon"}, 2,
                "trainer.optimizer.type: unknown value 'muon'");
}

TEST_F(ErrorsTest, ASpecThatDoesNotFitItsModel) {
  ExpectRefused({"data.max_seq_len=9999"}, 2, "data.max_seq_len: is 9999");
  ExpectRefused({"model.config.vocab_size=100"}, 2, "has the token id 256");
}

TEST_F(ErrorsTest, AMissingFile) {
  ExpectRefused({"replay.sources.0.path=gone.txt"}, 1,
                absl::StrCat("replay.sources[0]: ", folder().string(),
                             "/gone.txt: No such file"));
  ExpectRefused({"model={from: ./gone}"}, 1, "model.from: ");
  ExpectError(Trainctl({"run", folder() / "gone.yaml"}), 2,
              "gone.yaml: No such file");
}

TEST_F(ErrorsTest, ABrokenLine) {
  Write("orders.jsonl",
        "{\"prompt\": \"a\", \"response\": \"b\"}\n\n{\"prompt\": \"a\n");
  ExpectRefused({}, 1, "orders.jsonl:3: not valid JSON");
  EXPECT_EQ(Summary("out")["state"], "FAILED");
}

TEST_F(ErrorsTest, DivergenceAtAnyStep) {
  for (const char* steps :
       {"trainer.train_steps=1", "trainer.train_steps=30"}) {
    ExpectError(Trainctl({"run", spec_, "--output-dir", folder() / "out"},
                         {"trainer.learning_rate=1e30", steps}),
                1, "training diverged");
    EXPECT_FALSE(Exists(folder() / "out/model"));
  }
}

TEST_F(ErrorsTest, WhatTheApiCannotCarry) {
  ExpectRefused(
      {"model.config.x=" + std::string(47, '[') + std::string(47, ']')}, 2,
      "model.config: ");
  ExpectError(Trainctl({"run", spec_, "--output-dir", folder() / "\xFF"}), 2,
              "must be valid UTF-8");
}

TEST_F(ErrorsTest, AResultThatCannotBeWritten) {
  const auto run = Unwrap(
      Process::Start({.command = {Binary("trainctl"), "data", "show", spec_},
                      .stdout_path = "/dev/full"}));
  EXPECT_EQ(run->Wait().code, 1);
}

TEST_F(ErrorsTest, AKeyWithoutEffectGivesANotice) {
  // With bf16 instructions there would also be a tip.
  setenv("TRAIND_BF16_INSTRUCTIONS", "none", /*overwrite=*/1);
  const Arguments plain = {"replay=null", "data.train=[{path: prose.txt}]",
                           "trainer.epochs=5"};
  const auto notices = [&](const std::string& assignment) {
    Arguments overrides = plain;
    overrides.push_back(assignment);
    return Trainctl({"validate", spec_}, overrides).err;
  };
  EXPECT_EQ(notices("data.attention=window"), "");
  for (const std::string assignment :
       {"model.config.dtype=bfloat16", "data.overlong=fail",
        "data.on_bad_record=skip", "eval.max_tokens=5"}) {
    EXPECT_THAT(notices(assignment),
                testing::HasSubstr(assignment.substr(0, assignment.find('=')) +
                                   " has no effect"));
  }
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"data.attention=window",
                                     "replay.reshuffle=false", "replay.seed=1"})
          .err,
      testing::ContainsRegex("data.attention has no.*replay.seed has no"));
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"replay.sources.0.sample=window"}).err,
      testing::HasSubstr("of the trained tokens"));
}

TEST_F(ErrorsTest, ManySkippedExamplesGiveAWarning) {
  EXPECT_THAT(Trainctl({"validate", spec_},
                       {"data.max_seq_len=160", "data.overlong=drop"})
                  .err,
              testing::ContainsRegex("of orders are skipped: [0-9]+ too long"));
  Write("orders.jsonl",
        absl::StrCat(R"({"prompt": "p", "response": "r"}{"prompt": ")",
                     std::string(600, 'p'), R"(", "response": "r"})"));
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"data.train.0.eval_fraction=0"}).err,
      testing::HasSubstr(
          "50.0% of the examples of orders are skipped: 1 with nothing"));
}

TEST_F(ErrorsTest, BadUsage) {
  ExpectError(Trainctl({"rnu", spec_}), 2,
              "unexpected 'rnu'; did you mean 'run'?");
  ExpectError(Trainctl({"logs", "a", "--folow"}), 2,
              "did you mean '--follow'?");
  ExpectError(Trainctl({"list"}), 2, "no coordinator is configured");
  ExpectError(Trainctl({"list", "-o", "xml"}), 2, "xml");
}

}  // namespace
}  // namespace traind
