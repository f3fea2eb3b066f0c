#include <algorithm>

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
  Write("job.yaml", "model: {from: a}\ndata:\n  max_seq_length: 8\n");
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

TEST_F(ErrorsTest, Divergence) {
  ExpectError(Trainctl({"run", spec_, "--output-dir", folder() / "out"},
                       {"trainer.learning_rate=1e30"}),
              1, "training diverged");
  EXPECT_FALSE(Exists(folder() / "out/model"));
}

TEST_F(ErrorsTest, BadUsage) {
  ExpectError(Trainctl({"rnu", spec_}), 2, "unexpected 'rnu'");
  ExpectError(Trainctl({"list"}), 2, "no coordinator is configured");
  ExpectError(Trainctl({"list", "-o", "xml"}), 2, "xml");
}

}  // namespace
}  // namespace traind
