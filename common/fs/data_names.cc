#include "common/fs/data_names.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace traind {

NamedFormat FormatByName(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  name = lower;
  for (const char* packed : {".gz", ".zst", ".zstd", ".bz2", ".xz", ".zip"})
    absl::ConsumeSuffix(&name, packed);
  using enum NamedFormat;
  static constexpr std::pair<std::string_view, NamedFormat> kExtensions[] = {
      {".parquet", kParquet}, {".pq", kParquet}, {".arrow", kArrow},
      {".feather", kArrow},   {".jsonl", kJson}, {".ndjson", kJson},
      {".json", kJson},       {".csv", kCsv},    {".tsv", kTsv},
      {".bin", kTokens},      {".idx", kTokens}, {".txt", kText}};
  for (const auto& [extension, format] : kExtensions) {
    if (name.ends_with(extension)) return format;
  }
  return kOther;
}

std::string PartnerOf(std::string_view name) {
  if (absl::ConsumeSuffix(&name, ".bin")) return absl::StrCat(name, ".idx");
  if (absl::ConsumeSuffix(&name, ".idx")) return absl::StrCat(name, ".bin");
  return "";
}

bool HasWildcard(std::string_view pattern) {
  return pattern.find_first_of("*?[") != std::string_view::npos;
}

bool MatchesGlob(std::string_view pattern, std::string_view name) {
  if (!name.starts_with(pattern.substr(0, pattern.find_first_of("*?[\\"))))
    return false;
  const Names parts = absl::StrSplit(name, '/');
  Names steps = absl::StrSplit(pattern, '/');
  if (steps.back() == "**") steps.emplace_back("*");
  // Entry i is true if the steps so far can match the first i parts.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const std::string& step : steps) {
    // Older cards write `**.csv` for `**/*.csv`.
    if (step.starts_with("**")) {
      for (size_t i = 0; i < parts.size(); ++i) {
        if (reached[i] && !parts[i].starts_with('.')) reached[i + 1] = true;
      }
      if (step == "**") continue;
    }
    for (size_t i = parts.size(); i > 0; --i) {
      reached[i] = reached[i - 1] &&
                   fnmatch(step.c_str(), parts[i - 1].c_str(), FNM_PERIOD) == 0;
    }
    reached[0] = false;
  }
  return reached.back();
}

Names NamesUnder(const Names& names, std::string_view folder) {
  if (folder.empty()) return names;
  const std::string prefix = absl::StrCat(folder, "/");
  Names inner;
  for (const std::string& name : names) {
    if (name.starts_with(prefix)) inner.push_back(name.substr(prefix.size()));
  }
  return inner;
}

std::string ListSome(const Names& names, size_t most) {
  const size_t shown = std::min(names.size(), most);
  std::string text = absl::StrJoin(names.begin(), names.begin() + shown, ", ");
  if (shown < names.size())
    absl::StrAppend(&text, " and ", names.size() - shown, " more");
  return Printable(text);
}

}  // namespace traind
