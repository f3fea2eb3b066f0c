#include <optional>

#include "common/fs/folders.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"
#include "worker/data/source_files.h"
#include "worker/hub/fake_data_hub.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kCard[] = R"(---
license: mit
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test-*}
- config_name: socratic
  data_files: socratic/*.jsonl
---
)";

class HubSourceTest : public FolderTest {
 protected:
  absl::StatusOr<v1::JobSpec> SpecFor(
      const std::string& url, const std::string& keys = "",
      const std::vector<std::string>& overrides = {}) const {
    return LoadSpec(
        Write("job.yaml",
              "{model: {from: x}, data: {max_seq_len: 16, train: [{path: '" +
                  url + "', " + keys + "}]}}"),
        overrides);
  }

  // Returns the names of the files that a source reads, between spaces, or else
  // the error. `rest` follows the data set's name.
  std::string Files(const std::string& rest = "", const std::string& keys = "",
                    const std::string& id = "org/set") {
    auto spec = SpecFor("hf://datasets/" + id + rest, keys);
    if (!spec.ok()) return std::string(spec.status().message());
    source_ = spec->data().train(0);
    const auto files =
        FetchSourceFiles(source_, spec->data(), SourceUse::kTraining,
                         BuiltInFetchers(), notify_);
    if (!files.ok()) return std::string(files.status().message());
    return absl::StrJoin(
        files->paths, " ", [](std::string* out, const Path& p) {
          *out += p.native().substr(p.native().find("/snapshots/") + 52);
        });
  }

  const Path cache_ = folder() / "hf/hub/datasets--org--set";
  std::optional<FakeDataHub> hub_{folder() / "hf"};
  v1::SourceSpec source_;
  std::string notices_;
  const Notify notify_ = [this](const std::string& line) { notices_ += line; };
};

TEST_F(HubSourceTest, DownloadsOnlyTheChosenFilesAndOnlyOnce) {
  const std::string large(200, 'x');
  const std::string commit = hub_->Commit({{"README.md", kCard},
                                           {"main/test-0.jsonl", "a"},
                                           {"main/train-0 #1%.jsonl", "b"},
                                           {"main/train-1.jsonl", large},
                                           {"socratic/all.jsonl", "c"}});
  hub_->Limit(1);
  for (int use = 0; use < 2; ++use) {
    EXPECT_EQ(Files("", "subset: main"),
              "main/train-0 #1%.jsonl main/train-1.jsonl");
  }
  EXPECT_THAT(hub_->sent(), ElementsAre("README.md", "main/train-0 #1%.jsonl",
                                        "main/train-1.jsonl"));
  EXPECT_THAT(notices_, HasSubstr("rate limit is reached"));
  EXPECT_EQ(source_.path(), "hf://datasets/org/set@" + commit);
  EXPECT_EQ(source_.split(), "train");
  EXPECT_EQ(source_.name(), "set");
  EXPECT_EQ(Unwrap(ReadFile(cache_ / "refs/main")), commit);
  EXPECT_EQ(Unwrap(ReadFile(cache_ / "blobs" / Sha256::Of(large))), large);
  EXPECT_EQ(Unwrap(ReadJsonObject(
                cache_ / "trees" /
                (commit + ".json")))["files"]["main/train-1.jsonl"]["size"],
            200);

  EXPECT_THAT(Files(), HasSubstr("set `subset` to one of: main, socratic"));
  EXPECT_THAT(Files("", "subset: mian"), HasSubstr("one of: main, socratic"));
  EXPECT_THAT(Files("", "subset: main, split: dev"),
              HasSubstr("no split 'dev'; set `split` to one of: train, test"));
}

TEST_F(HubSourceTest, APathIsAFileAFolderAGlobOrAPair) {
  hub_->Commit({{"a/test.csv", "1"},
                {"a/train.csv", "2"},
                {"a/z.png", "3"},
                {"b/c/d.txt", "4"},
                {"t.bin", "5"},
                {"t.idx", "6"}},
               "refs/pr/3");
  EXPECT_EQ(Files("@refs/pr/3/a/test.csv"), "a/test.csv");
  EXPECT_EQ(Files("@refs%2Fpr%2F3/a/"), "a/train.csv");
  EXPECT_THAT(source_.path(), testing::MatchesRegex(".*set@[0-9a-f]{40}/a"));
  EXPECT_EQ(Files("@refs/pr/3/**/*.txt"), "b/c/d.txt");
  EXPECT_EQ(Files("@refs/pr/3/a/*.csv", "split: test"), "a/test.csv");
  for (const char* pair : {"t", "t.bin", "*.bin"})
    EXPECT_EQ(Files(absl::StrCat("@refs/pr/3/", pair)), "t.idx t.bin");
  EXPECT_THAT(Files("@refs/pr/3/e"), HasSubstr("its files are a/test.csv"));
  EXPECT_THAT(Files("@v9"), HasSubstr("has no revision 'v9'"));
}

