#ifndef WORKER_TRAIN_NOTICES_H_
#define WORKER_TRAIN_NOTICES_H_

#include <string>
#include <vector>

#include "worker/train/job_inputs.h"

namespace traind {

// What the user should know before a job starts: keys that differ from their
// default and have no effect here, and settings that may surprise.
std::vector<std::string> Notices(const JobInputs& inputs);

}  // namespace traind

#endif  // WORKER_TRAIN_NOTICES_H_
