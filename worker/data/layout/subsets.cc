#include "worker/data/layout/subsets.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/fs/file.h"

namespace traind {
namespace {

// With YAML's aliases, a short card could list paths without end.
constexpr size_t kMaxCardBytes = 64 << 20;
constexpr std::string_view kPartial = "partial-";

// Returns the lines between the first two of `---`, if the card starts so.
std::string HeaderOf(std::string_view card) {
  card = absl::StripPrefix(card, "\xEF\xBB\xBF");
  card = absl::StripLeadingAsciiWhitespace(card);
  if (!absl::ConsumePrefix(&card, "---")) return "";
  const std::string rest =
      absl::StrReplaceAll(card, {{"\r\n", "\n"}, {"\r", "\n"}});
  return rest.substr(0, rest.find("\n---"));
}

// yaml-cpp throws if a value has the wrong type.
class CardReader {
 public:
  Subset SubsetOf(const YAML::Node& config) {
    Subset subset{.name = std::string(kDefaultSubset)};
    for (const auto& entry : config) {
      const std::string key = Text(entry.first);
      const YAML::Node& value = entry.second;
      if (value.IsNull()) continue;
      if (key == "config_name") {
        subset.name = Text(value);
      } else if (key == "default") {
        subset.is_default = value.as<bool>();
      } else if (key == "data_dir") {
        subset.folder = PathOf(value);
      } else if (key == "data_files") {
        subset.splits = SplitsOf(value);
      } else if (key != "description" && key != "version" &&
                 key != "features") {
        subset.options.push_back(key);
      }
    }
    return subset;
  }

 private:
  std::string Text(const YAML::Node& node) {
    auto text = node.as<std::string>();
    bytes_ += sizeof(std::string) + text.size();
    if (bytes_ > kMaxCardBytes)
      throw YAML::Exception(node.Mark(), "it lists too much");
    return text;
  }

  std::string PathOf(const YAML::Node& node) {
    const std::string path = Path(Text(node)).lexically_normal();
    return path == "." ? "" : std::string(absl::StripSuffix(path, "/"));
  }

  Names PathsOf(const YAML::Node& node) {
    if (!node.IsSequence()) return {PathOf(node)};
    Names paths;
    for (const YAML::Node& path : node) paths.push_back(PathOf(path));
    return paths;
  }

  std::vector<Subset::SplitPaths> SplitsOf(const YAML::Node& files) {
    std::vector<Subset::SplitPaths> splits;
    if (files.IsMap()) {
      for (const auto& entry : files)
        splits.push_back({Text(entry.first), PathsOf(entry.second)});
    } else if (files.IsSequence() && files.size() > 0 && files[0].IsMap()) {
      for (const YAML::Node& entry : files)
        splits.push_back({Text(entry["split"]), PathsOf(entry["path"])});
    } else {
      splits.push_back({std::string(kTrain), PathsOf(files)});
    }
    return splits;
  }

  size_t bytes_ = 0;
};

}  // namespace

Layout Subset::Resolve(const Names& names) const {
  Layout layout;
  for (const SplitPaths& listed : splits) {
    Split& split = layout.splits.emplace_back(Split{listed.name});
    std::set<std::string_view> taken;
    for (const std::string& path : listed.paths) {
      const std::string as_folder = path.empty() ? "" : path + "/";
      const bool glob = HasWildcard(path);
      bool found = false;
      for (const std::string& name : names) {
        if (name != path && !name.starts_with(as_folder) &&
            !(glob && MatchesGlob(path, name)))
          continue;
        found = true;
        if (taken.insert(name).second) split.files.push_back(name);
      }
      if (!found && !glob) split.missing = path;
    }
    if (split.files.empty() && !listed.paths.empty())
      split.missing = listed.paths[0];
  }
  return layout;
}

absl::StatusOr<std::vector<Subset>> SubsetsOfCard(std::string_view card) {
  const std::string header = HeaderOf(card);
  std::vector<Subset> subsets;
  if (!absl::StrContains(header, "\nconfigs:")) return subsets;
  try {
    CardReader reader;
    const YAML::Node root = YAML::Load(header);
    for (const YAML::Node& config : root["configs"]) {
      // Old cards list only names, which say nothing of files.
      if (config.IsMap()) subsets.push_back(reader.SubsetOf(config));
    }
  } catch (const YAML::Exception& error) {
    return Failure(Printable(error.what()));
  }
  return subsets;
}

std::vector<Subset> SubsetsOfConversion(const Names& names) {
  std::map<std::string, std::map<std::string, Names>> folders;
  bool has_role = false;
  for (const std::string& name : names) {
    if (!MatchesGlob("*/*/[0-9][0-9][0-9][0-9].parquet", name)) return {};
    const Names parts = absl::StrSplit(name, '/');
    // A split of very many files is spread over SPLIT-part0, SPLIT-part1, ...
    std::string_view split = absl::StripPrefix(parts[1], kPartial);
    split = split.substr(0, split.find("-part"));
    has_role |= !RoleOf(split).empty();
    Names& paths = folders[parts[0]][std::string(split)];
    if (paths.empty() || paths.back() != parts[1]) paths.push_back(parts[1]);
  }
  std::vector<Subset> subsets;
  if (!has_role) return subsets;
  for (auto& [name, splits] : folders) {
    Subset& subset = subsets.emplace_back(Subset{.name = name, .folder = name});
    for (auto& [split, paths] : splits)
      subset.splits.push_back({split, std::move(paths)});
  }
  return subsets;
}

bool IsPartialConversion(std::string_view name) {
  return MatchesGlob(absl::StrCat("**/", kPartial, "*/*.parquet"), name);
}

std::vector<Subset> SubsetsOfFolders(const Names& names) {
  std::map<std::string, std::string> folders;
  for (const std::string& name : names) {
    const Names parts = absl::StrSplit(name, '/');
    const size_t depth = parts[0] == "data" ? 1 : 0;
    if (parts.size() > depth + 1 && RoleOf(parts[depth]).empty())
      folders.emplace(parts[depth], (depth > 0 ? "data/" : "") + parts[depth]);
  }
  std::vector<Subset> subsets;
  subsets.reserve(folders.size());
  for (const auto& [name, folder] : folders)
    subsets.push_back({.name = name, .folder = folder});
  return subsets;
}

}  // namespace traind
