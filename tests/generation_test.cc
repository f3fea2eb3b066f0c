// Tests batched generation, and the replay that a starting model writes, on the
// small chat model of the objectives' tests.

#include <set>
#include <tuple>

#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "tests/system_test.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class GenerationTest : public SystemTest {
 protected:
  GenerationTest() {
    for (const char* name : {"student", "text_tokenizer"})
      std::filesystem::copy(Path("tests/testdata/objectives") / name,
                            folder() / name);
    Write("job.yaml", R"(
model: {from: student}
data: {max_seq_len: 128, packing_ratio: 1, train: [{path: prose.txt}]}
replay: {fraction: 0.25, generate: {samples: 20, max_tokens: 24}}
trainer: {learning_rate: 3e-3, batch_size: 4, train_steps: 12, optimizer: {type: adamw}}
checkpoint: {every_steps: 4}
resources: {ranks: 1, device: cpu}
max_restarts: 0
)");
  }

  CommandResult Generate(const Arguments& arguments) {
    return Trainctl(With(
        {"generate", folder() / "student", "--max-tokens", "12"}, arguments));
  }

  std::string Stored(const std::string& name) const {
    return Unwrap(ReadFile(OutputFolder(folder() / name).generated_replay()));
  }

  void ClearCache() const { RemoveAll(folder() / "cache"); }

  // Returns the replayed samples of the job.
  std::vector<Json> Shown(const Path& spec, const Arguments& overrides = {}) {
    const CommandResult shown = Trainctl(
        {"data", "show", spec, "--limit", "40", "-o", "json"}, overrides);
    EXPECT_EQ(shown.code, 0) << shown.err;
    std::vector<Json> samples = ParseLines(shown.out);
    std::erase_if(samples,
                  [](const Json& sample) { return sample["replay"] == false; });
    return samples;
  }
};

TEST_F(GenerationTest, EachPromptOfAFileGetsTheAnswerThatItGetsAlone) {
  const std::vector<std::string> prompts = {
      "What is 2 + 2?", "Hi", std::string(200, 'q'), "It is\nlate.", "?"};
  std::string lines;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const Json turn = {{"role", "user"}, {"content", prompts[i]}};
    lines +=
        (i % 2 == 0 ? Json{{"prompt", prompts[i]}} : Json{{"messages", {turn}}})
            .dump() +
        "\r\n";
  }
  const Path file = Write("prompts.jsonl", "\xEF\xBB\xBF" + lines + "\r\n");
  for (const Arguments& flags :
       {Arguments{"-o", "json"},
        {"-o", "json", "--temperature", "1.5", "--seed", "3"}}) {
    std::string alone;
    for (const std::string& prompt : prompts)
      alone += Generate(With(flags, {prompt})).out;
    ASSERT_EQ(ParseLines(alone).size(), prompts.size());
    EXPECT_EQ(Generate(With(flags, {"--prompts", file})).out, alone);
    EXPECT_EQ(
        Generate(With(flags, {"--prompts", file, "--batch-size", "2"})).out,
        alone);
  }
  const std::string text =
      Generate({"--prompts", file, "--temperature", "9", "--precision", "bf16"})
          .out;
  EXPECT_EQ(std::ranges::count(text, '\n'), prompts.size());
}

TEST_F(GenerationTest, ABadPromptIsNamedBeforeAnyIsAnswered) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"prompt": "a")", "p.jsonl:2"},
      {R"({"text": "a"})", "p.jsonl:2: expected prompt or messages"},
      {Json{{"prompt", std::string(300, 'q')}}.dump(),
       "p.jsonl:2: the prompt has"}};
  for (const auto& [row, message] : cases) {
    const CommandResult result =
        Generate({"--prompts", Write("p.jsonl", R"({"prompt": "a"})"
                                                "\n" +
                                                    row + "\n")});
    EXPECT_NE(result.code, 0);
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, HasSubstr(message));
  }
  EXPECT_THAT(Generate({"--prompts", Write("p.jsonl", "\n")}).err,
              HasSubstr("no prompts"));
  EXPECT_EQ(Generate({}).code, 2);
  EXPECT_EQ(Generate({"a", "--prompts", folder() / "p.jsonl"}).code, 2);
}

TEST_F(GenerationTest, AChatModelAsksAndAnswersInItsTemplate) {
  EXPECT_THAT(
      Trainctl({"data", "show", spec_, "--limit", "4"}).out,
      ContainsRegex(
          "generated #[0-9]+ .replay.[^\n]*\n<.im_start.>user\n.*<.im_end.>\n"
          "<.im_start.>assistant\n⟦"));
  std::set<Json> distinct;
  for (const Json& sample : Shown(spec_)) distinct.insert(sample["input_ids"]);
  EXPECT_EQ(distinct.size(), 10);
  EXPECT_NE(Shown(spec_, {"replay.seed=1"})[0]["input_ids"],
            Shown(spec_)[0]["input_ids"]);
  EXPECT_THAT(Trainctl({"data", "show", spec_}, {"data.max_seq_len=8"}).err,
              HasSubstr("replay.generate: the chat template alone has"));
}

