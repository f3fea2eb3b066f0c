// Finds the subsets of a data set, which the hub also calls configs.
#ifndef WORKER_DATA_LAYOUT_SUBSETS_H_
#define WORKER_DATA_LAYOUT_SUBSETS_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "worker/data/layout/splits.h"

namespace traind {

inline constexpr std::string_view kDefaultSubset = "default";

struct Subset {
  struct SplitPaths {
    std::string name;
    // Each is a file, a folder or a glob, relative to `folder`.
    Names paths;
  };

  // Returns the listed splits, given the `names` of the files under `folder`.
  Layout Resolve(const Names& names) const;

  std::string name;
  bool is_default = false;
  // Is the card's `data_dir`. It is empty for the data set's own folder.
  std::string folder;
  // If this is empty, the names of the files give the splits.
  std::vector<SplitPaths> splits;
  // Lists the card's other keys, such as `sep`, which traind does not follow.
  Names options;
};

// Returns the `configs` in the YAML header of a README.md, if it has any.
absl::StatusOr<std::vector<Subset>> SubsetsOfCard(std::string_view card);

// Returns the subsets of files named like SUBSET/SPLIT/0000.parquet, as in the
// hub's Parquet conversions. There are none unless all files are named so.
std::vector<Subset> SubsetsOfConversion(const Names& names);

// Returns true if the hub has converted only the start of this file's split.
bool IsPartialConversion(std::string_view name);

// Returns a subset for each folder, or folder under data/, that is no split.
std::vector<Subset> SubsetsOfFolders(const Names& names);

}  // namespace traind

#endif  // WORKER_DATA_LAYOUT_SUBSETS_H_
