#include "worker/data/dataset.h"

#include <map>
#include <set>

#include "common/spec/spec.h"
#include "common/test_util.h"
#include "worker/data/chat_template.h"
#include "worker/data/permutation.h"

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
  tokenizer_ = Unwrap(LoadTokenizer(
      std::filesystem::absolute("worker/tokenizer/testdata/smollm2.json"),
      Ignore));
  Write("a.jsonl",
        R"({"tools": [1], "messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "no", "weight": 0},
      {"role": "assistant", "tool_calls": [{"name": "f"}]},
      {"role": "tool", "content": "t"}, {"role": "assistant", "content": " yes"}]})");
  for (const std::string name : {"plain", "alpaca", "chatml"}) {
    const Example example =
        Unwrap(Load({"data.max_seq_len=999", "data.train.0.template=" + name}))
            .At(0)
            .Read();
    std::vector<int32_t> trained = example.labels;
    std::erase(trained, kNoLabel);
    const char* stop = name == "chatml" ? "<|im_end|>" : "<|endoftext|>";
    EXPECT_EQ(
        tokenizer_.tokenizer.Decode(trained),
        absl::StrCat(
            "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>",
            stop, " yes", stop));
    EXPECT_THAT(tokenizer_.tokenizer.Decode(example.tokens),
                testing::HasSubstr("<tools>\n[1]\n</tools>"));
  }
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
    return Unwrap(Load(overrides)).Describe()[0];
  };
  EXPECT_EQ(describe({"data.max_seq_len=8"}),
            "Train on a: 7 samples; 2 cut to data.max_seq_len");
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

TEST_F(DatasetTest, HeldOutSamplesAreNeverTrainedOn) {
  WriteExchanges("a.jsonl", 50);
  const Dataset dataset = Unwrap(Load({"data.train.0.eval_fraction=0.1"}));
  std::vector<std::string> names = Names(dataset, 0, 200);
  EXPECT_EQ(Distinct(names), 45);
  const Source& held_out = dataset.held_out().at(0);
  ASSERT_EQ(held_out.size(), 5);
  for (int i = 0; i < 5; ++i)
    names.push_back(absl::StrCat("a", held_out.IndexInFile(i)));
  EXPECT_EQ(Distinct(names), 50);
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

TEST_F(DatasetTest, ChatMlIsRecognisedWithItsDefaultSystemTurn) {
  ModelTokenizer model = Unwrap(LoadTokenizer(
      std::filesystem::absolute("worker/tokenizer/testdata/smollm2.json"),
      Ignore));
  model.chat_template =
      "{% for message in messages %}{% if loop.first and messages[0]['role'] "
      "!= "
      "'system' %}{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}{% endif "
      "%}"
      "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + "
      "'<|im_end|>' "
      "+ '\n'}}{% endfor %}{% if add_generation_prompt %}{{ "
      "'<|im_start|>assistant\n' "
      "}}{% endif %}";
  const ChatTemplate chosen = Unwrap(ChooseTemplate("", model));
  EXPECT_EQ(chosen.Render({.turns = {{Turn::Role::kUser, "q"}}})[0].context,
            "<|im_start|>system\nBe "
            "brief.<|im_end|>\n<|im_start|>user\nq<|im_end|>\n");
  EXPECT_EQ(chosen.stop_token, model.tokenizer.Find("<|im_end|>"));
  model.chat_template += "{{ eos_token }}";
  EXPECT_THAT(ChooseTemplate("", model).status(), FailsWith("not recognised"));
  EXPECT_THAT(ChooseTemplate("chatml", tokenizer_).status(),
              FailsWith("lacks"));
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
