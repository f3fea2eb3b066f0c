// Moves parameters' values in and out.
#ifndef WORKER_MODEL_WEIGHTS_H_
#define WORKER_MODEL_WEIGHTS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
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

// Gives the bytes of a safetensors file of the weights, which are fp32 or bf16.
absl::Status WriteWeights(
    const NamedTensors& weights,
    absl::FunctionRef<absl::Status(std::string_view)> sink);

// Writes the weights and `other_files` as a folder that Transformers loads. It
// appears whole or not at all, from `staging`, whose parent must exist.
absl::Status ExportModel(const NamedTensors& weights,
                         const std::map<std::string, std::string>& other_files,
                         const Path& staging, const Path& folder);

}  // namespace traind

#endif  // WORKER_MODEL_WEIGHTS_H_
