#include "common/job/manifest.h"

#include <fstream>

#include "common/testing/test_util.h"

namespace traind {
namespace {

using ManifestTest = FolderTest;

TEST_F(ManifestTest, AChangeOrCutAnywhereIsNoticed) {
  v1::Manifest manifest;
  manifest.set_step(12);
  manifest.add_files()->set_name("weights");
  ASSERT_OK(WriteManifest(manifest, folder()));
  EXPECT_EQ(Unwrap(ReadManifest(folder())).step(), 12);
  const std::string whole = Unwrap(ReadFile(folder() / kManifestFile));
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 1;
    for (const std::string& text : {changed, whole.substr(0, at)}) {
      std::ofstream(folder() / kManifestFile) << text;
      EXPECT_TRUE(absl::IsDataLoss(ReadManifest(folder()).status())) << text;
    }
  }
}

TEST_F(ManifestTest, NamesNoFileOutsideItsFolder) {
  v1::Manifest manifest;
  manifest.add_files()->set_name("../weights");
  ASSERT_OK(WriteManifest(manifest, folder()));
  EXPECT_TRUE(absl::IsDataLoss(ReadManifest(folder()).status()));
}

}  // namespace
}  // namespace traind
