#ifndef WORKER_EVALUATE_TASK_SCORER_H_
#define WORKER_EVALUATE_TASK_SCORER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/job/task.h"
#include "worker/model/decoder.h"
#include "worker/model/model_source.h"

namespace traind {

// Says how a model did on one question.
struct Outcome {
  bool correct = false;
  // For a task that generates, these are the answer, the part of it that was
  // compared, and whether it was cut at the most tokens. The texts may end
  // inside a character.
  std::string answer;
  std::optional<std::string> compared;
  bool cut = false;
  // For any other task, these are each choice's log-likelihood, and the index
  // of the one that the model prefers.
  std::vector<double> log_likelihoods;
  size_t chosen = 0;
};

// Runs a model on some questions of a task, one pass at a time, so that its
// caller can show progress, stop, or keep in step with other ranks.
class TaskScorer {
 public:
  // All references must outlive the scorer.
  struct Options {
    const Task& task;
    // Holds the indices of the questions to score.
    std::vector<size_t> questions;
    const Decoder& model;
    const ModelSource& source;
    // This many answers are generated at once.
    int slots;
  };

  static absl::StatusOr<std::unique_ptr<TaskScorer>> Create(Options options);
  virtual ~TaskScorer() = default;

  bool idle() const { return outcomes_.size() == options_.questions.size(); }
  // Runs one pass. An idle scorer runs one too, as ranks with sharded weights
  // must.
  virtual absl::Status Step() = 0;

  // Maps the index of each question that is done to its outcome.
  const std::map<size_t, Outcome>& outcomes() const { return outcomes_; }

 protected:
  explicit TaskScorer(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }
  void Finish(size_t question, Outcome outcome) {
    outcomes_.emplace(question, std::move(outcome));
  }

 private:
  const Options options_;
  std::map<size_t, Outcome> outcomes_;
};

// Bounds the memory that scoring takes inside a job, beside that of training.
struct ScoringShape {
  // `type` is the model's compute type.
  static ScoringShape InAJob(const Task& task, const Architecture& model,
                             at::ScalarType type);

  int slots;
  // Is the most tokens of a pass.
  int64_t tokens;
  // Counts what lies outside the workspace of such a pass.
  int64_t bytes;
};

}  // namespace traind

#endif  // WORKER_EVALUATE_TASK_SCORER_H_
