#include "worker/model/vocabulary.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "common/job/output_folder.h"
#include "worker/hub/json_file.h"
#include "worker/model/stored_names.h"

namespace traind {
namespace {

constexpr char kTied[] = "tie_word_embeddings";

void SetInConfig(const std::string& key, const Json& value,
                 ModelSource& model) {
  std::string& text = model.export_files.at(kConfigFile);
  Json config = Json::parse(text);
  const bool multimodal = model.architecture.multimodal;
  if (multimodal) config["text_config"][key] = value;
  if (!multimodal || key == kTied) config[key] = value;
  text = config.dump(2) + "\n";
}

void Grow(int64_t rows, ModelSource& model) {
  model.architecture.vocab_size = rows;
  SetInConfig("vocab_size", rows, model);
}

// An adapter that was trained with added tokens has rows that its base lacks.
absl::Status GrowForAdapter(ModelSource& model) {
  const Architecture& architecture = model.architecture;
  for (const std::string& table :
       {architecture.names.Embedding(), architecture.names.head}) {
    const auto saved = model.adapter->tensors.find(
        architecture.SavedTensorName(table + ".weight"));
    if (saved == model.adapter->tensors.end()) continue;
    const std::vector<int64_t>& shape = saved->second.shape;
    if (shape.size() == 2 && shape[1] == architecture.hidden_size &&
        shape[0] > architecture.vocab_size)
      Grow(shape[0], model);
  }
  const int64_t rows = model.architecture.vocab_size;
  std::set<int32_t> beyond;
  for (const auto& [module, ids] : model.adapter->token_indices) {
    for (const int32_t id : ids) {
      if (id >= rows) beyond.insert(id);
    }
  }
  if (beyond.empty()) return absl::OkStatus();
  if (*beyond.rbegin() + 1LL != rows + std::ssize(beyond)) {
    return Failure("model.from: the adapter has a row for the token id ",
                   *beyond.rbegin(), ", and its base model's vocab_size is ",
                   rows, "; name the base that it was trained on");
  }
  Grow(rows + std::ssize(beyond), model);
  return absl::OkStatus();
}

// Returns the ids of the tokens, and of every row that it adds.
absl::StatusOr<std::vector<int32_t>> AddTokensAndRows(const v1::ModelSpec& spec,
                                                      ModelSource& model) {
  ASSIGN_OR_RETURN(
      std::vector<int32_t> ids,
      AddTokens({spec.add_tokens().begin(), spec.add_tokens().end()},
                model.tokenizer));
  const int64_t rows = model.architecture.vocab_size;
  if (ids.empty() || std::ranges::max(ids) < rows) return ids;
  const int32_t size = model.tokenizer.tokenizer.size();
  for (int32_t id = rows; id < size; ++id) ids.push_back(id);
  Grow(size, model);
  if (model.files != nullptr) {
    model.notices.push_back(absl::StrCat(
        "Notice: model.add_tokens grows the vocabulary from ", rows, " to ",
        size, " rows; the new ones start at the mean of the others"));
  }
  return ids;
}

std::vector<int32_t> WithRest(std::vector<int32_t> first,
                              std::set<int32_t> rest) {
  for (const int32_t id : first) rest.erase(id);
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

// Derives the rows of the stored adapter and of the job's, which depend on
// whether the head is tied.
absl::Status PlaceRows(ModelSource& model) {
  Architecture& architecture = model.architecture;
  Lora stored;
  if (model.adapter) {
    RETURN_IF_ERROR(
        Annotate(PlaceTokenRows(architecture, *model.adapter), "model.from"));
    stored = model.adapter->lora;
  }
  if (!architecture.frozen) return absl::OkStatus();
  Lora& lora = architecture.lora;
  if (!architecture.SavesEmbedding())
    lora.embedding_rows = WithRest(stored.embedding_rows, model.trained_tokens);
  if (!architecture.tied_head && !architecture.SavesHead())
    lora.head_rows = WithRest(stored.head_rows, model.trained_tokens);
  return absl::OkStatus();
}

absl::Status Untie(ModelSource& model) {
  model.architecture.tied_head = false;
  SetInConfig(kTied, false, model);
  model.notices.push_back(absl::StrCat(
      "Notice: the model's config has ", kTied,
      ", but its stored head differs from its embeddings; the two stay apart, "
      "and the exported config says so"));
  return PlaceRows(model);
}

// PEFT gives a saved table a copy of its own, whether or not it is tied.
void UntieSavedTables(ModelSource& model) {
  Architecture adapted = model.architecture;
  if (model.adapter) adapted.lora = model.adapter->lora;
  if (!adapted.tied_head || !(adapted.SavesEmbedding() || adapted.SavesHead()))
    return;
  model.architecture.tied_head = false;
  model.stored_head_is_tied = true;
  SetInConfig(kTied, false, model);
  if (!adapted.frozen) return;
  model.notices.emplace_back(
      "Notice: the model's head is tied to its embeddings, and "
      "model.lora.modules_to_save unties them, as in PEFT; a merged model has "
      "both tables");
}

// Fails if the job needs token rows that its saved tables rule out.
absl::Status CheckRoomForRows(const v1::ModelSpec& spec,
                              const ModelSource& model) {
  if (TakesTokenRows(model)) return absl::OkStatus();
  const bool lists_ids = !spec.lora().trainable_token_indices().empty();
  if (model.architecture.SavesEmbedding()) {
    if (!lists_ids) return absl::OkStatus();
    return BadSpec(
        "model.lora.trainable_token_indices: modules_to_save already trains "
        "all rows of the embeddings and the head; leave one of the two keys "
        "out");
  }
  if (!lists_ids && spec.add_tokens().empty()) return absl::OkStatus();
  return BadSpec(
      lists_ids ? "model.lora.trainable_token_indices" : "model.add_tokens",
      ": PEFT cannot train rows of the embeddings beside a saved head that is "
      "tied to them; add ",
      model.architecture.names.token_embedding,
      " to model.lora.modules_to_save, or take out ", kHeadModule);
}

}  // namespace

bool TakesTokenRows(const ModelSource& model) {
  const Architecture& architecture = model.architecture;
  return !architecture.SavesHead() ||
         !(architecture.SavesEmbedding() || model.stored_head_is_tied);
}

absl::Status FitVocabulary(const v1::ModelSpec& spec, ModelSource& model) {
  UntieSavedTables(model);
  RETURN_IF_ERROR(CheckRoomForRows(spec, model));
  model.stored_vocab_size = model.architecture.vocab_size;
  if (model.adapter) RETURN_IF_ERROR(GrowForAdapter(model));
  ASSIGN_OR_RETURN(std::vector<int32_t> ids,
                   Annotate(AddTokensAndRows(spec, model), "model.add_tokens"));
  if (!spec.has_lora() || !TakesTokenRows(model)) return PlaceRows(model);
  const auto& given = spec.lora().trainable_token_indices();
  ids.insert(ids.end(), given.begin(), given.end());
  return TrainTokenRows(ids, model);
}

absl::Status TrainTokenRows(std::span<const int32_t> ids, ModelSource& model) {
  const int64_t rows = model.architecture.vocab_size;
  for (const int32_t id : ids) {
    if (id < 0 || id >= rows) {
      return BadSpec("model.lora.trainable_token_indices: has ", id,
                     ", and the model's vocab_size is ", rows);
    }
    model.trained_tokens.insert(id);
  }
  return PlaceRows(model);
}

absl::Status UntieDifferingHead(const StoredTensors& weights,
                                ModelSource& model) {
  if (!model.architecture.tied_head) return absl::OkStatus();
  const auto find = [&](const std::string& module, const std::string& other) {
    const auto found = weights.find(module + ".weight");
    return found != weights.end() ? found : weights.find(other + ".weight");
  };
  const ModuleNames& names = model.architecture.names;
  const auto embedding = find(names.Embedding(), names.token_embedding);
  const auto head = find(names.head, kHeadModule);
  if (embedding == weights.end() || head == weights.end())
    return absl::OkStatus();
  const bool same = embedding->second.bytes == head->second.bytes;
  embedding->second.ReleasePages();
  head->second.ReleasePages();
  return same ? absl::OkStatus() : Untie(model);
}

absl::Status UntieListedHead(ModelSource& model) {
  const Architecture& architecture = model.architecture;
  if (!architecture.tied_head || !architecture.multimodal ||
      Json::parse(model.export_files.at(kConfigFile)).contains(kTied))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<Path> path,
                   model.files->Find(kIndexFile));
  if (!path) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json index, ReadJsonObject(*path));
  const std::string head =
      ExportedNameOf(architecture.names, architecture.names.head + ".weight");
  return Member(index, "weight_map").contains(head) ? Untie(model)
                                                    : absl::OkStatus();
}

absl::Status UntieAsInCheckpoint(const Path& folder, ModelSource& model) {
  if (!model.architecture.tied_head || !Exists(folder / kConfigFile))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json config, ReadJsonObject(folder / kConfigFile));
  return Member(config, kTied) == false ? Untie(model) : absl::OkStatus();
}

}  // namespace traind
