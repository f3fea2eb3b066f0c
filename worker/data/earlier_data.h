#ifndef WORKER_DATA_EARLIER_DATA_H_
#define WORKER_DATA_EARLIER_DATA_H_

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/job/ancestor.h"
#include "worker/data/shard.h"
#include "worker/hub/model_files.h"

namespace traind {

// Says where a job may look for the data of earlier jobs.
struct SearchPlaces {
  bool Allows(const Path& path) const;
  // Returns the folder that a record's `copy` stands for, if any has it.
  std::optional<Path> FindCopy(const v1::SeenSource& seen) const;

  // Lists the output folders that may have copies. They need not exist.
  std::vector<Path> folders;
  // Without them, every path is allowed.
  std::optional<v1::PathRules> rules;
};

// Adds to a source's record what a later job recognises its files by.
absl::Status RecordFiles(const LoadedShard& loaded, v1::SeenSource& seen);

// Finds the data that an earlier job read, also if its files have grown, moved
// or gone. It takes nothing unless the tokens have the recorded hash.
class EarlierData {
 public:
  using Loader =
      absl::FunctionRef<absl::StatusOr<LoadedShard>(v1::SourceSpec&)>;

  // Looks only at a source's own path, and at its copy.
  explicit EarlierData(SearchPlaces places) : places_(std::move(places)) {}
  // Also looks among the sources of `spec` and of `history`, and beside those.
  EarlierData(SearchPlaces places, v1::JobSpec spec, const History& history);

  // Returns the documents that `seen` records. `source` comes with the recorded
  // paths, and gets those that were read.
  absl::StatusOr<LoadedShard> Find(const v1::SeenSource& seen, Loader load,
                                   const Notify& notify,
                                   v1::SourceSpec& source);

 private:
  bool MayRead(const v1::SourceSpec& source) const;
  // Returns true if the files behind `path` begin with the recorded bytes.
  bool BeginsAsRecorded(const v1::SeenSource& seen, const Path& path) const;
  // Says what became of the recorded files, or nothing if they are the same.
  std::string DescribeFate(const v1::SeenSource& seen) const;
  // Loads only the recorded bytes of the recorded files.
  absl::StatusOr<LoadedShard> LoadRecordedBytes(const v1::SeenSource& seen,
                                                Loader load,
                                                v1::SourceSpec source) const;
  absl::StatusOr<LoadedShard> Try(const v1::SeenSource& seen, Loader load,
                                  v1::SourceSpec& source) const;
  // Returns `source` with each other path that is worth a try.
  std::vector<v1::SourceSpec> Elsewhere(const v1::SeenSource& seen,
                                        const v1::SourceSpec& source) const;

  const SearchPlaces places_;
  // These are the new job's sources, and those that earlier jobs had.
  std::vector<v1::SourceSpec> own_, earlier_;
  std::set<std::string> told_;
};

}  // namespace traind

#endif  // WORKER_DATA_EARLIER_DATA_H_
