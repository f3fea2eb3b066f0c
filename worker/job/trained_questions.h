#ifndef WORKER_JOB_TRAINED_QUESTIONS_H_
#define WORKER_JOB_TRAINED_QUESTIONS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/data/source.h"
#include "worker/job/task.h"

namespace traind {

// Finds the questions of a task with which some training sample starts.
class TrainedQuestions {
 public:
  struct Match {
    // Is the number that Compare was given for the sample's source.
    int source;
    // Is the sample's "FILE:LINE".
    std::string place;
  };

  // The task must outlive this.
  explicit TrainedQuestions(const Task& task);

  // Reads the sample only as far as some question agrees with it. Texts are
  // passed over, as they may start like a short question by chance.
  void Compare(const Source& source, int id, int64_t sample);

  const Task& task() const { return *task_; }
  // Has the first match of each question that has one, in the task's order.
  const std::map<const Question*, Match>& matches() const { return matches_; }

 private:
  const Task* task_;
  // Is sorted by the prompts' tokens.
  std::vector<const Question*> questions_;
  std::map<const Question*, Match> matches_;
};

}  // namespace traind

#endif  // WORKER_JOB_TRAINED_QUESTIONS_H_
