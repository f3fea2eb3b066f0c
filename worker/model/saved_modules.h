// Resolves PEFT's `modules_to_save`, which names the modules of which an
// adapter trains a whole copy.
#ifndef WORKER_MODEL_SAVED_MODULES_H_
#define WORKER_MODEL_SAVED_MODULES_H_

#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/model/config/architecture.h"

namespace traind {

// Returns Lora::modules_to_save for these ends of modules' names. As in PEFT,
// one that fits no module selects nothing.
std::set<std::string> SelectSavedModules(const Architecture& model,
                                         const std::vector<std::string>& ends);

// Fails unless each of the ends fits a module.
absl::Status CheckSavedModules(const Architecture& model,
                               const std::vector<std::string>& ends);

// Returns names that are as short as selects `saved` and no other modules.
std::vector<std::string> ShortenSavedModules(
    const Architecture& model, const std::set<std::string>& saved);

}  // namespace traind

#endif  // WORKER_MODEL_SAVED_MODULES_H_
