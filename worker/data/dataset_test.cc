#include "worker/data/dataset.h"

#include <zstd.h>

#include <future>
#include <map>
#include <random>
#include <set>

#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/permutation.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

using testing::ElementsAre;
using Overrides = std::vector<std::string>;

constexpr int kEnd = 256;
constexpr int kNo = kNoLabel;

void Ignore(const std::string& /*line*/) {}

class DatasetTest : public FolderTest {
 protected:
  // Line i has a response of i % 7 + 1 bytes.
  void WriteExchanges(const std::string& name, int count) {
    std::string lines;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&lines, R"({"prompt": ")", name.substr(0, 1),
                      R"(", "response": ")", std::string(i % 7 + 1, 'r'),
                      "\"}\n");
    }
    Write(name, lines);
  }

  absl::StatusOr<Dataset> Load(const Overrides& overrides = {}) {
    const Path spec = Write("job.yaml",
                            "model: {from: unused}\ndata: {max_seq_len: 16, "
                            "train: [{path: a.jsonl}]}");
    v1::JobSpec job = Unwrap(LoadSpec(spec, overrides));
    return Dataset::Load(job, tokenizer_, 50257, Ignore);
  }

  // Such as "a3", for positions [begin, end).
  static std::vector<std::string> Names(const Dataset& dataset, int begin,
                                        int end) {
    std::vector<std::string> names;
    for (int position = begin; position < end; ++position) {
      const Sample sample = dataset.At(position);
      names.push_back(absl::StrCat(sample.source->spec().name(),
                                   sample.source->IndexInFile(sample.number)));
    }
    return names;
  }

  static size_t Distinct(const std::vector<std::string>& names) {
    return std::set(names.begin(), names.end()).size();
  }

  ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", Ignore));
};

TEST_F(DatasetTest, LossFallsOnTheResponseAndItsEnd) {
  WriteExchanges("a.jsonl", 1);
  const Example example = Unwrap(Load()).At(0).Read();
  EXPECT_THAT(example.tokens, ElementsAre('a', '\n', 'r', kEnd));
  EXPECT_THAT(example.labels, ElementsAre(kNo, kNo, 'r', kEnd));
  EXPECT_THAT(Unwrap(Load({"data.train.0.train_on=all"})).At(0).Read().labels,
              ElementsAre(kNo, '\n', 'r', kEnd));
}

TEST_F(DatasetTest, EveryTemplateTrainsTheAnswersAndTheirStopTokens) {
  Json file = Unwrap(ReadJsonObject("worker/tokenizer/testdata/smollm2.json"));
  int id = 1000;
  for (const char* token : {"<s>", "</s>", "<|begin_of_text|>", "<|eot_id|>",
                            "<|start_header_id|>", "<|end_header_id|>"}) {
    file["added_tokens"].push_back({{"id", id++}, {"content", token}});
  }
  tokenizer_ = Unwrap(LoadTokenizer(Write("t.json", file.dump()), Ignore));
  Write(
      "a.jsonl",
      R"({"tools": [{"name": "x"}], "messages": [{"role": "user", "content": "QQ"},
      {"role": "assistant", "content": "NO", "weight": 0},
      {"role": "assistant", "tool_calls": [{"name": "f"}]},
      {"role": "tool", "content": "TT"}, {"role": "assistant", "content": "yes"}]})");
  for (const std::string& name : TemplateNames()) {
    SCOPED_TRACE(name);
    const Dataset dataset =
        Unwrap(Load({"data.max_seq_len=999", "data.train.0.template=" + name}));
    const Example example = dataset.At(0).Read();
    std::vector<std::string> spans;
    for (size_t i = 1; i < example.labels.size(); ++i) {
      if (example.labels[i] == kNo) continue;
      if (example.labels[i - 1] == kNo) spans.emplace_back();
      spans.back() += tokenizer_.tokenizer.Decode({&example.labels[i], 1});
    }
    const std::string stop =
        tokenizer_.tokenizer.Decode(dataset.Templates()[0]->stop_tokens);
    EXPECT_THAT(spans, ElementsAre(testing::HasSubstr("{\"name\": \"f\", "),
                                   testing::HasSubstr("yes")));
    EXPECT_THAT(spans, testing::Each(testing::AllOf(
                           testing::EndsWith(stop),
                           testing::Not(testing::ContainsRegex("QQ|NO|TT")))));
    EXPECT_THAT(tokenizer_.tokenizer.Decode(example.tokens),
                testing::HasSubstr("\"name\": \"x\""));
  }
}

