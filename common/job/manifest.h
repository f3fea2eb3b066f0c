// A checkpoint's manifest; docs/checkpoints.md has the format.
#ifndef COMMON_JOB_MANIFEST_H_
#define COMMON_JOB_MANIFEST_H_

#include <optional>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

// Sets its version and checksum.
absl::Status WriteManifest(v1::Manifest manifest, const Path& checkpoint);

// DATA_LOSS if it is absent or damaged. A later format is another error.
absl::StatusOr<v1::Manifest> ReadManifest(const Path& checkpoint);

// That of the newest checkpoint whose manifest is not damaged, if there is one.
absl::StatusOr<std::optional<v1::Manifest>> ReadNewestManifest(
    const OutputFolder& output);

// Empty if the folder has none that can be read.
v1::Summary ReadSummary(const OutputFolder& output);

// INVALID_ARGUMENT, naming the keys, unless a job with this completed and
// settled spec may go on from the checkpoint.
absl::Status CheckResumable(const v1::JobSpec& spec,
                            const v1::Manifest& manifest);

}  // namespace traind

#endif  // COMMON_JOB_MANIFEST_H_
