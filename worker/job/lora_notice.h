#ifndef WORKER_JOB_LORA_NOTICE_H_
#define WORKER_JOB_LORA_NOTICE_H_

#include <optional>
#include <string>

#include "worker/job/job.h"

namespace traind {

// Returns a notice if the job trains all weights of a model that LoRA made.
std::optional<std::string> NoticeOfTrainingInFull(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_LORA_NOTICE_H_
