// Moves parameters' values in and out.
#ifndef WORKER_MODEL_WEIGHTS_H_
#define WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <map>
#include <string>

#include "common/file.h"
#include "common/status.h"
#include "worker/model/architecture.h"
#include "worker/model/parameters.h"
#include "worker/model/safetensors.h"

namespace traind {

// A tensor's values depend on the seed and its name alone.
void InitializeWeights(const Parameters& parameters, uint64_t seed);

// Names a tensor that is missing, misshapen, or has no place in the model.
absl::Status LoadWeights(const Parameters& parameters, const ModuleNames& names,
                         StoredTensors stored);

// Writes the weights (fp32 or bf16) and `other_files` as a folder that
// Transformers loads. It appears whole or not at all.
absl::Status ExportModel(const NamedTensors& weights,
                         const std::map<std::string, std::string>& other_files,
                         const Path& folder);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHTS_H_
