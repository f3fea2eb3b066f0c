#include "worker/push/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <utility>

#include "common/fs/data_names.h"
#include "common/fs/folders.h"
#include "common/http/json.h"
#include "common/job/manifest.h"
#include "common/spec/location.h"
#include "worker/export/model_card.h"
#include "worker/hub/json_file.h"
#include "worker/job/named_model.h"

namespace traind {
namespace {

using Files = std::vector<LocalFile>;

constexpr char kTemplatesFolder[] = "additional_chat_templates";
constexpr char kBaseKey[] = "base_model_name_or_path";

constexpr const char* kModelWeights[] = {
    "model.safetensors",           "model-*-of-*.safetensors",
    "weights-*-of-*.safetensors",  "model.safetensors.index.json",
    "pytorch_model.bin",           "pytorch_model-*-of-*.bin",
    "pytorch_model.bin.index.json"};
constexpr const char* kOtherWeights[] = {"adapter_model.safetensors",
                                         "adapter_model.bin", "*.gguf"};
constexpr const char* kCompanions[] = {
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "merged_base.json",
    "*processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "spiece.model",
    "tekken.json",
    "*.tiktoken",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    "configuration_*.py",
    "modeling_*.py",
    "tokenization_*.py",
    "Modelfile",
    "README.md",
    "LICENSE*",
    "NOTICE*",
    "USE_POLICY.md",
};

bool MatchesAny(const std::string& name,
                std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, name.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0;
  });
}

bool IsWeights(const std::string& name) {
  return IsModelWeights(name) || MatchesAny(name, kOtherWeights);
}

LocalFile* Find(Files& files, const std::string& name) {
  const auto found = std::ranges::find(files, name, &LocalFile::name);
  return found == files.end() ? nullptr : &*found;
}

absl::StatusOr<Files> OpenGguf(const Path& path) {
  const std::string name = path.filename();
  Files files;
  ASSIGN_OR_RETURN(LocalFile file, LocalFile::Open(path, name));
  ASSIGN_OR_RETURN(const std::string magic, file.ReadStart(4));
  if (magic != "GGUF") {
    return BadSpec(path.string(),
                   " is no GGUF file; for another model, name its folder");
  }
  if (!IsSafeRelativeName(name))
    return BadSpec(path.string(), ": the name is not plain text");
  files.push_back(std::move(file));
  // `trainctl export` writes the card beside the file.
  if (const Path beside = Path(path).concat(".md"); Exists(beside)) {
    ASSIGN_OR_RETURN(LocalFile card, LocalFile::Open(beside, kModelCardFile));
    card.is_generated_card = true;
    files.push_back(std::move(card));
  }
  return files;
}

Names NamesIn(const Path& folder) {
  Names names;
  for (const Path& below : {folder, folder / kTemplatesFolder}) {
    for (const Path& path : ListFolder(below)) {
      if (!path.filename().native().starts_with('.') &&
          path != folder / kTemplatesFolder)
        names.push_back(path.lexically_relative(folder));
    }
  }
  return names;
}

absl::StatusOr<Files> OpenFolder(const Ancestor& found, const Notify& notify) {
  const Path& folder = found.model;
  const bool is_checkpoint = folder == found.checkpoint;
  // With an adapter, the other ranks' files of a checkpoint have no tensors.
  const bool skips_shards =
      is_checkpoint && Exists(folder / kAdapterConfigFile);
  const auto is_wanted = [&](const std::string& name) {
    return IsSafeRelativeName(name) &&
           !(skips_shards && IsModelWeights(name)) &&
           (IsWeights(name) || MatchesAny(name, kCompanions));
  };
  Files files;
  Names left_out;
  for (const std::string& name : NamesIn(folder)) {
    if (!is_wanted(name)) {
      left_out.push_back(name);
      continue;
    }
    ASSIGN_OR_RETURN(LocalFile file, LocalFile::Open(folder / name, name));
    files.push_back(std::move(file));
  }
  if (std::ranges::none_of(files, IsWeights, &LocalFile::name)) {
    return Failure(folder.string(),
                   " holds no weights of a model or an adapter, and no "
                   "checkpoint");
  }
  if (!is_checkpoint) {
    if (!left_out.empty())
      notify("Notice: leaving out what is no part of a model: " +
             ListSome(left_out, /*most=*/10));
    return files;
  }
  notify(absl::StrCat("Taking the checkpoint of step ", found.manifest.step()));
  for (const v1::Manifest::File& entry : found.manifest.files()) {
    if (LocalFile* file = Find(files, entry.name())) {
      file->crc32c = entry.crc32c();
    } else if (is_wanted(entry.name())) {
      return Failure((folder / entry.name()).string(), " is missing");
    }
  }
  return files;
}

