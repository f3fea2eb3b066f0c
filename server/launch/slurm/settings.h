#ifndef SERVER_LAUNCH_SLURM_SETTINGS_H_
#define SERVER_LAUNCH_SLURM_SETTINGS_H_

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/slurm.pb.h"

namespace traind {

// Reads and checks the settings file of --slurm, and fills in its defaults.
// DurationOf converts the times of the result.
absl::StatusOr<v1::SlurmSettings> LoadSlurmSettings(const Path& path);

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_SETTINGS_H_