TEST_F(DatasetTest, WhatATemplateCannotWriteIsABadRecord) {
  Json file = Unwrap(ReadJsonObject("worker/tokenizer/testdata/mistral.json"));
  file["added_tokens"].push_back({{"id", 1000}, {"content", "[TOOL_CALLS]"}});
  file["added_tokens"].push_back({{"id", 1001}, {"content", "[INST]"}});
  tokenizer_ = Unwrap(LoadTokenizer(Write("t.json", file.dump()), Ignore));
  Write("a.jsonl", R"({"messages": [{"role": "assistant", "content": "a"}]})");
  EXPECT_THAT(Load({"data.train.0.template=mistral"}).status(),
              FailsWith("a.jsonl:1: mistral needs a turn of the user"));
}

TEST_F(DatasetTest, AnInputColumnThatNoRecordHasGivesAWarning) {
  WriteExchanges("a.jsonl", 1);
  const Dataset dataset = Unwrap(Load(
      {"data.train.0.columns={prompt: prompt, response: response, input: x}"}));
  EXPECT_THAT(dataset.TrainingSources()[0]->warnings(),
              ElementsAre(testing::HasSubstr("check `columns.input`")));
}

TEST_F(DatasetTest, ACutAnswerIsTrainedAsFarAsItGoesAndNoChatIsSplit) {
  Write("a.jsonl", R"({"prompt": "p", "response": "abcdef"})");
  const Dataset dataset = Unwrap(Load({"data.max_seq_len=4"}));
  EXPECT_EQ(dataset.LengthOfEpochs(1), 1);
  EXPECT_THAT(dataset.At(0).Read().labels, ElementsAre(kNo, kNo, 'a', 'b'));
  EXPECT_EQ(dataset.TrainingSources()[0]->truncated(), 1);
  EXPECT_EQ(dataset.TrainingSources()[0]->cut_tokens(), 5);
  EXPECT_THAT(Load({"data.train.0.sample=window"}).status(),
              FailsWith("applies only to text"));
}

TEST_F(DatasetTest, ExtremeWeightsWrapATinySource) {
  WriteExchanges("a.jsonl", 500);
  WriteExchanges("b.jsonl", 2);
  const Dataset dataset =
      Unwrap(Load({"data.train=[{path: a.jsonl, weight: 0.001}, {path: "
                   "b.jsonl, weight: 0.999}]"}));
  const std::vector<std::string> names = Names(dataset, 0, 2000);
  EXPECT_EQ(std::ranges::count(names, "b0"), 999);
  EXPECT_EQ(std::ranges::count(names, "b1"), 999);
  EXPECT_THAT(dataset.Describe(/*samples=*/2000),
              ElementsAre(testing::HasSubstr("a: 500 samples, 0.004 passes"),
                          testing::HasSubstr("b: 2 samples, 999 passes")));
}

TEST_F(DatasetTest, KeptSamplesAreEitherTrainedOrHeldOutOnceAPass) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const int count = 20 + random() % 200;
    const int longest = 5 + random() % 6;
    WriteExchanges("a.jsonl", count);
    const Dataset dataset = Unwrap(
        Load({"data.overlong=drop", absl::StrCat("data.max_seq_len=", longest),
              absl::StrCat("data.train.0.eval_fraction=",
                           (1 + random() % 70) / 100.0)}));
    const int epoch = dataset.LengthOfEpochs(1);
    std::vector<std::string> seen =
        Names(dataset, trial * epoch, (trial + 1) * epoch);
    const Source& held_out = dataset.held_out().at(0);
    for (int i = 0; i < held_out.size(); ++i) {
      seen.push_back(absl::StrCat("a", held_out.IndexInFile(i)));
    }
    std::multiset<std::string> kept;
    for (int i = 0; i < count; ++i) {
      if (i % 7 + 4 <= longest) kept.insert(absl::StrCat("a", i));
    }
    ASSERT_EQ(std::multiset(seen.begin(), seen.end()), kept) << trial;
  }
}

