#ifndef WORKER_SLURM_NODE_H_
#define WORKER_SLURM_NODE_H_

#include "common/fs/file.h"

namespace traind {

// Is the one task that srun starts on each node. It runs the ranks that the
// request in this SlurmFolder asks for, and notes there what becomes of them.
// Returns the process's exit code.
int RunSlurmNode(const Path& path);

}  // namespace traind

#endif  // WORKER_SLURM_NODE_H_
