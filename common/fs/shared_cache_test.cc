#include "common/fs/shared_cache.h"

#include "common/testing/test_util.h"

namespace traind {
namespace {

using SharedCacheTest = FolderTest;

TEST_F(SharedCacheTest, APublishedFileIsNeverReplaced) {
  const Path draft = folder() / "draft";
  const Path path = folder() / "blob";
  EXPECT_FALSE(ExistsAfterLocking(path));
  for (const char* text : {"first", "second"}) {
    Write("draft", text);
    ASSERT_OK(PublishOnce(draft, path));
    EXPECT_FALSE(Exists(draft));
    EXPECT_TRUE(ExistsAfterLocking(path));
    EXPECT_EQ(Unwrap(ReadFile(path)), "first");
  }
}

TEST_F(SharedCacheTest, AMissingDraftIsAnError) {
  EXPECT_FALSE(PublishOnce(folder() / "draft", folder() / "blob").ok());
}

}  // namespace
}  // namespace traind