TEST_F(DatasetTest, ACompressedFileIsReadByItsInnerExtension) {
  const std::string table = "question;answer\nq;caf\xE9\n";
  std::string packed(200, 0);
  packed.resize(ZSTD_compress(packed.data(), packed.size(), table.data(),
                              table.size(), 1));
  Write("b.csv.zst", packed);
  const Dataset dataset = Unwrap(Load({"data.train.0.path=b.csv.zst"}));
  EXPECT_THAT(Names(dataset, 0, 1), ElementsAre("b0"));
  EXPECT_EQ(tokenizer_.tokenizer.Decode(dataset.At(0).Read().tokens),
            "q\ncafé<|endoftext|>");
  Write("b.csv.zst", packed.substr(0, packed.size() - 1));
  EXPECT_THAT(Load({"data.train.0.path=b.csv.zst"}).status(),
              FailsWith("b.csv.zst: the zstd data is cut short"));
}

TEST_F(DatasetTest, JobsThatShareACacheGetTheSameShard) {
  WriteExchanges("a.jsonl", 40000);
  const v1::JobSpec spec =
      Unwrap(LoadSpec(Write("b.yaml",
                            "{model: {from: x}, data: {max_seq_len: 16, "
                            "train: [{path: a.jsonl}]}}"),
                      {}));
  const auto load = [&] {
    v1::JobSpec own = spec;
    return Names(Unwrap(Dataset::Load(own, tokenizer_, 257, Ignore)), 0, 40000);
  };
  auto other = std::async(std::launch::async, load);
  const std::vector<std::string> names = load();
  EXPECT_EQ(Distinct(names), 40000);
  EXPECT_TRUE(other.get() == names);
}

TEST_F(DatasetTest, AFolderInManyBatchesKeepsItsOrderAndNamesItsFiles) {
  WriteExchanges("data/a.jsonl", 20000);
  Write("data/b.csv", "question;answer\nb;caf\xE9\nb;\nb;\nb\n");
  Overrides overrides = {"data.train.0.path=data", "data.shuffle=false"};
  const char* faults = "data/b.csv:3: 'answer' is empty (and 1 more) | ";
  EXPECT_THAT(Load(overrides).status(), FailsWith(faults));
  overrides.emplace_back("data.on_bad_record=skip");
  for (int use = 0; use < 2; ++use) {
    const Dataset dataset = Unwrap(Load(overrides));
    ASSERT_EQ(dataset.LengthOfEpochs(1), 20001);
    for (int i = 0; i < 20000; ++i)
      ASSERT_EQ(dataset.At(i).Length(), i % 7 + 4);
    EXPECT_EQ(tokenizer_.tokenizer.Decode(dataset.At(20000).Read().tokens),
              "b\ncafé<|endoftext|>");
    EXPECT_THAT(dataset.TrainingSources()[0]->warnings(),
                ElementsAre(testing::HasSubstr(faults),
                            testing::HasSubstr("b.csv is not UTF-8")));
  }
  Write("data/c.txt", "Prose.");
  EXPECT_THAT(Load(overrides).status(),
              FailsWith("c.txt:1: texts and conversations"));
}

TEST_F(DatasetTest, AStrayTextAmongRecordsGivesAWarning) {
  Write("data/a.jsonl", R"({"text": "a"})");
  Write("data/load.py", "pass");
  EXPECT_THAT(
      Unwrap(Load({"data.train.0.path=data"})).TrainingSources()[0]->warnings(),
      ElementsAre(testing::HasSubstr("load.py is read as plain text")));
}

