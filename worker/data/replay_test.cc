#include <random>
#include <set>
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"

namespace traind {
namespace {

using Overrides = std::vector<std::string>;

void Ignore(const std::string& /*line*/) {}

class ReplayTest : public FolderTest {
 protected:
  ReplayTest() {
    for (const char* name : {"a", "b", "c"}) {
      std::string lines, text;
      for (int i = 0; i < 40; ++i) {
        absl::StrAppend(&lines, R"({"prompt": ")", std::string(1 + i % 9, 'p'),
                        R"(", "response": ")", name, i, "\"}\n");
        absl::StrAppend(&text, name, " says ", i * i * i, "\n\n");
      }
      Write(absl::StrCat(name, ".jsonl"), lines);
      Write(absl::StrCat(name, "-text.txt"), text);
    }
  }

  absl::StatusOr<Dataset> Load(const Overrides& overrides,
                               const History& inherited = {}) {
    const Path spec = Write("job.yaml",
                            "model: {from: unused}\ndata: {max_seq_len: 16, "
                            "train: [{path: a.jsonl}]}");
    v1::JobSpec job = Unwrap(LoadSpec(spec, overrides));
    return Dataset::Load(job, tokenizer_, 50257, Ignore, inherited);
  }

  // As a checkpoint has it.
  static History SeenBy(const Dataset& dataset, int64_t length,
                        const std::set<int64_t>& waiting = {},
                        const History& known = {}) {
    v1::StreamState state;
    state.set_position(length);
    state.mutable_loose()->mutable_positions()->Add(waiting.begin(),
                                                    waiting.end());
    dataset.Record(state);
    History history = dataset.Seen(state, known);
    EXPECT_EQ(CheckHistory(history), absl::OkStatus());
    return history;
  }

  static std::string TextOf(const Example& example) {
    return {example.tokens.begin(), example.tokens.end()};
  }

  static std::set<std::string> Replayed(const Dataset& dataset,
                                        int64_t length = 4000) {
    std::set<std::string> texts;
    for (int64_t position = 0; position < length; ++position) {
      const Sample sample = dataset.At(position);
      const Example example = sample.Read();
      EXPECT_GT(example.TrainedTokens(), 0);
      EXPECT_EQ(example.TrainedTokens(),
                sample.source->TrainedTokens(sample.number));
      if (sample.replay) texts.insert(TextOf(example));
    }
    return texts;
  }

  const std::string from_ = "replay={fraction: 0.5, from: /unused}";
  ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", Ignore));
};

TEST_F(ReplayTest, FromGivesAllThatWasTrainedOnAndNothingElse) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const Dataset first = Unwrap(
        Load({absl::StrCat(
                  "data.train=[{path: a.jsonl, eval_fraction: 0.1, offset: ",
                  random() % 2 * 17, "}, {path: b-text.txt}]"),
              "replay={fraction: 0.2, sources: [{path: c.jsonl}]}",
              absl::StrCat("trainer.seed=", round),
              random() % 4 == 0 ? "data.shuffle=false" : "data.shuffle=true"}));
    const int64_t length = 5 + random() % (round % 2 == 0 ? 60 : 250);
    std::set<int64_t> waiting;
    for (int i = 0; i < 3; ++i) waiting.insert(random() % length);
    std::set<std::string> trained;
    for (int64_t position = 0; position < length; ++position) {
      if (!waiting.contains(position))
        trained.insert(TextOf(first.At(position).Read()));
    }
    const Dataset second = Unwrap(
        Load({from_, "data.max_seq_len=32"}, SeenBy(first, length, waiting)));
    ASSERT_EQ(Replayed(second, 1000), trained) << round;
    ASSERT_EQ(second.held_out().size(), 1);
    EXPECT_TRUE(second.IsReplayed(second.held_out()[0]));
    EXPECT_FALSE(trained.contains(TextOf(second.held_out()[0].Read(0))));
  }
}

TEST_F(ReplayTest, AShorterRowSplitsWindowsAndCutsExamples) {
  const Dataset text = Unwrap(Load({"data.train=[{path: a-text.txt}]"}));
  std::set<std::string> pieces;
  for (int position = 0; position < 9; ++position) {
    const std::string window = TextOf(text.At(position).Read());
    for (size_t at = 0; at + 1 < window.size(); at += 6)
      pieces.insert(window.substr(at, 6));
  }
  EXPECT_EQ(
      Replayed(Unwrap(Load({from_, "data.max_seq_len=7"}, SeenBy(text, 9)))),
      pieces);

  // A prompt of over five bytes leaves no room for the response.
  const Dataset cut =
      Unwrap(Load({from_, "data.max_seq_len=7"}, SeenBy(Unwrap(Load({})), 40)));
  EXPECT_EQ(cut.TrainingSources()[1]->size(), 24);
  EXPECT_EQ(cut.TrainingSources()[1]->skipped(), 16);
  for (const std::string& example : Replayed(cut)) EXPECT_LE(example.size(), 7);
}

