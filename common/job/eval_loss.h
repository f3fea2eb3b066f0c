// Computes a Job's `eval_loss`, which job.proto describes.
#ifndef COMMON_JOB_EVAL_LOSS_H_
#define COMMON_JOB_EVAL_LOSS_H_

#include "traind/v1/job.pb.h"

namespace traind {

// Takes the loss from the summary of a job that has succeeded.
void NoteEvalLoss(const v1::Summary& summary, v1::Job& job);

// Takes the loss from a step, if the sets were evaluated after it. `sets` says
// which of them are replayed.
void NoteEvalLoss(
    const v1::StepMetrics& step,
    const google::protobuf::Map<std::string, v1::HeldOutLoss>& sets,
    v1::Job& job);

}  // namespace traind

#endif  // COMMON_JOB_EVAL_LOSS_H_
