// Reads and writes LoRA adapters in PEFT's format.
#ifndef WORKER_MODEL_ADAPTER_H_
#define WORKER_MODEL_ADAPTER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/hub/model_files.h"
#include "worker/model/config/architecture.h"
#include "worker/model/safetensors.h"

namespace traind {

// An adapter that PEFT or traind has saved.
struct Adapter {
  // Has no modules until FindTargets, and no rows until PlaceTokenRows.
  Lora lora;
  // Is `trainable_token_indices`, by the end of a module's name. The key is
  // empty for a plain list, which applies to the embeddings.
  std::map<std::string, std::vector<int32_t>> token_indices;
  StoredTensors tensors;
  std::vector<std::string> target_parameters;
  // These two are as in its config.
  std::vector<std::string> modules_to_save;
  bool ensure_weight_tying = false;
  // Names the base model. It is usable only as a hub id or an absolute path.
  std::string base;
  std::string base_revision;
  // Is true if traind trained it on a base in NF4.
  bool trained_in_nf4 = false;
};

// Fails, and names the option, if the adapter is more than LoRA, rsLoRA,
// trainable tokens and saved modules.
absl::StatusOr<Adapter> ReadAdapter(ModelFiles& files);

// Sets the rows of `adapter.lora` from its `token_indices`.
absl::Status PlaceTokenRows(const Architecture& model, Adapter& adapter);

// Returns the model's adapter for a completed `spec`.
absl::StatusOr<Lora> ChooseLora(const Architecture& model,
                                const v1::LoraSpec& spec);

// Gives each key that `spec` leaves open the value of the `stored` adapter.
void InheritLora(const Architecture& model, const Lora& stored,
                 v1::LoraSpec& spec);
// Fails unless a job on `model` can go on training `stored`.
absl::Status CheckSameLora(const Architecture& model, const Lora& stored);
// Gives a stored adapter's tensors the model's names, and finds its modules. It
// fails if the adapter is on layers that cannot have one.
absl::Status FindTargets(const Architecture& model, Adapter& adapter);
// Returns the adapter as a spec's `model.lora` would describe it.
std::string FormatLora(const Architecture& model, const Lora& lora);

// Returns the text of the adapter_config.json of a model with an adapter.
std::string AdapterConfig(const Architecture& model, const ModelFiles& base);

}  // namespace traind

#endif  // WORKER_MODEL_ADAPTER_H_
