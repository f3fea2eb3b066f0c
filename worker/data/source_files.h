#ifndef WORKER_DATA_SOURCE_FILES_H_
#define WORKER_DATA_SOURCE_FILES_H_

#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/hub/fetcher.h"

namespace traind {

// Says whether a source is trained on or evaluated.
enum class SourceUse { kTraining, kHeldOut };

struct SourceFiles {
  // For tokens, these are the .idx and the .bin of each pair. Those of the
  // labels follow, in the same order.
  std::vector<Path> paths;
  // Is true if the files are .bin/.idx pairs.
  bool indexed = false;
};

// Chooses a source's files, and makes them local. It records in `source` the
// revision, the subset and the split that were chosen.
absl::StatusOr<SourceFiles> FetchSourceFiles(v1::SourceSpec& source,
                                             const v1::DataSpec& data,
                                             SourceUse use, Fetchers fetchers,
                                             const Notify& notify);

}  // namespace traind

#endif  // WORKER_DATA_SOURCE_FILES_H_
