// Translates between the names of a model's parameters, which are those that
// Transformers 5 has in memory, and the names that published files have.
#ifndef WORKER_MODEL_STORED_NAMES_H_
#define WORKER_MODEL_STORED_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "worker/model/config/architecture.h"
#include "worker/model/safetensors.h"

namespace traind {

std::string ParameterNameOf(const ModuleNames& names, std::string stored);
std::string ExportedNameOf(const ModuleNames& names, std::string parameter);

// Returns the second name of an adapter's tensor, if the model has one.
// Transformers loads a multimodal Qwen3.5 under either of two classes, and PEFT
// passes over tensors that have the other's names.
std::optional<std::string> AdapterAliasOf(const Architecture& model,
                                          const std::string& tensor);

// Leaves only the text model's tensors, under the parameters' names. Returns
// the others, such as a vision tower's.
StoredTensors KeepTextModel(const ModuleNames& names, StoredTensors& tensors);

// Returns the names of the matrices that make up a weight of `experts` experts,
// in their order in memory, for files that store each expert apart. It returns
// none for any other parameter.
std::vector<std::string> ExpertMatrixNames(const ModuleNames& names,
                                           const std::string& parameter,
                                           int64_t experts);

}  // namespace traind

#endif  // WORKER_MODEL_STORED_NAMES_H_
