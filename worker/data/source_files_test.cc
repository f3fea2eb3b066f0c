#include "worker/data/source_files.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/fs/data_files.h"
#include "common/fs/folders.h"
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kPointer[] =
    "version https://git-lfs.github.com/spec/v1\r\noid sha256:dba761\r\n"
    "size 52428800\r\n";

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()),
          values.size() * sizeof(T)};
}

class SourceFilesTest : public FolderTest {
 protected:
  // Makes the folder `set` hold just these files, whose names spaces separate.
  void Lay(std::string_view names) const {
    RemoveAll(set_);
    for (const std::string_view name : absl::StrSplit(names, ' '))
      Write(absl::StrCat("set/", name), name);
  }

  // Writes a pair that has one document.
  template <typename T>
  void WritePair(const std::string& prefix, const std::vector<T>& ids) const {
    Write(prefix + ".bin", Bytes(ids));
    Write(prefix + ".idx",
          std::string("MMIDIDX\0\0", 9) + Bytes<uint64_t>({1}) +
              (sizeof(T) == 2 ? '\3' : '\4') + Bytes<uint64_t>({1, 2}) +
              Bytes<int32_t>({static_cast<int32_t>(ids.size())}) +
              Bytes<int64_t>({0, 0, 1}));
  }

  v1::JobSpec SpecFor(const std::string& source,
                      const std::vector<std::string>& overrides = {}) const {
    return Unwrap(
        LoadSpec(Write("job.yaml",
                       "{model: {from: x}, data: {max_seq_len: 16, shuffle: "
                       "false, train: [{" +
                           source + "}]}}"),
                 overrides));
  }

  absl::StatusOr<Dataset> Load(const std::string& source,
                               const std::vector<std::string>& overrides = {}) {
    v1::JobSpec spec = SpecFor(source, overrides);
    return Dataset::Load(spec, tokenizer_, 257, notify_);
  }

  // Returns the names of the files that the source reads, or else the error.
  // What the source then records must give the same files.
  std::string Files(const std::string& source = "path: set",
                    SourceUse use = SourceUse::kTraining,
                    const std::vector<std::string>& overrides = {}) {
    const v1::JobSpec spec = SpecFor(source, overrides);
    v1::SourceSpec recorded = spec.data().train(0);
    notices_.clear();
    const auto files = FetchSourceFiles(recorded, spec.data(), use,
                                        BuiltInFetchers(), notify_);
    if (!files.ok()) return std::string(files.status().message());
    EXPECT_EQ(
        Unwrap(FetchSourceFiles(recorded, spec.data(), SourceUse::kTraining,
                                BuiltInFetchers(), [](const auto&) {}))
            .paths,
        files->paths);
    return absl::StrJoin(files->paths, " ",
                         [&](std::string* out, const Path& p) {
                           *out += p.lexically_relative(set_);
                         });
  }
  std::string HeldOut() { return Files("path: set", SourceUse::kHeldOut); }

  const Path set_ = folder() / "set";
  std::string notices_;
  const Notify notify_ = [this](const std::string& line) { notices_ += line; };
  const ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", notify_));
};

