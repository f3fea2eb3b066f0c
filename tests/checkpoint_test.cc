#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "tests/served_test.h"
#include "worker/hub/fake_data_hub.h"

namespace traind {
namespace {

using testing::HasSubstr;

// Each block of an `adamw_8bit` checkpoint's state, by tensor and number.
std::map<std::pair<int, int64_t>, std::string> StateBlocks(
    const Path& checkpoint) {
  std::map<std::pair<int, int64_t>, std::string> blocks;
  for (const Path& path : ListFolder(checkpoint)) {
    if (path.extension() != ".optimizer") continue;
    const std::string bytes = Unwrap(ReadFile(path));
    uint32_t size;
    std::memcpy(&size, &bytes[bytes.size() - 16], sizeof size);
    v1::OptimizerIndex index;
    EXPECT_TRUE(
        index.ParseFromString(bytes.substr(bytes.size() - 16 - size, size)));
    size_t at = 0;
    for (const v1::OptimizerIndex::Piece& piece : index.pieces()) {
      const size_t block = index.tensors(piece.tensor()).quantized()
                               ? 2 * (256 + 4)
                               : 2 * 256 * 4;
      for (int64_t i = 0; i < piece.blocks(); ++i, at += block) {
        blocks[{piece.tensor(), piece.first_block() + i}] =
            bytes.substr(at, block);
      }
    }
    EXPECT_EQ(at, bytes.size() - 16 - size);
  }
  return blocks;
}

class CheckpointTest : public ServedTest {
 protected:
  Path Rewind(const std::string& name, int64_t step) const {
    return SystemTest::Rewind("whole", name, step);
  }

  Path Newest(const std::string& name) const {
    return OutputFolder(folder() / name).ListCheckpoints().at(0);
  }

  void WriteExamples(const std::string& name, int count) {
    std::string lines;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&lines, R"({"prompt": ")", name, i, R"(", "response": ")",
                      std::string(1 + i * 17 % 40, 'a' + i), "\"}\n");
    }
    Write(name, lines);
  }

  // Two weighted sources and replay, at a ratio that leaves examples waiting.
  Arguments Mix() {
    WriteExamples("a.jsonl", 9);
    WriteExamples("b.jsonl", 5);
    return {
        "data={max_seq_len: 80, packing_ratio: 2.3}",
        "data.train=[{path: a.jsonl, weight: 1}, {path: b.jsonl, weight: 2}]",
        "replay.fraction=0.2",
        "trainer.epochs=3",
        "trainer.batch_size=2",
        "model.dropout=0.1",
        "resources.ranks=1",
        "checkpoint={every_steps: 1, keep: 100}"};
  }

  CommandResult RunIn(const std::string& name, const Arguments& overrides) {
    return Trainctl({"run", spec_, "--output-dir", folder() / name}, overrides);
  }

  const Arguments short_ = {"trainer.train_steps=6",
                            "checkpoint.every_steps=2"};
};

TEST_F(CheckpointTest, ResumingAfterAnyStepOfThreeEpochsChangesNothing) {
  Train("whole", Mix());
  int64_t samples = 0;
  int64_t most_waiting = 0;
  for (const Json& step : Metrics("whole")) {
    const std::string name = step["step"].dump();
    const v1::Manifest manifest =
        Unwrap(ReadManifest(Rewind(name, step["step"])));
    int64_t drawn = 0, waiting = 0;
    for (const auto& source : manifest.stream().sources()) {
      drawn += source.drawn();
      waiting += source.untrained_draws_size();
    }
    EXPECT_EQ(drawn - waiting, samples += step["samples"].get<int64_t>());
    most_waiting = std::max(most_waiting, waiting);
    EXPECT_THAT(Train(name, Mix()).err,
                HasSubstr("Resumed after step " + name));
    ExpectSameRun("whole", name);
  }
  EXPECT_GT(most_waiting, 0);
}

