// Chooses the files that `trainctl push` uploads.
#ifndef WORKER_PUSH_SELECTION_H_
#define WORKER_PUSH_SELECTION_H_

#include <vector>

#include "common/base/status.h"
#include "common/cli/model_arguments.h"
#include "traind/v1/job.pb.h"
#include "worker/hub/model_files.h"
#include "worker/push/local_file.h"

namespace traind {

// Opens the weights of the named model, and the files that go with them. Only
// known names are taken, because a folder may also hold data and secrets. It
// adds a card if traind trained the model and the folder has none. The card
// has the results of `summary`, or if that is null, of the job's summary.json.
absl::StatusOr<std::vector<LocalFile>> SelectFiles(const ModelArguments& model,
                                                   const v1::Summary* summary,
                                                   const Notify& notify);

// Returns true for the name of a shard or an index of a whole model's weights.
bool IsModelWeights(const std::string& name);

}  // namespace traind

#endif  // WORKER_PUSH_SELECTION_H_