TEST_F(SourceFilesTest, AFolderInSplitsGivesEachUseItsOwnAndSaysSo) {
  const struct {
    const char *files, *training, *held_out;
  } cases[] = {
      {"dev/0.csv test/0.csv train/0.csv train/1.csv",
       "train/0.csv train/1.csv", "dev/0.csv"},
      {"Test.csv Train.csv sample_submission.csv", "Train.csv", "Test.csv"},
      {"a_train.jsonl.gz a_val.jsonl.gz x.gz y.gz z.gz", "a_train.jsonl.gz",
       "a_val.jsonl.gz"},
      {"wiki.test.raw wiki.train.raw wiki.valid.raw", "wiki.train.raw",
       "wiki.valid.raw"},
      {"data/test_sft-00000-of-00001-ab.parquet "
       "data/train_sft-00000-of-00001.parquet a.png",
       "data/train_sft-00000-of-00001.parquet",
       "data/test_sft-00000-of-00001-ab.parquet"},
      {"training_data/test.json training_data/train.json",
       "training_data/train.json", "training_data/test.json"},
      {"test/train.txt train/test-1.txt", "train/test-1.txt", "test/train.txt"},
      {"split=eval/0.pq split=train/0.pq", "split=train/0.pq",
       "split=eval/0.pq"},
      {"en/train1.tsv fr/train2.tsv fr/testing.tsv",
       "en/train1.tsv fr/train2.tsv", "fr/testing.tsv"},
      {"a.csv b.csv contest.csv my_test.csv", "a.csv b.csv contest.csv",
       "my_test.csv"},
      {"devset.csv testset.csv trainset.csv", "trainset.csv", "devset.csv"},
      {"testData.csv trainData.csv", "trainData.csv", "testData.csv"},
      {"data.csv held-out.csv", "data.csv", "held-out.csv"},
      {"dataset.csv evals.csv", "dataset.csv", "evals.csv"},
      {"a.py b.py c.py test/a.py train.py", "a.py b.py c.py train.py",
       "test/a.py"}};
  for (const auto& [files, training, held_out] : cases) {
    Lay(files);
    EXPECT_EQ(Files(), training);
    EXPECT_THAT(notices_, HasSubstr("reading only the split 'train")) << files;
    EXPECT_EQ(HeldOut(), held_out);
    EXPECT_EQ(std::ranges::count(Files("path: set, split: all"), ' '),
              std::ranges::count(std::string_view(files), ' '));
  }
}

TEST_F(SourceFilesTest, AFolderWithNothingToKeepApartIsReadWhole) {
  const struct {
    const char *files, *notice;
  } cases[] = {
      {"attestation.txt devil.txt trainee.txt", ""},
      {"shard-00000-of-00002.csv shard-00001-of-00002.csv", ""},
      {"train-1.csv train-2.csv", ""},
      {"extra.csv train.csv", "`split: train` leaves out extra.csv"},
      {"a.txt b.txt blood-test.txt c.txt dog-training.txt",
       "include blood-test.txt"},
      {"test-1.csv test-2.csv", "Warning: training on the split 'test'"}};
  for (const auto& [files, notice] : cases) {
    Lay(files);
    EXPECT_EQ(Files(), files);
    EXPECT_THAT(notices_, HasSubstr(notice));
    EXPECT_EQ(notices_.empty(), *notice == 0) << notices_;
  }
  Lay("train.csv");
  EXPECT_EQ(HeldOut(), "train.csv");
  EXPECT_THAT(notices_, HasSubstr("Warning: evaluating on the split 'train'"));
}

TEST_F(SourceFilesTest, KeysChooseOrListTheChoices) {
  Lay("de/dev.csv de/train.csv en/extra.csv en/train.csv en/val.csv");
  EXPECT_EQ(Files("path: set, split: validation"), "de/dev.csv en/val.csv");
  EXPECT_EQ(Files("path: set, split: dev"), "de/dev.csv");
  EXPECT_EQ(Files("path: set, split: extra"), "en/extra.csv");
  EXPECT_EQ(Files("path: set, subset: de"), "de/train.csv");
  EXPECT_EQ(Files("path: set, subset: en, split: all"),
            "en/extra.csv en/train.csv en/val.csv");
  EXPECT_THAT(Files("path: set, split: test"),
              HasSubstr("one of: train, validation, all"));
  EXPECT_THAT(Files("path: set, subset: fr"), HasSubstr("one of: de, en"));
  for (const char* source :
       {"path: set/de/dev.csv, split: train", "path: set/de/dev.csv, subset: a",
        "path: 'set/*/*', subset: de", "path: set/de, subset: a"})
    EXPECT_THAT(Files(source), HasSubstr("does not apply")) << source;
  Lay("test.csv val.csv");
  EXPECT_THAT(Files(), HasSubstr("has no training split"));
  Lay("train_gen-00000-of-00001.pq train_sft-00000-of-00001.pq");
  EXPECT_THAT(Files(), HasSubstr("several training splits; set `split` to one "
                                 "of: train_gen, train_sft"));
  EXPECT_THAT(HeldOut(), HasSubstr("has no validation or test split"));
  EXPECT_THAT(Files("path: org/name, split: train"),
              HasSubstr("hf://datasets/OWNER/NAME"));
}