TEST_F(HubSourceTest, WithoutACardTheNamesDecide) {
  hub_->Commit({{".gitattributes", "1"},
                {"train.py", "2"},
                {"LICENSE.txt", "3"},
                {"x.jsonl", "4"},
                {"y.jsonl", "5"},
                {"x.csv", "6"}});
  EXPECT_EQ(Files(), "x.jsonl y.jsonl");
  EXPECT_THAT(notices_, HasSubstr("other formats: x.csv"));
  EXPECT_EQ(Files("", "subset: default, split: train"), "x.jsonl y.jsonl");
  hub_->Commit({{"data/test-00000-of-00001.parquet", "7"}});
  EXPECT_THAT(Files(),
              HasSubstr("has no training split; set `split` to one of: test"));
}

TEST_F(HubSourceTest, AScriptIsReplacedByItsConversionOrRefused) {
  hub_->Commit({{"set.py", "1"}, {"dataset_infos.json", "2"}});
  EXPECT_THAT(Files(), HasSubstr("is loaded by the script set.py"));
  const std::string converted =
      hub_->Commit({{"de/train/0000.parquet", "3"},
                    {"en/partial-test/0000.parquet", "4"},
                    {"en/partial-train/0000.parquet", "5"}},
                   "refs/convert/parquet");
  EXPECT_THAT(Files(), HasSubstr("one of: de, en"));
  EXPECT_EQ(Files("", "subset: en"), "en/partial-train/0000.parquet");
  EXPECT_THAT(notices_, HasSubstr("converted only the start"));
  EXPECT_EQ(source_.path(), "hf://datasets/org/set@" + converted);
  EXPECT_EQ(Files("@" + converted, "subset: de"), "de/train/0000.parquet");
  EXPECT_THAT(hub_->sent(), testing::Not(testing::Contains("set.py")));
}

TEST_F(HubSourceTest, FollowsARenameAndDoesWithLessFromAMirror) {
  hub_->Behave({.sparse = true});
  const std::string commit =
      hub_->Commit({{"a.txt", "1"}, {"b.txt", "2"}, {"c.txt", "3"}});
  EXPECT_EQ(Files(), "a.txt b.txt c.txt");
  EXPECT_FALSE(Exists(cache_ / "trees" / (commit + ".json")));
  hub_->Behave({.gated = true});
  EXPECT_EQ(Files("", "", "old/name"), "a.txt b.txt c.txt");
}

TEST_F(HubSourceTest, AGatedOrUnknownDataSetIsExplained) {
  hub_->Behave({.gated = true});
  hub_->Commit({{"a.txt", "1"}});
  unsetenv("HF_TOKEN");
  EXPECT_THAT(Files(), HasSubstr("org/set is gated; accept its terms"));
  EXPECT_THAT(Files("", "", "org/other"), HasSubstr("no data set 'org/other'"));
}

