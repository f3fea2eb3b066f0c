// Turns the file of a task into the tokens that one model is asked.
#ifndef WORKER_JOB_TASK_H_
#define WORKER_JOB_TASK_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/prompt_file.h"
#include "worker/job/answer_matcher.h"
#include "worker/job/prompter.h"

namespace traind {

struct Choice {
  std::string text;
  // These follow the question's `prompt`, and their likelihood is the choice's.
  std::vector<int32_t> tokens;
};

struct Question {
  // Is "FILE:LINE".
  std::string place;
  // Is the user's last turn, for people to read.
  std::string text;
  std::vector<int32_t> prompt;
  // Under `exact_match`, these are the right answers as the matcher reduces
  // them.
  std::vector<std::string> expected;
  // Under `choice`, these are the choices and the index of the right one.
  std::vector<Choice> choices;
  size_t right_choice = 0;
};

struct Task {
  // Returns true unless the model only scores given choices.
  bool generates() const;
  // Returns a checksum of all that decides what a model's score means.
  uint32_t Checksum() const;

  // Has its defaults. It has no metric if the answers are only to be read.
  v1::TaskSpec spec;
  std::vector<Question> questions;
  AnswerMatcher matcher;
  std::set<int32_t> stop_tokens;
  // No question with its answer, or with one of its choices, has more tokens.
  int64_t most_tokens = 0;
};

// Reads the task's records, and records in `spec` which revision they are from.
absl::StatusOr<std::vector<PromptRow>> ReadTaskRows(v1::TaskSpec& spec,
                                                    const Notify& notify);

// `prompter` must be of `model`, and have the task's `raw` and `system`.
absl::StatusOr<Task> EncodeTask(const v1::TaskSpec& spec,
                                const std::vector<PromptRow>& rows,
                                const ModelSource& model, Prompter& prompter);

// Loads `eval.tasks`, and then `eval.sample_prompts` as a task without a
// metric. The questions get the chat template `trained`, unless that is null.
absl::StatusOr<std::vector<Task>> LoadTasks(v1::EvalSpec& eval,
                                            const ModelSource& model,
                                            const ChatTemplate* trained,
                                            const Notify& notify);

}  // namespace traind

#endif  // WORKER_JOB_TASK_H_