TEST_F(SourceFilesTest, AGlobOverSeveralSplitsWarns) {
  Lay("test.csv train.csv");
  EXPECT_EQ(Files("path: 'set/*.csv'"), "test.csv train.csv");
  EXPECT_THAT(notices_, HasSubstr("matches files of the splits train, test"));
  EXPECT_EQ(Files("path: 'set/*.csv', split: train"), "train.csv");
  EXPECT_EQ(Files("path: 'set/*.csv', split: all"), "test.csv train.csv");
  EXPECT_EQ(notices_, "");
  Lay("test_sft.csv train_sft.csv");
  EXPECT_EQ(Files("path: set, split: sft"), "test_sft.csv train_sft.csv");
  EXPECT_THAT(notices_, HasSubstr("matches files of the splits train, test"));
  Lay("cache-1f.arrow data.arrow");
  EXPECT_EQ(Files("path: 'set/*.arrow'"), "data.arrow");
  EXPECT_THAT(notices_, HasSubstr("cache-1f.arrow"));
}

TEST_F(SourceFilesTest, ACardMayHaveAnyLineEndsAndMayMissAFile) {
  Lay("a.csv mine.csv");
  for (const char* end : {"\n", "\r\n", "\r"}) {
    Write("set/README.md",
          absl::StrJoin(
              {"---", "configs:", "- data_files: a.csv", "---", "# A: [card"},
              end));
    EXPECT_EQ(Files(), "a.csv");
    EXPECT_THAT(notices_, HasSubstr("not read: mine.csv"));
  }
}

TEST_F(SourceFilesTest, TheFirstReaderStillReadsEverything) {
  Lay("test.txt train.txt");
  Write("set/z.txt", kPointer);
  EXPECT_EQ(Files("path: set", SourceUse::kTraining, {"data.reader_version=1"}),
            "test.txt train.txt z.txt");
  EXPECT_EQ(notices_, "");
}

