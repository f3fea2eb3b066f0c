#include "common/spec/location.h"

#include <gtest/gtest.h>

namespace traind {
namespace {

using Kind = Location::Kind;

TEST(LocationTest, TellsTheKindsApart) {
  const struct {
    const char* text;
    Kind kind;
    const char* name;
    const char* scheme = "";
  } cases[] = {{"/a/b", Kind::kAbsolutePath, "/a/b"},
               {"/job:a://b", Kind::kAbsolutePath, "/job:a://b"},
               {"gpt2", Kind::kHubId, "gpt2"},
               {"org/name-1.5_b", Kind::kHubId, "org/name-1.5_b"},
               {"job:0a1b", Kind::kJob, "0a1b"},
               {"job:", Kind::kJob, ""},
               {"job://a", Kind::kJob, "//a"},
               {"server:/a", Kind::kServerPath, "/a"},
               {"server:job:a", Kind::kServerPath, "job:a"},
               {"s3://bucket/a://b", Kind::kUrl, "bucket/a://b", "s3"}};
  for (const auto& [text, kind, name, scheme] : cases) {
    SCOPED_TRACE(text);
    const Location location = Location::Parse(text);
    EXPECT_EQ(location.kind(), kind);
    EXPECT_EQ(location.text(), text);
    EXPECT_EQ(location.name(), name);
    EXPECT_EQ(location.scheme(), scheme);
  }
}

TEST(LocationTest, AllElseIsARelativePath) {
  for (const char* text : {"", "./a", "~/a", "a/", "a/b/c", "a/../b", "a..b",
                           "a b", "t.json", "a:b", "://a", "a/b://c"}) {
    EXPECT_EQ(Location::Parse(text).kind(), Kind::kRelativePath) << text;
    EXPECT_EQ(Location::Parse(text).name(), text);
  }
}

TEST(LocationTest, OnlyAListedSchemeIsSupported) {
  for (const char* text : {"unlisted://a", "/a", "org/name", ""})
    EXPECT_FALSE(Location::Parse(text).is_supported_url()) << text;
}

}  // namespace
}  // namespace traind
