#include "worker/optim/state_file.h"

#include <sys/resource.h>

#include <cstring>
#include <random>

#include "absl/crc/crc32c.h"
#include "common/spec/optimizer_spec.h"
#include "traind/v1/checkpoint.pb.h"
#include "worker/optim/test_rig.h"

namespace traind {
namespace {

constexpr char kOnlyFile[] = "shard-0-of-1.optimizer";

absl::Status SaveOptimizer(Optimizer& optimizer, const Path& folder) {
  const Parameters::Layout& layout = optimizer.context().parameters.layout();
  ASSIGN_OR_RETURN(
      const auto file,
      AtomicFile::Create(folder /
                         OptimizerFileName(layout.shard, layout.shards)));
  RETURN_IF_ERROR(WriteOptimizer(
      optimizer, [&](std::string_view bytes) { return file->Write(bytes); }));
  return file->Commit();
}

class StateFileTest : public FolderTest {
 protected:
  // Returns the file's bytes.
  std::string SaveAfterThreeSteps(const std::string& trainer) {
    EXPECT_EQ(SaveOptimizer(Rig(trainer).Steps(1, 3).optimizer(), folder()),
              absl::OkStatus());
    return Unwrap(ReadFile(folder() / kOnlyFile));
  }

  absl::Status Load(const std::string& trainer,
                    const Rig::Options& options = {}) {
    return LoadOptimizer(folder(), Rig(trainer, options).optimizer());
  }

  void WriteWithIndex(std::string bytes,
                      const std::function<void(v1::OptimizerIndex&)>& edit) {
    uint32_t words[2];
    std::memcpy(words, &bytes[bytes.size() - 16], sizeof words);
    const size_t start = bytes.size() - 16 - words[0];
    v1::OptimizerIndex index;
    ASSERT_TRUE(index.ParseFromString(bytes.substr(start, words[0])));
    edit(index);
    const std::string edited = index.SerializeAsString();
    words[0] = edited.size();
    words[1] = static_cast<uint32_t>(absl::ComputeCrc32c(edited));
    Write(kOnlyFile, bytes.substr(0, start) + edited +
                         std::string(reinterpret_cast<char*>(words), 8) +
                         "traindOS");
  }

