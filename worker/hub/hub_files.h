#ifndef WORKER_HUB_HUB_FILES_H_
#define WORKER_HUB_HUB_FILES_H_

#include <memory>
#include <string>

#include "worker/hub/model_files.h"

namespace traind {

// Shares huggingface_hub's cache, so that nothing is downloaded twice, and
// follows its environment variables.
absl::StatusOr<std::unique_ptr<ModelFiles>> OpenOnHub(
    const std::string& id, const std::string& revision, const Notify& notify);

}  // namespace traind

#endif  // WORKER_HUB_HUB_FILES_H_
