#include "worker/model/safetensors.h"

#include "absl/strings/str_replace.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

class SafetensorsTest : public FolderTest {
 protected:
  absl::Status ReadFolder() {
    return ReadWeights(*Unwrap(ModelFiles::Open(folder(), nullptr))).status();
  }

  const std::string whole_ =
      SafetensorsHeader({{"b", "F32", {2, 1}, 8}, {"a", "F32", {1}, 4}}) +
      "bbbbbbbbaaaa";
};

TEST_F(SafetensorsTest, ReadsWhatWasWritten) {
  const StoredTensors tensors = Unwrap(ReadSafetensors(Write("file", whole_)));
  EXPECT_EQ(tensors.at("a").bytes, "aaaa");
  EXPECT_THAT(tensors.at("b").shape, testing::ElementsAre(2, 1));
}

TEST_F(SafetensorsTest, EveryCutIsNoticed) {
  for (size_t size = 0; size < whole_.size(); ++size) {
    EXPECT_FALSE(ReadSafetensors(Write("file", whole_.substr(0, size))).ok())
        << size;
  }
}

TEST_F(SafetensorsTest, ExtentsAndOffsetsAreCounts) {
  for (const char* numbers : {"[2,1]", "[0,8]"}) {
    for (const char* wrong : {"[-1] ", "[2.0]", "[1e9]"}) {
      EXPECT_THAT(ParseSafetensors(
                      absl::StrReplaceAll(whole_, {{numbers, wrong}}), "file")
                      .status(),
                  FailsWith("not whole"));
    }
  }
}

TEST_F(SafetensorsTest, AShapeMustFitItsBytes) {
  const Path path =
      Write("file", absl::StrReplaceAll(whole_, {{"[2,1]", "[2,9]"}}));
  EXPECT_THAT(ReadSafetensors(path).status(), FailsWith("tensor b: its size"));
}

TEST_F(SafetensorsTest, AnIndexCannotReachOutsideItsFolder) {
  EXPECT_THAT(ReadFolder(), FailsWith("pickled weights are never loaded"));
  Write("model.safetensors.index.json", R"({"weight_map": {"a": "../file"}})");
  EXPECT_THAT(ReadFolder(), FailsWith("is not a file's name"));
}

}  // namespace
}  // namespace traind