absl::StatusOr<Json> ReadObject(const LocalFile& file) {
  ASSIGN_OR_RETURN(const std::string text, file.ReadStart(file.bytes));
  return ParseJsonObject(text, file.file.path().string());
}

absl::Status CheckShards(Files& files) {
  for (const LocalFile& file : files) {
    if (!file.name.ends_with(".index.json")) continue;
    ASSIGN_OR_RETURN(const Json index, ReadObject(file));
    for (const Json& shard : At(index, "/weight_map")) {
      if (!shard.is_string() || Find(files, shard) == nullptr) {
        return Failure(file.file.path().string(), " lists ", Serialize(shard),
                       ", which is not among the folder's weights");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status NameBase(const ModelArguments& model, Files& files,
                      const Notify& notify) {
  LocalFile* file = Find(files, kAdapterConfigFile);
  if (file == nullptr) {
    return model.base.empty()
               ? absl::OkStatus()
               : BadSpec("--base: ", model.name, " is no adapter");
  }
  ASSIGN_OR_RETURN(Json config, ReadObject(*file));
  if (model.base.empty()) {
    const Json& base = Member(config, kBaseKey);
    if (base.is_string() &&
        !Location::Parse(base.get<std::string>()).is_hub_id()) {
      notify(absl::StrCat("Warning: the adapter's base is the folder ",
                          Serialize(base),
                          ", which others lack; give its hub id with --base"));
    }
    return absl::OkStatus();
  }
  if (!Location::Parse(model.base).is_hub_id())
    return BadSpec("--base: expected a hub id, such as USER/MODEL");
  if (std::exchange(config[kBaseKey], model.base) == model.base)
    return absl::OkStatus();
  config["revision"] = nullptr;
  ASSIGN_OR_RETURN(*file, LocalFile::OfText(config.dump(2) + "\n", file->name));
  return absl::OkStatus();
}

// A base that is a folder is published without the folders above it.
absl::Status HideFolders(Files& files) {
  for (const char* name : {kAdapterConfigFile, "merged_base.json"}) {
    LocalFile* file = Find(files, name);
    if (file == nullptr) continue;
    ASSIGN_OR_RETURN(Json config, ReadObject(*file));
    const std::string base = TextAt(config, "/base_model_name_or_path");
    if (PublicName(base) == base) continue;
    config[kBaseKey] = "./" + PublicName(base);
    ASSIGN_OR_RETURN(*file, LocalFile::OfText(config.dump(2) + "\n", name));
  }
  return absl::OkStatus();
}

absl::Status AddCard(const Ancestor& found, const std::string& base,
                     const v1::Summary* summary, Files& files) {
  if (found.manifest_folder.empty() || Find(files, kModelCardFile) != nullptr)
    return absl::OkStatus();
  v1::Manifest manifest = found.manifest;
  v1::ModelSpec& model = *manifest.mutable_spec()->mutable_model();
  if (!base.empty() && base != model.from()) {
    model.set_from(base);
    model.clear_revision();
  }
  // A checkpoint's folder has no summary, so its card claims no results.
  const std::string text = ModelCard(
      manifest,
      summary != nullptr ? *summary
                         : ReadSummary(OutputFolder(found.manifest_folder)),
      /*is_adapter=*/Find(files, kAdapterConfigFile) != nullptr);
  ASSIGN_OR_RETURN(LocalFile card, LocalFile::OfText(text, kModelCardFile));
  card.is_generated_card = true;
  files.push_back(std::move(card));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Files> SelectFiles(const ModelArguments& model,
                                  const v1::Summary* summary,
                                  const Notify& notify) {
  if (Exists(model.name) && !IsFolder(model.name)) {
    if (!model.checkpoint.empty())
      return BadSpec("--checkpoint: ", model.name, " is a file, and no job");
    ASSIGN_OR_RETURN(Files files, OpenGguf(model.name));
    RETURN_IF_ERROR(NameBase(model, files, notify));
    return files;
  }
  ASSIGN_OR_RETURN(const std::optional<Ancestor> found,
                   FindNamedModel(model.name, model.checkpoint));
  if (!found) {
    return absl::NotFoundError(absl::StrCat(
        model.name, ": no such folder or file; only a local model is pushed"));
  }
  ASSIGN_OR_RETURN(Files files, OpenFolder(*found, notify));
  RETURN_IF_ERROR(CheckShards(files));
  RETURN_IF_ERROR(NameBase(model, files, notify));
  RETURN_IF_ERROR(HideFolders(files));
  RETURN_IF_ERROR(AddCard(*found, model.base, summary, files));
  return files;
}

bool IsModelWeights(const std::string& name) {
  return MatchesAny(name, kModelWeights);
}

}  // namespace traind
