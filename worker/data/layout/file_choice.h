// Decides which files of a data set a source reads. docs/data.md has the rules.
#ifndef WORKER_DATA_LAYOUT_FILE_CHOICE_H_
#define WORKER_DATA_LAYOUT_FILE_CHOICE_H_

#include <string>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "worker/hub/fetcher.h"

namespace traind {

struct FileRequest {
  // These are the source's keys, and may be empty.
  std::string subset, split;
  // Is true for a source that is evaluated, whose default split is another.
  bool held_out = false;
};

struct FileChoice {
  // Holds at least one of the listing's names, in the order of reading.
  Names names;
  // Asking for these gives the same files again, whatever `held_out` is. Each
  // is empty if there was nothing to choose from.
  std::string subset, split;
};

// Fetches only the files that describe the data set. `notify` is told of each
// choice that the request left open, and of any files that may be meant but are
// not read. A subset or split that is unknown, ambiguous or cannot apply is
// INVALID_ARGUMENT, with the choices.
absl::StatusOr<FileChoice> ChooseFiles(const DataListing& listing,
                                       const FileRequest& request,
                                       const Notify& notify);

}  // namespace traind

#endif  // WORKER_DATA_LAYOUT_FILE_CHOICE_H_
