// Says what a job did to its model, and what to change. docs/warnings.md gives
// the rules.
#ifndef WORKER_TRAIN_VERDICT_H_
#define WORKER_TRAIN_VERDICT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "traind/v1/job.pb.h"

namespace traind {

// Describes what the scores of a job do not tell.
struct VerdictFacts {
  struct Set {
    int64_t examples = 0;
    // Is the mean number of trained tokens in an example.
    double trained_tokens = 0;
    // Is true if the examples are prompts with answers, and only the answers
    // are scored.
    bool has_answers = false;
  };

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  // Counts the job's passes over its new data.
  double passes = 0;
  // Is the lowest mean loss that the new data's sets have had, if it is known.
  std::optional<double> least_loss;
  std::map<std::string, Set> sets;
};

// Records at a job's start that a held-out set has copies of trained samples.
// The summary carries that through the checkpoints to WriteVerdicts.
void NoteCopies(const std::string& set, int64_t copies, v1::Summary& summary);

// Does the same for a task whose questions are trained on.
void NoteTrainedQuestions(const std::string& task, int64_t questions,
                          v1::Summary& summary);

// Adds a step that was not skipped to the summary's training loss and accuracy.
void NoteTrainingLoss(const v1::StepMetrics& step, v1::Summary& summary);

// Sets each held-out set's verdict, and the advice. It drops the sets that
// `facts` lacks, as those have no score after training.
void WriteVerdicts(const v1::JobSpec& spec, const VerdictFacts& facts,
                   v1::Summary& summary);

}  // namespace traind

#endif  // WORKER_TRAIN_VERDICT_H_
