// Reads the folders that `save_to_disk` of the `datasets` library writes. A
// Dataset is Arrow files with a state.json. A DatasetDict is a folder for each
// split, with a dataset_dict.json.
#ifndef WORKER_DATA_LAYOUT_SAVED_DATASET_H_
#define WORKER_DATA_LAYOUT_SAVED_DATASET_H_

#include <string>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "worker/data/layout/splits.h"
#include "worker/hub/fetcher.h"

namespace traind {

// Returns the names without those of the files that describe saved data sets.
Names WithoutSavedState(const Names& names);

// Returns the splits of the DatasetDict in `folder` of the listing, or none if
// it is no DatasetDict. `names` and the result are relative to that folder.
absl::StatusOr<Layout> SplitsOfDatasetDict(const DataListing& listing,
                                           const std::string& folder,
                                           const Names& names);

// Replaces the files of each saved Dataset among `names` with those that its
// state.json lists, in that order. Caches of `map` are thereby left out.
absl::StatusOr<Names> InSavedOrder(const DataListing& listing,
                                   const Names& names);

}  // namespace traind

#endif  // WORKER_DATA_LAYOUT_SAVED_DATASET_H_
