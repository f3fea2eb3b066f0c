#ifndef WORKER_MODEL_MODEL_SOURCE_H_
#define WORKER_MODEL_MODEL_SOURCE_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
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

// Maps a file's name to its contents.
using TextFiles = std::map<std::string, std::string>;

// Holds all that a spec's `model` names.
struct ModelSource {
  // Downloads and maps `weights`, and corrects `weight_type` by them. The head
  // of a model on the hub may come untied only now. It does nothing for fresh
  // weights, or a second time.
  absl::Status FetchWeights();

  // Readies a model that was opened without `lora` for inference. If its
  // checkpoint is in 4 bits, or its adapter was trained on such weights, it
  // keeps them so and runs the adapter beside them.
  void FreezeIfQuantized();

  // These return the files that go beside weights of this `output.dtype`, and
  // beside the adapter.
  TextFiles ModelCompanions(std::string_view dtype) const;
  TextFiles AdapterCompanions() const;

  Architecture architecture;
  ModelTokenizer tokenizer;
  // Says where the weights are. It is null for fresh weights.
  std::unique_ptr<ModelFiles> files;
  // These hold the text model's tensors, under the parameters' names, and all
  // others, which an export copies.
  StoredTensors weights, other_weights;
  // Is less than the architecture's `vocab_size` if added tokens have grown
  // that.
  int64_t stored_vocab_size = 0;
  // Holds the tokens whose rows a job with LoRA trains, apart from those that
  // only `adapter` lists.
  std::set<int32_t> trained_tokens;
  // Is the stored weights' type, as `output.dtype` would name it.
  std::string weight_type = "fp32";
  // Is true for a bitsandbytes checkpoint.
  bool stored_in_4_bits = false;
  // Is set if the spec names an adapter, and `files` are then its base's. An
  // architecture with LoRA goes on from it, and one without has it merged into
  // the weights.
  std::optional<Adapter> adapter;
  // Is the spec's `lora`, if it has one. Each key that it left open has the
  // value of `adapter`, or else its default.
  v1::LoraSpec lora_spec;
  // Is true if the config ties the head, which has come untied only because an
  // adapter has a copy of one of the two tables. The files may then hold
  // either.
  bool stored_head_is_tied = false;
  // Is the commit of what the spec names, if that is on the hub.
  std::string commit;
  // Holds the configs and the tokenizer's files.
  TextFiles export_files;
  // Is the checksum of config.json as it was read, or 0 for fresh weights. It
  // leaves out the tokenizer, whose changes show in the data's hashes.
  uint32_t checksum = 0;
  // Holds lines for the user about what was changed in the model.
  std::vector<std::string> notices;
};

// Says how to find the model under an adapter.
struct BaseOptions {
  // These two replace those that the adapter names, unless they are empty.
  std::string reference;
  std::string revision;
  // Limits where the model may lie, unless it is null.
  const v1::PathRules* rules = nullptr;
};

// Reads the model's config and tokenizer, but fetches no weights.
// `first_reader` is the result of IsFirstReader.
absl::StatusOr<ModelSource> OpenModel(const v1::ModelSpec& spec,
                                      const Notify& notify,
                                      const BaseOptions& base = {},
                                      bool first_reader = false);

// Takes "model.from: " off an error of OpenModel, for a model that something
// else names.
absl::StatusOr<ModelSource> WithoutModelKey(absl::StatusOr<ModelSource> opened);

// Makes the export carry this chat template. Unless it is the model's own, the
// export then has no other.
void ExportChatTemplate(const std::string& jinja, const std::string& tool_use,
                        ModelSource& model);

// Makes the export stop at these tokens too, by its generation config, which is
// made if the model has none.
absl::Status ExportStopTokens(const std::vector<int32_t>& stop_tokens,
                              ModelSource& model);

}  // namespace traind

#endif  // WORKER_MODEL_MODEL_SOURCE_H_
