// Scores a job's tasks, and answers its sample prompts, with the model in
// training.
#ifndef WORKER_TRAIN_TASK_EVALUATION_H_
#define WORKER_TRAIN_TASK_EVALUATION_H_

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/model/decoder.h"
#include "worker/train/monitor.h"
#include "worker/train/rank_context.h"

namespace traind {

// All ranks call it, and share the questions. It returns nothing if a rank was
// told to stop meanwhile.
absl::StatusOr<std::optional<TaskScores>> EvaluateTasks(const RankContext& rank,
                                                        const Decoder& model,
                                                        bool reports_progress);

// Records in the manifest which tasks the job has now. It drops the scores of a
// task that has changed or gone, and returns the names of those that have
// changed or are new.
std::vector<std::string> RecordTasks(const std::vector<Task>& tasks,
                                     v1::Manifest& manifest);

}  // namespace traind

#endif  // WORKER_TRAIN_TASK_EVALUATION_H_