  const std::string adam_ = TrainerOf("adamw_8bit");
};

TEST_F(StateFileTest, EveryTypeResumesBitForBitOnAnyNumberOfRanks) {
  const Shapes shapes = {{6144, 1}, {77}, {9, 1001}};
  struct Case {
    std::string trainer;
    Path folder;
    at::Tensor halfway, end;
  };
  std::vector<Case> cases;
  for (const std::string& type : OptimizerTypes()) {
    for (const char* precision : {"fp32", "bf16_mixed", "bf16"}) {
      Case& added = cases.emplace_back(
          Case{TrainerOf(type, "weight_decay: 0.1, percentile_clipping: 1,",
                         absl::StrCat("precision: ", precision, ",")),
               folder() / absl::StrCat(cases.size())});
      Rig unbroken(added.trainer, {shapes});
      added.halfway = unbroken.Steps(1, 3).Values();
      added.end = unbroken.Steps(4, 6).Weights();
      ASSERT_OK(MakeFolders(added.folder));
    }
  }
  OnRanks(3, [&](ProcessGroup& group) {
    for (const Case& each : cases) {
      Rig rig(each.trainer, {shapes, &group});
      ASSERT_OK(SaveOptimizer(rig.Steps(1, 3).optimizer(), each.folder));
    }
  });
  const auto resume = [&](ProcessGroup* group) {
    for (const Case& each : cases) {
      Rig rig(each.trainer, {shapes, group});
      ASSERT_OK(
          LoadOptimizer(each.folder, rig.Assign(each.halfway).optimizer()));
      EXPECT_TRUE(rig.Steps(4, 6).Weights().equal(each.end)) << each.trainer;
    }
  };
  resume(nullptr);
  OnRanks(2, [&](ProcessGroup& group) { resume(&group); });
}

// The process's private memory, in bytes.
int64_t DataBytes() {
  const std::string status = Unwrap(ReadFile("/proc/self/status"));
  return std::stoll(status.substr(status.find("VmData:") + 7)) << 10;
}

TEST_F(StateFileTest, LoadingKeepsPagedStateWithinItsLimit) {
  // 192 MiB of state.
  const Rig::Options options{{{16 << 20}}};
  const std::string keys = "amsgrad: true,";
  Rig resident(TrainerOf("adamw", keys), options);
  const at::Tensor gradients = resident.Values();
  ASSERT_OK(SaveOptimizer(resident.Step(gradients).optimizer(), folder()));
  Rig paged(TrainerOf("paged_adamw", keys, "paging: {resident_limit: 16MiB},"),
            options);

  // The cap leaves room for the transfers' threads.
  rlimit before;
  getrlimit(RLIMIT_DATA, &before);
  const rlimit cap{static_cast<rlim_t>(DataBytes() + (96 << 20)),
                   before.rlim_max};
  setrlimit(RLIMIT_DATA, &cap);
  const absl::Status loaded = LoadOptimizer(folder(), paged.optimizer());
  setrlimit(RLIMIT_DATA, &before);
  ASSERT_OK(loaded);
  EXPECT_LE(paged.optimizer().resident_state_bytes(), 16 << 20);
  paged.Assign(resident.Values()).Step(gradients);
  EXPECT_TRUE(paged.Values().equal(resident.Step(gradients).Values()));
}

// Never change these files: they stand for the ones that users have. Between
// them they have all four codecs.
TEST_F(StateFileTest, CommittedFilesLoadAndPinTheFormat) {
  for (const auto& [name, trainer] :
       {std::pair("v1_adamw_8bit", adam_),
        std::pair("v1_rmsprop_8bit",
                  TrainerOf("rmsprop_8bit", "centered: true,"))}) {
    const Path committed = Path("worker/optim/testdata") / name;

    EXPECT_TRUE(SaveAfterThreeSteps(trainer) ==
                Unwrap(ReadFile(committed / kOnlyFile)));
    Rig unbroken(trainer);
    Rig resumed(trainer);
    resumed.Assign(unbroken.Steps(1, 3).Values());
    ASSERT_OK(LoadOptimizer(committed, resumed.optimizer()));
    EXPECT_TRUE(
        resumed.Steps(4, 5).Values().equal(unbroken.Steps(4, 5).Values()));
  }
}

TEST_F(StateFileTest, WhatDoesNotFitIsRefused) {
  const std::string bytes = SaveAfterThreeSteps(adam_);
  EXPECT_THAT(Load(TrainerOf("lamb_8bit")), FailsWith("state of adamw"));
  EXPECT_THAT(Load(TrainerOf("adamw_8bit", "amsgrad: true,")),
              FailsWith("type and keys"));
  EXPECT_THAT(Load(TrainerOf("adamw")), FailsWith("which tensors are 8-bit"));
  EXPECT_THAT(Load(adam_, {{{4401, 1}}}), FailsWith("another model"));
  EXPECT_THAT(Load(TrainerOf("adamw_8bit", "", "precision: bf16_mixed,")),
              FailsWith("trainer.precision"));
  WriteWithIndex(bytes, [](auto& index) { index.set_format_version(2); });
  EXPECT_THAT(Load(adam_), FailsWith("format version is 2"));
  WriteWithIndex(bytes, [](auto& index) { index.set_block_size(2048); });
  EXPECT_THAT(Load(adam_), FailsWith("block size is 2048"));
  WriteWithIndex(bytes, [](auto& index) { index.set_shards(2); });
  EXPECT_THAT(Load(adam_), FailsWith("is missing"));
  WriteWithIndex(bytes, [](auto& index) { index.clear_pieces(); });
  EXPECT_THAT(Load(adam_), FailsWith("no file has block 0 of t0"));
}

TEST_F(StateFileTest, AFileThatIsCutOrDamagedAnywhereIsRefused) {
  const std::string bytes = SaveAfterThreeSteps(adam_);
  std::mt19937 random(1);
  for (int trial = 0; trial < 120; ++trial) {
    // The last bytes are the index and the trailer.
    const size_t place =
        trial < 80 ? bytes.size() - 1 - trial : random() % bytes.size();
    std::string flipped = bytes;
    flipped[place] ^= 1 << random() % 8;
    for (const std::string& broken : {flipped, bytes.substr(0, place)}) {
      Write(kOnlyFile, broken);
      EXPECT_THAT(Load(adam_), FailsWith("damaged")) << place;
    }
  }
}

}  // namespace
}  // namespace traind
