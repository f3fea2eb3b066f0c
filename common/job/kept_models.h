// Keeps the models of other jobs that a job needs after its start: the base of
// its adapter, its reference and its teacher. Those jobs may prune a checkpoint
// or replace their result at any time. Hard links outlive both, and take no
// room until then.
#ifndef COMMON_JOB_KEPT_MODELS_H_
#define COMMON_JOB_KEPT_MODELS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// These name a model's folder in `kept_models/`. A base is named by its path,
// so that an adapter whose config is edited gets the base that it names.
inline constexpr char kKeptStart[] = "start";
inline constexpr char kKeptTeacher[] = "teacher";
std::string NameOfKeptBase(const std::string& path);

// Replaces `kept_models/` with links to those of the named `models` that lie in
// some job's output folder. The folder appears whole, through the attempt's
// `staging` folder. It returns a warning for each model that cannot be linked.
absl::StatusOr<std::vector<std::string>> KeepModels(
    const std::map<std::string, Path>& models, const OutputFolder& output,
    const Path& staging);

// Returns the kept model of this name, unless `original` still has its weights.
// `original` may be empty, and `rules` may be null.
std::optional<Path> FindKeptModel(const OutputFolder& output,
                                  const std::string& name, const Path& original,
                                  const v1::PathRules* rules);

}  // namespace traind

#endif  // COMMON_JOB_KEPT_MODELS_H_