TEST_F(DatasetTest, IndexedTokensTakeTheirLabelsAndWarnOfAnotherTokenizer) {
  const std::string pairs = PublicData("megatron");
  if (pairs.empty()) GTEST_SKIP() << "TRAIND_TEST_DATA is absent";
  Overrides overrides = {
      "data.shuffle=false", "data.train.0.sample=document",
      "data.train.0.path=" + pairs + "/neox_chat_tokens",
      "data.train.0.labels=" + pairs + "/neox_chat_labels.bin"};
  EXPECT_THAT(Unwrap(Load(overrides)).TrainingSources()[0]->warnings(),
              ElementsAre(testing::HasSubstr("another tokenizer")));
  tokenizer_ = Unwrap(LoadTokenizer(PublicData("gpt2_tokenizer"), Ignore));
  const Dataset dataset = Unwrap(Load(overrides));
  EXPECT_THAT(dataset.At(1).Read().labels,
              ElementsAre(kNo, kNo, kNo, kNo, kNo, 14573, 13, 50256));
  EXPECT_TRUE(dataset.TrainingSources()[0]->warnings().empty());
  overrides.back() = "data.train.0.labels=" + pairs + "/neox_uint16";
  EXPECT_THAT(Load(overrides).status(), FailsWith("has 4 documents"));
  overrides.back() = "data.train.0.path=" + pairs + "/neox_chat_labels";
  EXPECT_THAT(Load(overrides).status(), FailsWith("is this label data?"));
}

TEST_F(DatasetTest, EveryPublicDataSetLoadsWithoutColumns) {
  if (PublicData("megatron").empty())
    GTEST_SKIP() << "TRAIND_TEST_DATA is absent";
  for (const auto& [name, count] :
       std::map<std::string, int>{{"gsm8k_train.jsonl", 7000},
                                  {"alpaca_style.json", 1100},
                                  {"sharegpt_toolcall_en.json", 300},
                                  {"openai_messages.jsonl", 449},
                                  {"text_de_fontane.txt", 1},
                                  {"megatron/mcore_int32.idx", 1}}) {
    const Dataset dataset =
        Unwrap(Load({"data.max_seq_len=1e7",
                     "data.train.0.path=" + PublicData(name).string()}));
    EXPECT_EQ(dataset.LengthOfEpochs(1), count) << name;
  }
}

TEST_F(DatasetTest, WindowsJoinTextsAndKeepTheirBorders) {
  Write("a.jsonl", "{\"text\": \"ab\"}\n{\"text\": \"cdef\"}\n");
  Overrides overrides = {"data.max_seq_len=5", "data.shuffle=false"};
  const Dataset dataset = Unwrap(Load(overrides));
  EXPECT_EQ(dataset.LengthOfEpochs(1), 2);
  EXPECT_THAT(dataset.At(0).Read().labels,
              ElementsAre(kNo, 'b', kEnd, kNo, 'd'));
  EXPECT_THAT(dataset.At(0).Read().segment_starts, ElementsAre(0, 3));
  EXPECT_THAT(dataset.At(1).Read().tokens, ElementsAre('e', 'f', kEnd));
  overrides.emplace_back("data.attention=window");
  EXPECT_THAT(Unwrap(Load(overrides)).At(0).Read().labels,
              ElementsAre(kNo, 'b', kEnd, 'c', 'd'));
}

TEST_F(DatasetTest, OverlongExamplesAreCutDroppedOrRefused) {
  WriteExchanges("a.jsonl", 7);
  const auto describe = [&](const Overrides& overrides) {
    return Unwrap(Load(overrides)).Describe(/*samples=*/0)[0];
  };
  EXPECT_EQ(
      describe({"data.max_seq_len=8"}),
      "Train on a: 7 samples; 2 cut to data.max_seq_len, by 3 tokens in all");
  EXPECT_THAT(describe({"data.max_seq_len=8", "data.overlong=drop"}),
              testing::StartsWith("Train on a: 5 samples; 2 skipped"));
  EXPECT_THAT(Load({"data.max_seq_len=8", "data.overlong=fail"}).status(),
              FailsWith("a.jsonl:6: the example has 9 tokens"));
  EXPECT_THAT(Load({"data.max_seq_len=2"}).status(),
              FailsWith("anything to train on"));
}