TEST_F(SourceFilesTest, ACardNamesSubsetsAndSplits) {
  Lay("a.csv b.csv c/test.json c/train.json d/e/f.tsv test.csv");
  const Path card = Write("set/README.md", R"(---
configs:
- config_name: one
  default: true
  data_files:
  - {split: train, path: [./test.csv, a.*]}
  - {split: held, path: b.csv}
  - {split: lost, path: [a.csv, ../job.yaml]}
- {config_name: two, data_dir: c}
- {config_name: three, data_files: {train: "**.tsv"}, sep: ";"}
- {config_name: absent, data_files: absent/*}
---
# A card
)");
  EXPECT_EQ(Files(), "test.csv a.csv");
  EXPECT_THAT(notices_, HasSubstr("default subset 'one'"));
  EXPECT_EQ(Files("path: set, split: held"), "b.csv");
  EXPECT_THAT(Files("path: set, split: lost"),
              HasSubstr("is listed as ../job.yaml"));
  EXPECT_EQ(Files("path: set, subset: two"), "c/train.json");
  EXPECT_EQ(Files("path: set, subset: three, split: all"), "d/e/f.tsv");
  EXPECT_THAT(notices_, HasSubstr("does not follow sep"));
  // The card is uploaded with the data, and is under the same rules of access.
  EXPECT_THAT(FilesBehind(set_), testing::Contains(card));

  Lay("test.csv train.csv");
  for (const char* configs :
       {"[", "[{data_files: [{path: a}]}]", "[{data_files: a}]"}) {
    Write("set/README.md", absl::StrCat("---\nconfigs: ", configs, "\n---\n"));
    EXPECT_EQ(Files(), "train.csv");
    EXPECT_THAT(notices_, HasSubstr("going by the names")) << configs;
  }
}

TEST_F(SourceFilesTest, ASavedDataSetIsReadAsItsStateSays) {
  Lay("more/a.arrow train/a.arrow train/b.arrow train/cache-1.arrow "
      "train/dataset_info.json validation/stale.arrow");
  Write("set/dataset_dict.json", R"({"splits": ["train", "more"]})");
  Write("set/more/state.json",
        R"({"_data_files": [{"filename": "../train/a.arrow"}]})");
  Write(
      "set/train/state.json",
      R"({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]})");
  for (const char* source : {"path: set", "path: set/train/"})
    EXPECT_EQ(Files(source), "train/b.arrow train/a.arrow");
  EXPECT_THAT(HeldOut(), HasSubstr("one of: train, more"));
  EXPECT_THAT(Files("path: set, split: more"), HasSubstr("not in its folder"));

  for (const char* name : {"set/train/a.arrow", "set/train/b.arrow"})
    Write(name, Unwrap(ReadFile("worker/data/formats/testdata/stream.arrow")));
  EXPECT_EQ(Unwrap(Load("path: set")).TrainingSources()[0]->size(), 6);
}

TEST_F(SourceFilesTest, ManyPairsAreOneSource) {
  WritePair<int16_t>("set/a_text", {1, 2, 256});
  WritePair<int16_t>("set/b_text", {});
  WritePair<int32_t>("set/c_text", {3, 4, 256});
  Write("set/source.jsonl", "{}");
  for (const char* path : {"set", "'set/*.bin'", "'set/*_text'", "'set/?_*'"}) {
    const Dataset dataset = Unwrap(Load(absl::StrCat("path: ", path)));
    EXPECT_THAT(dataset.At(0).Read().tokens, ElementsAre(1, 2, 256, 3, 4, 256));
  }
  EXPECT_THAT(notices_, HasSubstr("other formats: source.jsonl"));
  EXPECT_EQ(FilesBehind(set_ / "*.bin").size(), 6);

  WritePair<int32_t>("set/a_label", {1, -100, 256});
  WritePair<int32_t>("set/b_label", {});
  WritePair<int16_t>("set/c_label", {3, 4, -100});
  EXPECT_THAT(
      Unwrap(Load("path: set, labels: 'set/*_label'")).At(0).Read().labels,
      ElementsAre(kNoLabel, kNoLabel, 256, kNoLabel, 4, kNoLabel));
  EXPECT_THAT(Load("path: 'set/*_text', labels: set/a_label").status(),
              FailsWith("for each of the 3 of `path`, and has 1"));
  RemoveAll(set_ / "c_text.idx");
  EXPECT_THAT(Files("path: 'set/*_text.*'"),
              HasSubstr("c_text.bin needs c_text.idx"));
}

TEST_F(SourceFilesTest, PairsOfTokensAndOfLabelsShareNoShard) {
  WritePair<int16_t>("set/a", {1, 256});
  WritePair<int16_t>("set/b", {1, 256});
  for (int use = 0; use < 2; ++use) {
    EXPECT_EQ(Unwrap(Load("path: set")).At(0).Length(), 4);
    EXPECT_EQ(Unwrap(Load("path: set/a, labels: set/b")).At(0).Length(), 2);
  }
}

TEST_F(SourceFilesTest, APointerInPlaceOfAnyFileNamesGitLfs) {
  for (const char* pointer :
       {kPointer, "/annex/objects/SHA256E-s5--ab.txt\n"}) {
    for (const std::string name : {"b.txt", "a.parquet", "a.arrow",
                                   "a.jsonl.gz", "a.csv", "a.bin", "a.idx"}) {
      Lay(PartnerOf(name).empty() ? "a.txt" : PartnerOf(name));
      Write("set/" + name, pointer);
      for (const std::string& path : {std::string("set"), "set/" + name}) {
        EXPECT_THAT(
            Files("path: " + path),
            testing::AllOf(HasSubstr(name + " is a "), HasSubstr("Git LFS"),
                           HasSubstr("`git lfs pull`")));
      }
    }
  }
  Lay("a.txt");
  std::filesystem::create_symlink("../.git/annex/objects/a/b", set_ / "b.txt");
  EXPECT_THAT(Files(), HasSubstr("b.txt is a git-annex pointer"));
  Write("set/b.txt", absl::StrCat("A pointer reads:\n", kPointer));
  EXPECT_EQ(Files(), "a.txt b.txt");
}

}  // namespace
}  // namespace traind
