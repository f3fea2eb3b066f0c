// Scores one model for `trainctl evaluate`.
#ifndef WORKER_EVALUATE_SCORED_MODEL_H_
#define WORKER_EVALUATE_SCORED_MODEL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/data/source.h"
#include "worker/evaluate/statistics.h"
#include "worker/hub/json_file.h"
#include "worker/job/task.h"
#include "worker/model/decoder.h"

namespace traind {

struct ModelResults {
  std::vector<Observation> observations;
  // Holds what --save-examples writes for each of them.
  std::vector<nlohmann::ordered_json> examples;
  // Holds warnings about what may have spoilt the score.
  std::vector<std::string> warnings;
};

using Progress = std::function<void(int64_t done, int64_t total)>;

// Returns the loss on each of the source's first `limit` samples.
absl::StatusOr<ModelResults> ScoreLosses(const Source& source,
                                         std::optional<int64_t> limit,
                                         const Decoder& model,
                                         const Progress& progress);

// Returns the outcome of each question. `slots` answers are generated at once.
absl::StatusOr<ModelResults> ScoreQuestions(const Task& task,
                                            const Decoder& model,
                                            const ModelSource& source,
                                            int slots,
                                            const Progress& progress);

}  // namespace traind

#endif  // WORKER_EVALUATE_SCORED_MODEL_H_
