// Tells a data set's splits from the names of its files, by the conventions of
// the `datasets` library.
#ifndef WORKER_DATA_LAYOUT_SPLITS_H_
#define WORKER_DATA_LAYOUT_SPLITS_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/fs/data_names.h"

namespace traind {

inline constexpr std::string_view kTrain = "train";
inline constexpr std::string_view kValidation = "validation";
inline constexpr std::string_view kTest = "test";

// Returns which of those three a name such as `dev` or `train_sft` stands for.
// It is empty if the name has no such keyword.
std::string_view RoleOf(std::string_view name);

struct Split {
  std::string name;
  Names files;
  // Is a path that the card lists for this split, and that has no file.
  std::string missing;
};

struct Layout {
  // Is empty if nothing speaks of splits.
  std::vector<Split> splits;
  // Lists the files that are in no split.
  Names others;
  // Is true if only keywords in the names gave the splits.
  bool by_keyword = false;
  // Lists files that are taken for training data despite a word such as `test`.
  Names doubtful;
};

// Finds the splits of files named like data/SPLIT-00000-of-00002.parquet. One
// of them must have a role or be `wanted`, as other files have such names too.
Layout SplitsByShardName(const Names& names, std::string_view wanted);

// Finds the splits by keywords in the names of folders and files. If there are
// held-out files but no training files, the unmarked ones are the training
// split. Unless the data set is `published`, a keyword among many files without
// one may be chance, as in an essay named blood-test.txt.
Layout SplitsByKeyword(const Names& names, bool published);

// Returns the names in which `split` stands as a word, or a run of words.
Names NamesMentioning(const Names& names, std::string_view split);

}  // namespace traind

#endif  // WORKER_DATA_LAYOUT_SPLITS_H_
