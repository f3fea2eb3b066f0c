#ifndef WORKER_HUB_FETCHER_H_
#define WORKER_HUB_FETCHER_H_

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "common/fs/file.h"
#include "common/spec/location.h"
#include "worker/hub/model_files.h"

namespace traind {

// Lists the files behind a source's reference, before any of them is fetched.
struct DataListing {
  // Says what the reference names. A .bin/.idx pair counts as one file.
  enum class Kind { kFile, kGlob, kFolder };

  Kind kind = Kind::kFile;
  // Is true for a published data set, which may hold much that is not data, and
  // whose names are taken to follow the conventions of the `datasets` library.
  bool published = false;
  // Holds the names in sorted order, relative to the folder or to the fixed
  // part of the glob. They include a folder's README.md.
  Names names;
  // Is a reference to the same data with its revision fixed. The job records it
  // in place of the one that the user wrote. Data that has no revisions keeps
  // its reference.
  std::string pinned_reference;
  // Returns the path on this machine of one of `names`, and downloads that file
  // if necessary. The path keeps the extension, which decides the format.
  std::function<absl::StatusOr<Path>(const std::string&)> fetch;
};

// Fetches the files of one kind of Location to this machine. All ranks of a job
// may fetch the same location at once, so a fetcher that downloads must lock
// its cache.
class Fetcher {
 public:
  virtual ~Fetcher() = default;

  // Returns true if this fetcher is the one for `location`. It looks only at
  // the text. The other methods take only locations that it accepts.
  virtual bool Handles(const Location& location) const = 0;

  // Fixes the revision of a model. Its files are fetched one by one as they are
  // asked for, because a model's folder may hold much that traind never reads.
  // An empty `revision` means the default one. A model that does not exist is
  // NOT_FOUND. A kind of location that holds no models is INVALID_ARGUMENT.
  virtual absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& revision,
      const Notify& notify) const = 0;

  // Fixes the revision of a source's data, and lists its files. A kind of
  // location that holds no data is INVALID_ARGUMENT.
  virtual absl::StatusOr<DataListing> ListData(const Location& location,
                                               const Notify& notify) const = 0;
};

using Fetchers = std::span<const Fetcher* const>;

// Returns the table in fetchers.cc.
Fetchers BuiltInFetchers();

// Returns the first of `fetchers` that handles `location`. If none does, the
// error is INVALID_ARGUMENT.
absl::StatusOr<const Fetcher*> FindFetcher(
    const Location& location, Fetchers fetchers = BuiltInFetchers());

}  // namespace traind

#endif  // WORKER_HUB_FETCHER_H_
