// Writes the copies that common/job/kept_inputs.h describes.
#ifndef WORKER_JOB_INPUT_KEEPER_H_
#define WORKER_JOB_INPUT_KEEPER_H_

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "worker/job/job.h"

namespace traind {

// Copies the job's small inputs into its output folder, with the copies that
// earlier jobs kept, and notes them in the records of its sources. Each copy
// appears whole, through the attempt's `staging` folder. One rank calls it,
// after LoadJobData.
absl::Status KeepInputs(Job& job, const OutputFolder& output,
                        const Path& staging, bool resumes);

// Keeps the models of other jobs that this one will read again, as
// common/job/kept_models.h describes. One rank calls it, at the job's start.
absl::Status KeepModelsOf(const Job& job, const OutputFolder& output,
                          const Path& staging, const Notify& notify);

}  // namespace traind

#endif  // WORKER_JOB_INPUT_KEEPER_H_
