#ifndef WORKER_MODEL_MODEL_SOURCE_H_
#define WORKER_MODEL_MODEL_SOURCE_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/hub/model_files.h"
#include "worker/model/adapter.h"
#include "worker/model/config/architecture.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

inline constexpr char kGenerationConfigFile[] = "generation_config.json";

// Contents by name.
using TextFiles = std::map<std::string, std::string>;

// All that a spec's `model` names.
struct ModelSource {
  // Downloads and maps `weights`, and corrects `weight_type` by them.
  absl::Status FetchWeights();

  // What goes beside weights of this `output.dtype`, and beside the adapter.
  TextFiles ModelCompanions(std::string_view dtype) const;
  TextFiles AdapterCompanions() const;

  Architecture architecture;
  ModelTokenizer tokenizer;
  // Where the weights are; null for fresh ones.
  std::unique_ptr<ModelFiles> files;
  StoredTensors weights;
  // As `output.dtype` has it.
  std::string weight_type = "fp32";
  // If the spec names one; `files` are then its base's. An architecture with
  // LoRA goes on from it, and one without has it merged into the weights.
  std::optional<Adapter> adapter;
  // Of what the spec names, if that is on the hub.
  std::string commit;
  // The configs and the tokenizer.
  TextFiles export_files;
  // Of a published config.json as it was read; 0 for fresh weights. Another
  // tokenizer shows in the data's hashes.
  uint32_t checksum = 0;
};

// For the model under an adapter.
struct BaseOptions {
  // In place of those that it names.
  std::string reference;
  std::string revision;
  // Where it may lie; anywhere if null.
  const v1::PathRules* rules = nullptr;
};

// It leaves the weights where they are.
absl::StatusOr<ModelSource> OpenModel(const v1::ModelSpec& spec,
                                      const Notify& notify,
                                      const BaseOptions& base = {});

// Has the export carry this chat template, and stop at these tokens too.
absl::Status ExportChatTemplate(const std::string& jinja,
                                const std::vector<int32_t>& stop_tokens,
                                ModelSource& model);

}  // namespace traind

#endif  // WORKER_MODEL_MODEL_SOURCE_H_