TEST_F(CheckpointTest, DataFromTheHubResumesOfflineAfterItsBranchHasMoved) {
  const auto example = [&](const char* name, int count) {
    WriteExamples(name, count);
    return Unwrap(ReadFile(folder() / name));
  };
  FakeDataHub hub(folder() / "hf");
  const std::string commit =
      hub.Commit({{"data/train-1.jsonl", example("a", 9)},
                  {"data/train-2.jsonl", example("b", 5)},
                  {"data/test.jsonl", example("c", 3)}});
  hub.Limit(1);
  const Arguments job =
      With(short_, {"data.train=[{path: 'hf://datasets/org/set'}]",
                    "data.max_seq_len=80", "replay=null", "resources.ranks=1"});
  EXPECT_THAT(Train("whole", job).err, HasSubstr("only the split 'train'"));
  EXPECT_THAT(Unwrap(ReadFile(folder() / "whole/spec.yaml")),
              HasSubstr("hf://datasets/org/set@" + commit));

  // Another job has since moved the cache's `main` too.
  const std::string later = hub.Commit({{"train.jsonl", example("d", 7)}});
  Write("hf/hub/datasets--org--set/refs/main", later);
  Rewind("stopped", 2);
  RemoveAll(folder() / "cache");
  setenv("HF_HUB_OFFLINE", "1", 1);
  const int requests = hub.requests();
  EXPECT_THAT(Train("stopped", job).err, HasSubstr("Resumed after step 2"));
  EXPECT_EQ(hub.requests(), requests);
  ExpectSameRun("whole", "stopped");
}

TEST_F(CheckpointTest, DensePackingAndMasterWeightsResumeExactly) {
  const Arguments overrides = With(
      short_, {"data.packing_ratio=dense", "trainer.precision=bf16_mixed"});
  Train("whole", overrides);
  Rewind("resumed", 2);
  Train("resumed", overrides);
  ExpectSameRun("whole", "resumed");
}

TEST_F(CheckpointTest, OtherRanksGetTheSameBatchesAndNearlyTheSameLosses) {
  const Arguments overrides = {
      "trainer.train_steps=25", "trainer.optimizer.type=adamw",
      "model.dropout=0.1", "checkpoint={every_steps: 5, keep: 5}"};
  Train("whole", overrides);
  for (const std::string ranks : {"1", "3", "4"}) {
    Rewind(ranks, 5);
    EXPECT_THAT(Train(ranks, With(overrides, {"resources.ranks=" + ranks})).err,
                HasSubstr("Resumed after step 5"));
    ExpectSameSteps("whole", ranks, 1e-3);
  }
}

TEST_F(CheckpointTest, EightBitStateKeepsItsBytesOnOtherRanksAndPaged) {
  // A thread for each rank, and a last step of one row: no sum depends on the
  // ranks.
  flags_[1] = "1024";
  StartCoordinator();
  WriteExamples("a.jsonl", 13);
  const Arguments overrides = {
      "replay=null", "data={packing_ratio: 1, train: [{path: a.jsonl}]}",
      "checkpoint.every_steps=3"};
  Await(Submit(overrides, "whole"), v1::Job::SUCCEEDED);
  const auto expected = StateBlocks(Newest("whole"));
  ASSERT_GT(expected.size(), 100);
  for (const Arguments& change :
       {Arguments{"resources.ranks=1"},
        Arguments{"resources.ranks=3",
                  "trainer.optimizer.type=paged_adamw_8bit",
                  "trainer.paging.resident_limit=64KiB"}}) {
    Rewind(change[0], 3);
    Await(Submit(With(overrides, change), change[0]), v1::Job::SUCCEEDED);
    EXPECT_TRUE(StateBlocks(Newest(change[0])) == expected) << change[0];
    EXPECT_TRUE(Weights(change[0]) == Weights("whole")) << change[0];
  }
}

TEST_F(CheckpointTest, ADamagedOneIsPassedOver) {
  Train("whole", short_);
  const std::pair<const char*, std::function<void(const Path&)>> damages[] = {
      {"manifest.json", RemoveAll},
      {"shard-0-of-2.optimizer",
       [](const Path& file) { std::filesystem::resize_file(file, 100); }},
      {"weights-1-of-2.safetensors", [&](const Path& file) {
         std::string bytes = Unwrap(ReadFile(file));
         bytes.back() ^= 1;
         Write(file.string(), bytes);
       }}};
  for (const auto& [file, damage] : damages) {
    damage(Rewind(file, 4) / file);
    EXPECT_THAT(
        Train(file, short_).err,
        testing::AllOf(testing::ContainsRegex(absl::StrCat(
                           "damaged checkpoint .*step-00000004.*: ", file)),
                       HasSubstr("Resumed after step 2")));
    ExpectSameRun("whole", file);
  }
}