TEST_F(ReplayTest,
       WhatWasReplayedOfAStrangerIsSeenAndWhatIsKnownIsNotListedTwice) {
  const History first = SeenBy(Unwrap(Load({})), 40);
  const Dataset second =
      Unwrap(Load({from_, "data.train=[{path: b.jsonl}]"}, first));
  EXPECT_EQ(SeenBy(second, 20, {}, first).size(), 1);
  History stranger = SeenBy(second, 20);
  stranger.erase(stranger.begin());
  EXPECT_EQ(Replayed(Unwrap(Load({from_}, stranger))), Replayed(second, 20));
}

TEST_F(ReplayTest, WithoutReshufflingItRepeatsTheFirstOrder) {
  const Dataset first = Unwrap(Load({}));
  const Dataset second =
      Unwrap(Load({from_, "replay.reshuffle=false"}, SeenBy(first, 100)));
  for (int i = 0; i < 80; ++i)
    EXPECT_EQ(TextOf(second.At(2 * i + 1).Read()),
              TextOf(first.At(i % 40).Read()));
  EXPECT_THAT(second.DescribeWraps(170),
              testing::ElementsAre(testing::EndsWith("wrapped 2 times")));
}

TEST_F(ReplayTest, MissingOrChangedDataAndAnotherTokenizerAreRefused) {
  const History seen =
      SeenBy(Unwrap(Load({"data.train=[{path: b-text.txt}]"})), 5);
  Write("b-text.txt", "another text");
  EXPECT_THAT(Load({from_}, seen).status(),
              FailsWith("b-text.txt: the data has changed"));
  std::filesystem::remove(folder() / "b-text.txt");
  EXPECT_THAT(Load({from_}, seen).status(),
              FailsWith("b-text.txt: No such file"));
  tokenizer_ =
      Unwrap(LoadTokenizer("worker/tokenizer/testdata/gpt2.json", Ignore));
  EXPECT_THAT(Load({from_}, seen).status(), FailsWith("another tokenizer"));
}

TEST_F(ReplayTest, TokensThatWereAddedSinceChangeNoReplayedSample) {
  Write("b-text.txt", "a <|call|> and <|im_end|> <think>");
  Write("t/tokenizer.json",
        Unwrap(ReadFile("worker/tokenizer/testdata/gpt2.json")));
  Write("t/tokenizer_config.json",
        R"({"additional_special_tokens": ["<think>", "an"]})");
  for (const int version : {1, 2}) {
    tokenizer_ = Unwrap(LoadTokenizer(folder() / "t", Ignore, "",
                                      /*first_reader=*/version == 1));
    const History seen =
        SeenBy(Unwrap(Load({"data.train=[{path: b-text.txt}]",
                            absl::StrCat("data.reader_version=", version)})),
               5);
    tokenizer_ = Unwrap(LoadTokenizer(folder() / "t", Ignore));
    ASSERT_OK(AddTokens({"<|call|>"}, tokenizer_).status());
    // Loading compares the samples' hash with the recorded one.
    EXPECT_EQ(Load({from_}, seen).status(), absl::OkStatus()) << version;
  }
}

TEST_F(ReplayTest, WeightsGoBySamplesTokensOrDocuments) {
  // 8 windows, 128 tokens and 1 document; 2 examples, 8 tokens and 2 documents.
  Write("long.txt", std::string(127, 'x'));
  Write("short.txt", "abc\n\ndef");
  for (const auto& [by, expected] :
       {std::pair("samples", 408), {"tokens", 120}, {"documents", 1360}}) {
    const Dataset dataset =
        Unwrap(Load({"replay={fraction: 0.5, sources: [{path: long.txt}, "
                     "{path: short.txt, sample: document}]}",
                     absl::StrCat("replay.weight_by=", by)}));
    EXPECT_NEAR(dataset.CountDraws(4080).back(), expected, 1) << by;
  }
}

TEST_F(ReplayTest, HeldOutSamplesAreNeverReplayed) {
  const Dataset dataset =
      Unwrap(Load({"replay={fraction: 0.5, sources: [{path: b.jsonl, "
                   "eval_fraction: 0.25}]}"}));
  std::set<std::string> texts = Replayed(dataset);
  EXPECT_EQ(texts.size(), 30);
  for (int i = 0; i < 10; ++i)
    EXPECT_TRUE(texts.insert(TextOf(dataset.held_out()[0].Read(i))).second);
}

}  // namespace
}  // namespace traind