TEST_F(GenerationTest, ABaseModelWritesWholeRowsOrAnswersGivenPrompts) {
  const Arguments base = {"model.tokenizer=text_tokenizer"};
  for (const Json& sample :
       Shown(spec_, With(base, {"replay.generate.max_tokens=null"}))) {
    EXPECT_EQ(sample["input_ids"].size(), 128);
    EXPECT_EQ(std::ranges::count(sample["labels"], Json(-100)), 1);
  }
  Write("prompts.csv", "prompt\nOnce upon\n");
  EXPECT_THAT(Trainctl({"data", "show", spec_, "--limit", "4"},
                       With(base, {"replay.generate.prompts=prompts.csv"}))
                  .out,
              HasSubstr("Once upon⟦"));
  EXPECT_THAT(
      Trainctl({"validate", spec_}, {"replay.generate.prompts=prose.txt"}).err,
      HasSubstr("replay.generate.prompts: "));
}

TEST_F(GenerationTest, SamplesAreMadeOnceAndDoNotDependOnTheRanks) {
  EXPECT_THAT(Trainctl({"validate", spec_}).err,
              HasSubstr("when the job starts"));
  EXPECT_FALSE(Exists(folder() / "cache/traind/generated"));
  EXPECT_THAT(Train("one").err, AllOf(HasSubstr("Generating 36 of 36"),
                                      HasSubstr("generating replay 36/36")));
  EXPECT_TRUE(Summary("one").contains("forgetting"));
  // The starting model is no distance from itself.
  EXPECT_NEAR(Metrics("one")[0]["replay_loss"], 0, 1e-7);
  EXPECT_GT(Metrics("one")[5]["replay_loss"], 1e-3);

  EXPECT_THAT(Train("more", {"replay.generate.samples=30"}).err,
              HasSubstr("Generating 10 of 46"));
  EXPECT_TRUE(Stored("more").starts_with(Stored("one")));
  EXPECT_THAT(Train("cached", {"trainer.learning_rate=1e-4"}).err,
              HasSubstr("Found the 36"));
  EXPECT_EQ(Stored("cached"), Stored("one"));
  ClearCache();
  Train("two", {"resources.ranks=2", "trainer.shard_weights=true"});
  EXPECT_EQ(Stored("two"), Stored("one"));
  ExpectSameSteps("one", "two");

  ClearCache();
  EXPECT_THAT(Trainctl({"data", "show", folder() / "one/spec.yaml"}).err,
              HasSubstr("Found the 36"));
  Rewind("one", "resumed", 4);
  EXPECT_THAT(Train("resumed").err, Not(HasSubstr("Generating")));
  ExpectSameRun("one", "resumed");
}

TEST_F(GenerationTest, AnInterruptedOrForeignFileIsNotTrustedBeyondItsRows) {
  Train("whole");
  const std::string whole = Stored("whole");
  Train("other", {"replay.seed=5"});
  for (const auto& [name, left, message] :
       {std::tuple<std::string, std::string, const char*>(
            "cut", whole.substr(0, whole.find("-7\",") + 20),
            "Generating 29 of 36"),
        {"foreign", Stored("other"), "Generating 36 of 36"}}) {
    ClearCache();
    // That leaves the folder as a kill before the first checkpoint would.
    Rewind("whole", name, 0);
    Write(name + "/generated_replay.jsonl", left);
    EXPECT_THAT(Train(name).err, HasSubstr(message));
    EXPECT_EQ(Stored(name), whole);
    EXPECT_EQ(Weights(name), Weights("whole"));
  }
}

TEST_F(GenerationTest, ItPreventsForgettingAndGivesAutoItsCurve) {
  const Arguments job = {"trainer.train_steps=40",
                         "replay.generate={max_tokens: 100}"};
  Train("none", With(job, {"replay.fraction=0"}));
  const double unaided = Summary("none")["forgetting"];
  const CommandResult run =
      Train("auto",
            With(job, {"replay.fraction=auto", "replay.max_fraction=0.8",
                       absl::StrCat("replay.max_forgetting=", 0.6 * unaided)}));
  EXPECT_THAT(run.err, HasSubstr("Chose replay.generate.samples: 64"));
  EXPECT_EQ(Summary("auto")["forgetting_within_budget"], true);
  // A later job replays the samples, and evaluates those that were held out.
  Train("later", {"model.from=auto", "replay={from: auto}"});
  EXPECT_TRUE(Summary("later")["eval"]["generated"]["replayed"]);
}

TEST_F(GenerationTest, OnlyAFullModelNeedsACopyForTheKlLoss) {
  const auto extra_weights = [&](const Arguments& overrides) {
    const auto planned = [&](const char* loss) -> int64_t {
      return Trainctl({"plan", spec_, "-o", "json"}, With(overrides, {loss}))
          .json()["memory_bytes"]["weights"];
    };
    return planned("replay.loss=kl") - planned("replay.loss=cross_entropy");
  };
  EXPECT_GT(extra_weights({}), 50'000);
  EXPECT_EQ(extra_weights({"model.lora={}"}), 0);
}

}  // namespace
}  // namespace traind
