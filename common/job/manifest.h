// Reads and writes the manifest of a checkpoint. docs/checkpoints.md gives the
// format.
#ifndef COMMON_JOB_MANIFEST_H_
#define COMMON_JOB_MANIFEST_H_

#include <optional>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Sets the manifest's format version and checksum, and writes it.
absl::Status WriteManifest(v1::Manifest manifest, const Path& checkpoint);

// Returns DATA_LOSS if the manifest is absent or damaged. A manifest in a later
// format gives a different error.
absl::StatusOr<v1::Manifest> ReadManifest(const Path& checkpoint);

// Returns the manifest of the newest checkpoint whose manifest is not damaged,
// if there is one.
absl::StatusOr<std::optional<v1::Manifest>> ReadNewestManifest(
    const OutputFolder& output);

// Returns the folder's summary.json, or an empty summary if that cannot be
// read.
v1::Summary ReadSummary(const OutputFolder& output);

// Checks that a job with this spec may resume from the checkpoint. The spec
// must have its defaults filled in. The error is INVALID_ARGUMENT, and it names
// the keys that differ.
absl::Status CheckResumable(const v1::JobSpec& spec,
                            const v1::Manifest& manifest);

}  // namespace traind

#endif  // COMMON_JOB_MANIFEST_H_
