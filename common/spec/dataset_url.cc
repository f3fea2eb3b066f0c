#include "common/spec/dataset_url.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/spec/location.h"

namespace traind {
namespace {

constexpr std::string_view kStart = "hf://datasets/";

bool IsRepositoryName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
  };
  return !name.empty() && !name.starts_with('.') &&
         std::ranges::all_of(name, allowed);
}

}  // namespace

absl::StatusOr<DatasetUrl> DatasetUrl::Parse(std::string_view text) {
  absl::Status misspelt = BadSpec(
      "expected hf://datasets/OWNER/NAME, which @REVISION and then /PATH may "
      "follow");
  if (!absl::ConsumePrefix(&text, kStart)) return misspelt;
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, '/', absl::SkipEmpty());
  if (parts.size() < 2) return misspelt;
  const auto [name, revision] = std::pair<std::string_view, std::string_view>(
      absl::StrSplit(parts[1], absl::MaxSplits('@', 1)));
  if (!IsRepositoryName(parts[0]) || !IsRepositoryName(name)) return misspelt;
  DatasetUrl url{
      .id = absl::StrCat(parts[0], "/", name),
      .revision = absl::StrReplaceAll(revision, {{"%2F", "/"}, {"%2f", "/"}})};
  auto rest = parts.begin() + 2;
  if (revision == "refs" && parts.size() >= 4 &&
      (parts[2] == "pr" || parts[2] == "convert")) {
    absl::StrAppend(&url.revision, "/", parts[2], "/", parts[3]);
    rest += 2;
  }
  if (name != parts[1] && !IsRevision(url.revision))
    return BadSpec("expected a branch, a tag or a commit after the @");
  if (std::find(rest, parts.end(), "..") != parts.end())
    return BadSpec("a path in a data set cannot have `..`");
  url.path = absl::StrJoin(rest, parts.end(), "/");
  return url;
}

std::string DatasetUrl::At(std::string_view commit) const {
  return absl::StrCat(kStart, id, "@", commit, path.empty() ? "" : "/", path);
}

}  // namespace traind