TEST_F(DatasetTest, BadRecordsAreSkippedOnlyAsFarAsAllowed) {
  Write("a.jsonl", "{\"text\": \"ab\"}\noops\n");
  const Dataset lenient = Unwrap(
      Load({"data.on_bad_record=skip", "data.max_skipped_fraction=0.5"}));
  EXPECT_EQ(lenient.TrainingSources()[0]->skipped(), 1);
  EXPECT_THAT(
      Load({"data.on_bad_record=skip"}).status(),
      testing::AllOf(FailsWith("1 of 2 records"), FailsWith("a.jsonl:2: not")));
  EXPECT_THAT(Load().status(), FailsWith("a.jsonl:2: not valid JSON"));
}

TEST_F(DatasetTest, EachEpochHasEverySampleOnceInANewOrder) {
  for (const auto& [name, count] : std::map<std::string, int>{
           {"a.jsonl", 31}, {"b.jsonl", 1}, {"c.jsonl", 18}}) {
    WriteExchanges(name, count);
  }
  const Dataset dataset =
      Unwrap(Load({"data.train.1.path=b.jsonl", "data.train.2.path=c.jsonl"}));
  EXPECT_EQ(dataset.LengthOfEpochs(2), 100);
  EXPECT_EQ(Distinct(Names(dataset, 0, 50)), 50);
  EXPECT_EQ(Distinct(Names(dataset, 50, 100)), 50);
  EXPECT_NE(Names(dataset, 0, 50), Names(dataset, 50, 100));
}

TEST_F(DatasetTest, TheSeedAndTheOffsetMoveTheOrder) {
  WriteExchanges("a.jsonl", 30);
  const Dataset plain = Unwrap(Load());
  EXPECT_NE(Names(Unwrap(Load({"trainer.seed=1"})), 0, 30),
            Names(plain, 0, 30));
  EXPECT_EQ(Names(Unwrap(Load({"data.train.0.offset=4"})), 0, 30),
            Names(plain, 4, 34));
}

TEST_F(DatasetTest, TheReplayShareIsExactAndLeavesTheNewOrderAlone) {
  WriteExchanges("a.jsonl", 90);
  WriteExchanges("b.jsonl", 3);
  const Dataset mixed =
      Unwrap(Load({"replay={fraction: 0.1, sources: [{path: b.jsonl}]}"}));
  EXPECT_EQ(mixed.LengthOfEpochs(1), 100);
  int replayed = 0;
  for (int n = 1; n <= 1000; ++n) {
    replayed += mixed.At(n - 1).replay;
    ASSERT_EQ(replayed, n / 10);
  }
  std::vector<std::string> names = Names(mixed, 0, 100);
  std::erase_if(names, [](const std::string& name) { return name[0] == 'b'; });
  EXPECT_EQ(names, Names(Unwrap(Load()), 0, 90));
}

TEST_F(DatasetTest, HalfReplayIsTwoSourcesOfEqualWeight) {
  WriteExchanges("a.jsonl", 20);
  WriteExchanges("b.jsonl", 9);
  const Dataset replayed = Unwrap(
      Load({"replay={fraction: 0.5, seed: 42, sources: [{path: b.jsonl}]}"}));
  const Dataset weighted = Unwrap(Load(
      {"data.train=[{path: a.jsonl, weight: 3}, {path: b.jsonl, weight: 3}]"}));
  EXPECT_EQ(Names(replayed, 0, 99), Names(weighted, 0, 99));
}

TEST_F(DatasetTest, TheCacheFollowsTheFileAndMendsItself) {
  for (const int count : {3, 4}) {
    WriteExchanges("a.jsonl", count);
    EXPECT_EQ(Unwrap(Load()).LengthOfEpochs(1), count);
  }
  for (const auto& entry :
       std::filesystem::directory_iterator(folder() / "cache/traind/shards")) {
    std::filesystem::resize_file(entry, 60);
  }
  EXPECT_EQ(Unwrap(Load()).LengthOfEpochs(1), 4);
}

TEST(PermuteTest, IsAPermutationAtEverySize) {
  for (int64_t size = 1; size < 300; ++size) {
    std::vector<int> hits(size);
    for (int64_t i = 0; i < size; ++i) ++hits.at(Permute(i, size, size));
    ASSERT_THAT(hits, testing::Each(1)) << size;
  }
}

}  // namespace
}  // namespace traind
