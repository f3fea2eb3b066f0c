#include "common/spec/urls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/fs/data_names.h"
#include "common/spec/checker.h"
#include "common/spec/s3_url.h"

namespace traind {
namespace {

// Applies the hub's rules for the name of a user or of a repository.
bool IsHubName(std::string_view name) {
  const auto is_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) &&
         is_word(name.back()) &&
         std::ranges::all_of(
             name,
             [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         !absl::StrContains(name, "--") && !absl::StrContains(name, "..") &&
         !name.ends_with(".git");
}

absl::StatusOr<std::string> ParsePrefix(std::string_view text) {
  ASSIGN_OR_RETURN(const S3Url url, S3Url::Parse(text));
  if (HasWildcard(url.key)) return BadSpec("a prefix may have no wildcard");
  return url.text();
}

absl::Status CheckDestination(const std::string& url) {
  if (IsS3Url(url)) return ParsePrefix(url).status();
  if (url.starts_with("hf://")) return ParseHubRepository(url).status();
  return BadSpec("expected s3://BUCKET/PREFIX or hf://USER/REPO");
}

}  // namespace

absl::Status ValidateUrls(v1::JobSpec spec) {
  Checker check;
  for (const SpecPath& input : S3InputsOf(spec))
    check.Include(Annotate(S3Url::Parse(*input.value).status(), input.key));
  const v1::OutputSpec& output = spec.output();
  if (!output.upload().empty())
    check.Include(Annotate(CheckDestination(output.upload()), kUploadKey));
  check.Require(!output.upload_checkpoints() || IsS3Url(output.upload()),
                "output.upload_checkpoints",
                "needs an s3:// URL as output.upload");
  return check.status();
}

absl::StatusOr<std::string> ParseHubRepository(std::string_view url) {
  std::string_view id = absl::StripSuffix(url, "/");
  const bool has_scheme = absl::ConsumePrefix(&id, "hf://");
  const std::vector<std::string_view> names = absl::StrSplit(id, '/');
  if (!has_scheme || names.size() != 2 ||
      !std::ranges::all_of(names, IsHubName)) {
    return BadSpec(
        "names no repository; expected hf://USER/REPO, each of at most 96 "
        "letters, digits, '_', '-' and '.'");
  }
  return std::string(id);
}

absl::StatusOr<std::string> ParseUrlRoot(std::string_view url) {
  if (IsS3Url(url)) return ParsePrefix(url);
  const std::string_view root = absl::StripSuffix(url, "/");
  std::string_view user = root;
  if (absl::ConsumePrefix(&user, "hf://") &&
      (IsHubName(user) || ParseHubRepository(url).ok()))
    return std::string(root);
  return BadSpec(
      "expected a folder, s3://BUCKET/PREFIX, hf://USER or hf://USER/REPO");
}

bool IsUnderUrl(std::string_view url, std::string_view root) {
  return absl::ConsumePrefix(&url, root) &&
         (url.empty() || url.starts_with('/'));
}

}  // namespace traind