TEST_F(CheckpointTest, NewWeightsGoOnFromEachSourcesCursor) {
  Train("whole", Mix());
  const v1::StreamState before =
      Unwrap(ReadManifest(Rewind("changed", 4))).stream();
  EXPECT_THAT(Train("changed", With(Mix(), {"data.train.0.weight=2000"})).err,
              HasSubstr("new weights hold from"));
  const v1::StreamState after =
      Unwrap(ReadManifest(Newest("changed"))).stream();
  EXPECT_LE(after.sources(1).drawn(), before.sources(1).drawn() + 1);
  EXPECT_GE(after.sources(1).drawn(), before.sources(1).drawn());
  EXPECT_EQ(after.sources(0).drawn() + after.sources(1).drawn(), 3 * 14);
  EXPECT_EQ(Summary("changed")["samples"], Summary("whole")["samples"]);
  EXPECT_EQ(Summary("changed")["steps"], Metrics("changed").size());
}

TEST_F(CheckpointTest, ChangedDataOrAChangedSpecIsRefused) {
  Train("whole", short_);
  Rewind("out", 4);
  const CommandResult refused =
      RunIn("out", With(short_, {"trainer.seed=1", "data.max_seq_len=256",
                                 "eval.max_tokens=9"}));
  EXPECT_EQ(refused.code, 2);
  EXPECT_THAT(refused.err,
              HasSubstr("differs in data.max_seq_len, trainer.seed;"));

  const std::string text = Unwrap(ReadFile(folder() / "prose.txt"));
  Write("prose.txt", absl::StrReplaceAll(text, {{"the", "teh"}}));
  const CommandResult changed = RunIn("out", short_);
  EXPECT_EQ(changed.code, 1);
  EXPECT_THAT(changed.err, HasSubstr("prose.txt: the data has changed"));

  RemoveAll(folder() / "prose.txt");
  Write("moved/prose.txt", text);
  Train("out", With(short_, {"replay.sources.0.path=moved/prose.txt"}));
  ExpectSameRun("whole", "out");
}

TEST_F(CheckpointTest, AFinishedJobsResultsAreNeverOverwritten) {
  Train("whole", short_);
  const auto results = [&] {
    return std::tuple(Weights("whole"), Metrics("whole"), Summary("whole"));
  };
  const auto before = results();
  EXPECT_EQ(RunIn("whole", {"trainer.train_steps=7"}).code, 2);
  EXPECT_THAT(Train("whole", short_).err, HasSubstr("had finished"));
  EXPECT_EQ(Trainctl({"run", folder() / "whole/spec.yaml", "--output-dir",
                      folder() / "whole"})
                .code,
            0);
  EXPECT_TRUE(results() == before);

  const Path last = Newest("whole");
  Write((last / kManifestFile).string(), "damaged");
  EXPECT_THAT(RunIn("whole", short_).err, HasSubstr("would be overwritten"));
  EXPECT_TRUE(results() == before);
  for (const char* name : {"whole/checkpoints", "whole/model"}) {
    RemoveAll(folder() / name);
    EXPECT_EQ(RunIn("whole", short_).code, 2);
  }
}

TEST_F(CheckpointTest, TheNewestAreKeptAndNameTheJobThatTheModelCameFrom) {
  Train("first",
        {"trainer.train_steps=9", "checkpoint={every_steps: 2, keep: 2}"});
  const OutputFolder first(folder() / "first");
  EXPECT_THAT(
      ListFolder(first.checkpoints()),
      testing::ElementsAre(first.Checkpoint(8, 1), first.Checkpoint(9, 1)));
  const std::string id = Submit(
      {"model={from: first}", kEndless, "checkpoint.every=200ms"}, "second");
  AwaitCheckpoint(id);
  Call({"pause", id});
  EXPECT_EQ(Unwrap(ReadManifest(Newest("second"))).parent_job_id(),
            Summary("first")["job_id"].get<std::string>());
}

TEST_F(CheckpointTest, RunSavesAtCtrlCAndResumes) {
  const Arguments overrides = {"trainer.train_steps=300",
                               "data.max_seq_len=128"};
  Train("whole", overrides);
  const Command run =
      Start({"run", spec_, "--output-dir", folder() / "out"}, overrides);
  ASSERT_TRUE(Eventually(
      [&] { return absl::StrContains(Unwrap(ReadFile(run.err)), "step 1/"); }));
  run.process->Signal(SIGINT);
  const CommandResult stopped = run.Wait();
  const int steps = Metrics("out").size();
  EXPECT_THAT(stopped.err, HasSubstr(absl::StrCat("after step ", steps,
                                                  " if you run it again")));
  EXPECT_THAT(Train("out", overrides).err,
              HasSubstr(absl::StrCat("Resumed after step ", steps)));
  ExpectSameRun("whole", "out");
}

}  // namespace
}  // namespace traind
