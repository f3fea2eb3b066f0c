// Says what the name of a data file tells. It reads nothing from a disk, so it
// also serves files that are still on the hub.
#ifndef COMMON_FS_DATA_NAMES_H_
#define COMMON_FS_DATA_NAMES_H_

#include <string>
#include <string_view>
#include <vector>

namespace traind {

// Holds relative paths, with slashes between their parts.
using Names = std::vector<std::string>;

// Names the data set card, whose YAML header may list subsets and splits.
inline constexpr char kDataCardFile[] = "README.md";

// If a data set is published in several formats, an earlier one is preferred.
enum class NamedFormat {
  kParquet,
  kArrow,
  kJson,
  kCsv,
  kTsv,
  kTokens,
  kText,
  kOther
};

// Goes by the extension, and looks past that of any compression.
NamedFormat FormatByName(std::string_view name);

// Returns the name of the other file of a .bin/.idx pair. It is empty if `name`
// has neither extension.
std::string PartnerOf(std::string_view name);

bool HasWildcard(std::string_view pattern);

// `**` matches any depth of folders. No wildcard matches a slash otherwise, or
// the dot that starts a hidden name.
bool MatchesGlob(std::string_view pattern, std::string_view name);

// Returns the names below `folder`, relative to it. An empty one holds all.
Names NamesUnder(const Names& names, std::string_view folder);

// Returns the first few names for a message, such as "a, b, c and 7 more".
std::string ListSome(const Names& names, size_t most = 3);

}  // namespace traind

#endif  // COMMON_FS_DATA_NAMES_H_
