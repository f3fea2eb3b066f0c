// Fits a model's embeddings and head to its tokens: how many rows they have,
// whether they are one table, and which rows train under LoRA.
#ifndef WORKER_MODEL_VOCABULARY_H_
#define WORKER_MODEL_VOCABULARY_H_

#include <cstdint>
#include <span>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/model/model_source.h"

namespace traind {

// Applies the adapter's rows and tables, `add_tokens` and
// `lora.trainable_token_indices` to the tokenizer, the architecture and the
// exported config.
absl::Status FitVocabulary(const v1::ModelSpec& spec, ModelSource& model);

// Returns false if the job's `modules_to_save` leave no room for token rows.
bool TakesTokenRows(const ModelSource& model);

// Makes the job's adapter train these tokens' rows too, in the embeddings and
// in the head. The rows of an adapter that the job starts from stay first.
absl::Status TrainTokenRows(std::span<const int32_t> ids, ModelSource& model);

// If the config ties the head but `weights` hold one that differs from the
// embeddings, this unties it, as Transformers does.
absl::Status UntieDifferingHead(const StoredTensors& weights,
                                ModelSource& model);
// Does the same for a job that resumes without the model's weights, by the
// config in its checkpoint's folder.
absl::Status UntieAsInCheckpoint(const Path& folder, ModelSource& model);

// Serves a pretrained model whose weights are not at hand. It unties the head
// if that is tied only by a multimodal class's default, and the index of the
// weights lists one, as for most Mistral 3 models.
absl::Status UntieListedHead(ModelSource& model);

}  // namespace traind

#endif  // WORKER_MODEL_VOCABULARY_H_
