// Holds the helpers that tests of all folders share.
#ifndef COMMON_TESTING_TEST_UTIL_H_
#define COMMON_TESTING_TEST_UTIL_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/fs/file.h"

#define ASSERT_OK(expression) ASSERT_EQ((expression), absl::OkStatus())

namespace traind {

// Returns the value of `result`. An error fails the test with its message.
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Matches a Status whose message holds `text`.
MATCHER_P(FailsWith, text, absl::StrCat("fails with \"", text, "\"")) {
  return !arg.ok() && arg.message().find(text) != std::string_view::npos;
}

// Polls until `condition` holds. Returns false if it does not within a minute.
template <typename Condition>
bool Eventually(Condition condition) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

// Returns the path of a file in the folder of public data sets that
// TRAIND_TEST_DATA names. The path is empty if there is no such file.
inline Path PublicData(std::string_view name) {
  const char* folder = std::getenv("TRAIND_TEST_DATA");
  if (folder == nullptr || !Exists(Path(folder) / name)) return {};
  return Path(folder) / name;
}

// Gives each test an empty folder, and points XDG_CACHE_HOME into it.
class FolderTest : public testing::Test {
 protected:
  FolderTest() { setenv("XDG_CACHE_HOME", (folder() / "cache").c_str(), 1); }

  const Path& folder() const { return folder_->path(); }

  Path Write(std::string_view name, std::string_view contents) const {
    Path path = folder() / name;
    EXPECT_EQ(MakeFolders(path.parent_path()), absl::OkStatus());
    EXPECT_EQ(WriteFileAtomically(path, contents), absl::OkStatus());
    return path;
  }

 private:
  std::unique_ptr<TemporaryFolder> folder_ = Unwrap(TemporaryFolder::Create());
};

}  // namespace traind

#endif  // COMMON_TESTING_TEST_UTIL_H_
