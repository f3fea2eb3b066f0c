// Opens a model that a command line names.
#ifndef WORKER_JOB_NAMED_MODEL_H_
#define WORKER_JOB_NAMED_MODEL_H_

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/cli/model_arguments.h"
#include "common/job/ancestor.h"
#include "worker/model/model_source.h"

namespace traind {

// Returns the folder of the model that `name` stands for, with what traind
// recorded about its training. For a job that has not finished, that is the
// newest checkpoint. It returns nothing if `name` is a hub id or a URL. A
// folder wins over a hub model of the same name. `checkpoint` is the value of
// --checkpoint.
absl::StatusOr<std::optional<Ancestor>> FindNamedModel(
    const std::string& name, const std::string& checkpoint = "");

// Opens the model for reading: it is frozen, and an adapter stays beside its
// base. No weights are fetched yet.
absl::StatusOr<ModelSource> OpenNamedModel(const ModelArguments& arguments,
                                           const Notify& notify);

}  // namespace traind

#endif  // WORKER_JOB_NAMED_MODEL_H_
