// Writes what Slurm and the nodes are given for one attempt.
#ifndef SERVER_LAUNCH_SLURM_BATCH_H_
#define SERVER_LAUNCH_SLURM_BATCH_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/slurm_folder.h"
#include "server/launch/launcher.h"
#include "traind/v1/slurm.pb.h"

namespace traind {

// Makes the folder, with the batch script and the nodes' request. Only the
// request holds secrets and text from a spec.
absl::Status WriteBatch(const v1::SlurmSettings& settings,
                        const GangRequest& request, const SlurmFolder& folder);

// Returns sbatch's arguments. The job is named as its folder.
std::vector<std::string> SbatchArguments(const v1::SlurmSettings& settings,
                                         const GangRequest& request,
                                         const SlurmFolder& folder);

}  // namespace traind

#endif  // SERVER_LAUNCH_SLURM_BATCH_H_
