// Reads an output folder's copies of the small files that its job read.
//
// Each folder in `kept_inputs/` holds one input, and is named by a digest of
// the originals. That of a source has the parts `path`, `labels` and
// `template`, and a later job copies it under the same name. A `copy` is always
// a path relative to the output folder, so the folder may move.
#ifndef COMMON_JOB_KEPT_INPUTS_H_
#define COMMON_JOB_KEPT_INPUTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/spec.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// These limit the copy of one path, and all copies of a job.
inline constexpr int64_t kMostKeptBytes = 64 << 20;
inline constexpr int64_t kMostKeptBytesInAll = 256 << 20;
inline constexpr int64_t kMostKeptFiles = 1000;

// Maps a key of the spec, such as `data.train[0].path`, to the copy of its
// path. It also maps the absolute path of an adapter's base to that model's.
using KeptIndex = std::map<std::string, std::string>;

Path KeptIndexFile(const OutputFolder& output);
// An index that is absent or damaged is empty. Entries that lead out of
// `kept_inputs/` are left out.
absl::StatusOr<KeptIndex> ReadKeptIndex(const OutputFolder& output);
std::string FormatKeptIndex(const KeptIndex& index);

// Returns true if `copy` stays inside `kept_inputs/`.
bool IsKeptCopy(std::string_view copy);

// Returns the output folder whose copies serve what `path` names: that folder
// itself, its result, a checkpoint or one of the copies. It reads no file.
OutputFolder KeeperOf(const Path& path);

// Lists the files in and below a folder. It follows no link.
std::vector<Path> ListFilesBelow(const Path& folder);

// Returns the last part of a data path, from its FixedParent on.
Path NameOfData(const Path& path);

// Returns each part of a source that is an absolute path, with its name.
std::vector<std::pair<std::string, std::string*>> LocalPartsOf(
    v1::SourceSpec& source);

// Returns the copy of an adapter's base, if `base` is gone or closed to the job
// and the adapter's output folder has one. `rules` may be null.
std::optional<Path> FindKeptBase(const Path& adapter, const std::string& base,
                                 const v1::PathRules* rules);

}  // namespace traind

#endif  // COMMON_JOB_KEPT_INPUTS_H_