TEST_F(HubSourceTest, NoNameFromTheHubLeavesTheCache) {
  const std::string outside = folder() / "outside.txt";
  hub_->Commit({{"../../../../../outside.txt", "1"},
                {outside, "2"},
                {"a/../../b.txt", "3"},
                {std::string("c\0.txt", 6), "4"},
                {"fine.txt", "5"}});
  for (int use = 0; use < 2; ++use) EXPECT_EQ(Files(), "fine.txt");
  EXPECT_THAT(notices_, HasSubstr("names cannot be stored"));
  EXPECT_THAT(hub_->sent(), ElementsAre("fine.txt"));
  EXPECT_FALSE(Exists(outside));
}

TEST_F(HubSourceTest, TheCacheServesOfflineAndNeverAPartOfASplit) {
  const std::string commit = hub_->Commit(
      {{"train/a.txt", "1"}, {"test/a.txt", "2"}, {"test/b.txt", "3"}});
  EXPECT_EQ(Files(), "train/a.txt");
  EXPECT_EQ(Files("/test/a.txt"), "test/a.txt");
  hub_.reset();
  notices_.clear();
  EXPECT_EQ(Files("@" + commit, "split: train"), "train/a.txt");
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(Files("", "split: train"), "train/a.txt");
  EXPECT_EQ(notices_, "");
  EXPECT_THAT(
      Files("", "split: test"),
      testing::ContainsRegex("test/b.txt is not cached.*HF_HUB_OFFLINE"));
  RemoveAll(cache_ / "trees");
  EXPECT_EQ(Files("", "split: test"), "test/a.txt");
  EXPECT_THAT(notices_, HasSubstr("Warning: taking the cached files"));
  unsetenv("HF_HUB_OFFLINE");
}

TEST_F(HubSourceTest, ResumeAndReplayReadTheRecordedCommit) {
  const ModelTokenizer tokenizer = Unwrap(LoadTokenizer("bytes", notify_));
  const auto text = [&](const Source& source) {
    return tokenizer.tokenizer.Decode(source.Read(0).tokens).substr(0, 3);
  };
  const std::string url = "hf://datasets/org/set";
  const v1::JobSpec submitted =
      Unwrap(SpecFor(url, "", {"data.eval=[{path: '" + url + "'}]"}));
  hub_->Commit({{"train.txt", "old"}, {"test.txt", "out"}});
  v1::JobSpec saved = submitted;
  const Dataset first = Unwrap(Dataset::Load(saved, tokenizer, 257, notify_));
  v1::StreamState state;
  state.set_position(1);
  first.Record(state);
  const History seen = first.Seen(state, {});
  ASSERT_OK(CheckHistory(seen));

  hub_->Commit({{"train.txt", "new"}});
  EXPECT_EQ(ResolvedSpec(submitted)
                .ForCheckpoint(saved, submitted)
                .proto()
                .data()
                .eval(0)
                .path(),
            saved.data().eval(0).path());
  v1::JobSpec later =
      Unwrap(SpecFor(url, "", {"replay={fraction: 0.5, from: /unused}"}));
  const Dataset second =
      Unwrap(Dataset::Load(later, tokenizer, 257, notify_, seen));
  EXPECT_EQ(text(*second.TrainingSources().at(0)), "new");
  EXPECT_EQ(text(*second.TrainingSources().at(1)), "old");
  EXPECT_EQ(text(second.held_out().at(0)), "out");
}

TEST_F(HubSourceTest, AMisspeltUrlIsRefusedWithItsKey) {
  for (const char* url :
       {"hf://org/set", "hf://datasets/set", "hf://datasets/../set",
        "hf://datasets/org/set@", "hf://datasets/org/set@..%2Fa",
        "hf://datasets/org/set/../a", "hf://datasets/org/se?t"})
    EXPECT_THAT(SpecFor(url).status(), FailsWith("data.train[0].path: "))
        << url;
  for (const std::string key : {"model.from", "model.tokenizer"}) {
    EXPECT_THAT(SpecFor("a", "", {key + "=hf://org/model"}).status(),
                FailsWith(key + ": hf:// names only data sets"));
  }
  EXPECT_THAT(SpecFor("a", "split: 'train[:10%]'").status(),
              FailsWith("split: must be the name of one split"));
}

}  // namespace
}  // namespace traind
