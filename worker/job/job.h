// Loads what a spec names. Training, `trainctl plan` and `trainctl data` all
// start from these functions, so they cannot disagree about a job.
#ifndef WORKER_JOB_JOB_H_
#define WORKER_JOB_JOB_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/training_defaults.h"
#include "worker/data/dataset.h"
#include "worker/job/lineage.h"
#include "worker/job/task.h"
#include "worker/model/model_source.h"

namespace traind {

struct Job {
  // Has the defaults that depend on the model, and later on the data.
  ResolvedSpec spec;
  // Its weights are not fetched yet.
  ModelSource model;
  // Is set under the objective `distill`. Its weights are not fetched either.
  std::optional<ModelSource> teacher;
  Lineage lineage;
  // Is empty until LoadJobData.
  Dataset dataset;
  // Holds `eval.tasks` and the sample prompts, from LoadJobData on.
  std::vector<Task> tasks;
  // Is true if the spec weighs the sources otherwise than the checkpoint did.
  bool source_weights_changed = false;
  // Lists what LoadJobData chose. A job that resumes chooses nothing.
  std::vector<ChosenValue> chosen;
};

// Opens the job's model and finds its lineage. That is quick, so a caller can
// refuse a model that is too large before any data is tokenized.
//
// With a `checkpoint`, this and LoadJobData fail unless the job can resume from
// it. `rules` limit the paths that the files of earlier jobs may name.
// `output` is the job's folder, whose kept models a job that resumes may need.
absl::StatusOr<std::unique_ptr<Job>> OpenJob(
    ResolvedSpec spec, const Notify& notify,
    const v1::Manifest* checkpoint = nullptr,
    const v1::PathRules* rules = nullptr, const OutputFolder* output = nullptr);

// Returns a file with the samples of `replay.generate`, for a job whose spec
// has all of that key's defaults.
using GeneratedSamples = std::function<absl::StatusOr<Path>(Job&)>;

// Tokenizes the job's sources, or finds them in the shard cache. It then
// chooses the defaults that follow from their size. Without `generated`,
// samples of the greatest length stand in for those of `replay.generate`. No
// default depends on the real ones.
absl::Status LoadJobData(Job& job, const Notify& notify,
                         const v1::Manifest* checkpoint = nullptr,
                         const GeneratedSamples& generated = nullptr);

// Returns true if the spec left `key` open, and LoadJobData chose it.
bool WasChosen(const Job& job, std::string_view key);

// Returns a checksum of the model's config, the tokenizer and the tokens of
// every source and task. Ranks compare it, because each reads the files for
// itself.
uint32_t ChecksumOfInputs(const Job& job);

}  // namespace traind

#endif  // WORKER_JOB_JOB_H_
