#include "worker/model/model_source.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/fs/git_lfs.h"
#include "common/job/kept_inputs.h"
#include "common/job/kept_models.h"
#include "common/job/output_folder.h"
#include "common/job/path_rules.h"
#include "common/spec/location.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/s3_url.h"
#include "common/spec/spec.h"
#include "worker/hub/json_file.h"
#include "worker/model/bitsandbytes.h"
#include "worker/model/config/config_reader.h"
#include "worker/model/families/families.h"
#include "worker/model/stored_names.h"
#include "worker/model/vocabulary.h"

namespace traind {
namespace {

// As `output.dtype`, a config and safetensors name them.
constexpr struct {
  std::string_view spec, config, stored;
} kWeightTypes[] = {{"fp32", "float32", "F32"},
                    {"bf16", "bfloat16", "BF16"},
                    {"fp16", "float16", "F16"}};

// So that no count of elements or bytes overflows.
constexpr double kMostWeights = 1e14;

// A published config has many keys that mean nothing to training, but in one
// written by hand an unknown key is a mistake.
absl::Status RefuseUnknownKeys(const Json& config,
                               std::set<std::string> known) {
  known.insert({"architectures", "bos_token_id", "dtype", "eos_token_id",
                "n_ctx", "pad_token_id", "pretraining_tp", "torch_dtype",
                "transformers_version", "use_cache"});
  for (const auto& [key, value] : config.items()) {
    if (known.contains(key)) continue;
    return BadSpec(key, ": unknown key; ",
                   SuggestFrom(key, {known.begin(), known.end()}));
  }
  return absl::OkStatus();
}

// Also readies `config` for the export.
absl::StatusOr<Architecture> Describe(Json& config, bool hand_written,
                                      std::vector<std::string>& notices) {
  ConfigReader reader(config);
  const std::string type = reader.Text("model_type", "");
  std::vector<std::string> types;
  for (const Family& family : kFamilies) {
    types.emplace_back(family.model_type);
    if (type != family.model_type) continue;
    reader.Require(!hand_written || !reader.Has("quantization_config"),
                   "quantization_config", "fresh weights cannot be quantised");
    reader.RequireFlag("is_causal", true);
    Architecture architecture = family.describe(reader);
    if (hand_written && architecture.multimodal) {
      RETURN_IF_ERROR(reader.status());
      return BadSpec(
          "model_type: fresh weights can only be those of a text model; give "
          "the keys and the type of its text_config");
    }
    if (hand_written) {
      RETURN_IF_ERROR(RefuseUnknownKeys(config, reader.known_keys()));
    }
    RETURN_IF_ERROR(reader.status());
    if (architecture.CountMatrixWeights() > kMostWeights)
      return BadSpec("hidden_size: the model is too large");
    ReadQuantizationConfig(reader, architecture);
    RETURN_IF_ERROR(reader.status());
    // An exported model is never in 4 bits.
    config.erase("quantization_config");
    config["architectures"] = {family.transformers_class};
    // It names code that the export will not have.
    config.erase("auto_map");
    for (const std::string& key : reader.ignored()) {
      notices.push_back(absl::StrCat(
          "Notice: ", key,
          " in the model's config has no effect, as in Transformers"));
    }
    return architecture;
  }
  return BadSpec("model_type: '", type,
                 "' is not supported; the known ones are ",
                 absl::StrJoin(types, ", "));
}

absl::Status OpenFresh(const v1::ModelSpec& spec, Json& config,
                       ModelSource& model) {
  config = Json::parse(ToJson(spec.config()));
  config.emplace("vocab_size", model.tokenizer.tokenizer.size());
  config.emplace("bos_token_id", model.tokenizer.end_token);
  config.emplace("eos_token_id", model.tokenizer.end_token);
  const absl::StatusOr<Architecture> described =
      Describe(config, /*hand_written=*/true, model.notices);
  if (!described.ok()) {
    return BadSpec("model.config.", described.status().message());
  }
  model.architecture = *described;
  return absl::OkStatus();
}

// It looks only in a folder, and downloads nothing.
bool HasFile(const ModelFiles& files, const char* name) {
  return files.commit().empty() && Exists(Path(files.reference()) / name);
}

bool HasWeights(const ModelFiles& files) {
  return HasFile(files, kWeightsFile) || HasFile(files, kIndexFile);
}

absl::StatusOr<std::unique_ptr<ModelFiles>> OpenBase(const Adapter& adapter,
                                                     const ModelFiles& own,
                                                     const BaseOptions& options,
                                                     const Notify& notify) {
  if (!options.reference.empty())
    return ModelFiles::Open(options.reference, notify);
  if (HasWeights(own)) return ModelFiles::Open(own.reference(), notify);
  const Location base = Location::Parse(adapter.base);
  if (!IsOneLine(adapter.base) ||
      (!base.is_absolute_path() && !base.is_hub_id() &&
       !IsS3Url(adapter.base))) {
    return Failure(
        "base_model_name_or_path in ", kAdapterConfigFile,
        " must be a hub id, an s3:// URL or an absolute path, and is '",
        adapter.base, "'; edit it, or give `generate` a --base");
  }
  if (IsS3Url(adapter.base))
    RETURN_IF_ERROR(S3Url::Parse(adapter.base).status());
  const std::string reference =
      FindKeptModel(KeeperOf(own.reference()), NameOfKeptBase(adapter.base),
                    adapter.base, options.rules)
          .value_or(FindKeptBase(own.reference(), adapter.base, options.rules)
                        .value_or(adapter.base));
  if (options.rules != nullptr) {
    v1::JobSpec spec;
    spec.mutable_model()->set_from(reference);
    RETURN_IF_ERROR(CheckSpecPaths(*options.rules, spec));
  }
  return ModelFiles::Open(
      reference, notify,
      options.revision.empty() ? adapter.base_revision : options.revision);
}

// Returns the adapter's files, if the spec names one.
absl::StatusOr<std::unique_ptr<ModelFiles>> OpenFiles(const v1::ModelSpec& spec,
                                                      const BaseOptions& base,
                                                      const Notify& notify,
                                                      ModelSource& model) {
  ASSIGN_OR_RETURN(model.files,
                   ModelFiles::Open(spec.from(), notify, spec.revision()));
  model.commit = model.files->commit();
  ASSIGN_OR_RETURN(const auto adapter_config,
                   model.files->Find(kAdapterConfigFile));
  if (!adapter_config) return nullptr;
  std::unique_ptr<ModelFiles> own = std::move(model.files);
  ASSIGN_OR_RETURN(model.adapter, ReadAdapter(*own));
  ASSIGN_OR_RETURN(model.files,
                   Annotate(OpenBase(*model.adapter, *own, base, notify),
                            "the adapter's base model"));
  return own;
}

absl::Status OpenPretrained(const v1::ModelSpec& spec, const BaseOptions& base,
                            const Notify& notify, bool first_reader,
                            Json& config, ModelSource& model) {
  ASSIGN_OR_RETURN(const std::unique_ptr<ModelFiles> adapter_files,
                   OpenFiles(spec, base, notify, model));
  const auto owner_of = [&](const char* name) -> absl::StatusOr<ModelFiles*> {
    if (adapter_files == nullptr) return model.files.get();
    ASSIGN_OR_RETURN(const auto own, adapter_files->Find(name));
    return own ? adapter_files.get() : model.files.get();
  };
  ASSIGN_OR_RETURN(const Path path, model.files->Require(kConfigFile));
  ASSIGN_OR_RETURN(const std::string text, ReadUnlessLfsPointer(path));
  ASSIGN_OR_RETURN(config, ParseJsonObject(text, path.string()));
  model.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(config.dump()));
  ASSIGN_OR_RETURN(
      model.architecture,
      Annotate(Describe(config, /*hand_written=*/false, model.notices),
               path.string()));
  // The error then comes before any data is read.
  if (!HasWeights(*model.files) &&
      (HasFile(*model.files, "pytorch_model.bin") ||
       HasFile(*model.files, "pytorch_model.bin.index.json")))
    return ReadWeights(*model.files).status();
  if (model.adapter)
    RETURN_IF_ERROR(FindTargets(model.architecture, *model.adapter));
  ConfigReader reader(config);
  const std::string dtype = reader.Text(
      "dtype",
      reader.Text("torch_dtype", reader.Text("text_config.dtype", "")));
  for (const auto& type : kWeightTypes) {
    if (type.config == dtype) model.weight_type = type.spec;
  }
  if (spec.tokenizer().empty()) {
    ASSIGN_OR_RETURN(ModelFiles * owner, owner_of("tokenizer.json"));
    const std::optional<int64_t> end_token =
        reader.TokenId(reader.Has("eos_token_id") ? "eos_token_id"
                                                  : "text_config.eos_token_id");
    ASSIGN_OR_RETURN(model.tokenizer,
                     LoadTokenizer(*owner, end_token, first_reader));
  }
  std::vector<const char*> copied = {kGenerationConfigFile};
  if (model.architecture.multimodal) {
    copied.insert(copied.end(),
                  {"preprocessor_config.json", "processor_config.json",
                   "video_preprocessor_config.json"});
  }
  for (const char* name : copied) {
    ASSIGN_OR_RETURN(ModelFiles * owner, owner_of(name));
    ASSIGN_OR_RETURN(const auto found, owner->Find(name));
    if (!found) continue;
    ASSIGN_OR_RETURN(model.export_files[name], ReadUnlessLfsPointer(*found));
  }
  return absl::OkStatus();
}

absl::Status CheckTiedHead(ModelSource& model) {
  if (!HasWeights(*model.files)) return UntieListedHead(model);
  absl::StatusOr<StoredTensors> weights = ReadWeights(*model.files);
  // FetchWeights reports a fault, if the job needs these weights at all.
  if (!weights.ok()) return UntieListedHead(model);
  KeepTextModel(model.architecture.names, *weights);
  return UntieDifferingHead(*weights, model);
}

// Applies `model.quantize`, unless the checkpoint is in 4 bits already.
absl::Status ApplyQuantize(const v1::ModelSpec& spec, ModelSource& model) {
  std::optional<Quantization>& quantization = model.architecture.quantization;
  model.stored_in_4_bits = quantization.has_value();
  if (spec.quantize().empty()) return absl::OkStatus();
  if (!quantization)
    quantization = {.modules = model.architecture.Quantizable()};
  if (quantization->type == kernels::QuantType::kNf4) return absl::OkStatus();
  return BadSpec(
      "model.quantize: is nf4, and the checkpoint is in fp4; leave the key out "
      "to train on it as it is");
}

absl::Status ApplyLora(const v1::LoraSpec& given, ModelSource& model) {
  Architecture& architecture = model.architecture;
  v1::LoraSpec& spec = model.lora_spec = given;
  if (model.adapter) InheritLora(architecture, model.adapter->lora, spec);
  FillLora(spec);
  ASSIGN_OR_RETURN(architecture.lora, ChooseLora(architecture, spec));
  architecture.frozen = true;
  if (!model.adapter) return absl::OkStatus();
  return CheckSameLora(architecture, model.adapter->lora);
}

}  // namespace

void ModelSource::FreezeIfQuantized() {
  if (!architecture.quantization && adapter && adapter->trained_in_nf4)
    architecture.quantization = {.modules = architecture.Quantizable()};
  if (!architecture.quantization) return;
  architecture.frozen = true;
  if (adapter) architecture.lora = adapter->lora;
}

absl::Status ModelSource::FetchWeights() {
  if (files == nullptr || !weights.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(weights, ReadWeights(*files));
  other_weights = KeepTextModel(architecture.names, weights);
  std::set<std::string_view> types;
  for (const auto& [name, tensor] : weights) {
    if (tensor.shape.size() == 2 && !IsFourBit(name, weights))
      types.insert(tensor.dtype);
  }
  if (stored_in_4_bits) {
    // The config only approximates which projections are in 4 bits.
    std::set<std::string> modules = architecture.Quantizable();
    std::erase_if(modules, [&](const std::string& module) {
      const std::vector<std::string> experts =
          ExpertMatrixNames(architecture.names, module, 1);
      // Transformers leaves fused experts in 16 bits, but they are most of the
      // model, so they are rounded as they load.
      if (!experts.empty() && !IsFourBit(experts[0], weights))
        return architecture.quantization->type != kernels::QuantType::kNf4;
      const std::string name =
          experts.empty() ? module + ".weight" : experts[0];
      return !IsFourBit(name, weights) &&
             !IsFourBit(name.substr(architecture.names.body.size()), weights);
    });
    if (modules.empty()) {
      return Failure(kConfigFile,
                     " has a quantization_config, but no weight is in 4 bits; "
                     "remove that section, and set model.quantize: nf4 to "
                     "round the weights as they load");
    }
    architecture.quantization.value().modules = std::move(modules);
  }
  weight_type = "fp32";
  for (const auto& type : kWeightTypes) {
    if (types == std::set{type.stored}) weight_type = type.spec;
  }
  // OpenModel has looked at the weights in a folder.
  return HasWeights(*files) ? absl::OkStatus()
                            : UntieDifferingHead(weights, *this);
}

TextFiles ModelSource::ModelCompanions(std::string_view dtype) const {
  TextFiles all = export_files;
  Json config = Json::parse(all[kConfigFile]);
  for (const auto& type : kWeightTypes) {
    if (type.spec != dtype) continue;
    config["dtype"] = config["torch_dtype"] = type.config;
    if (!architecture.multimodal) continue;
    config["text_config"]["dtype"] = type.config;
    config["text_config"].erase("torch_dtype");
  }
  all[kConfigFile] = config.dump(2) + "\n";
  return all;
}

TextFiles ModelSource::AdapterCompanions() const {
  TextFiles all = export_files;
  all.erase(kConfigFile);
  all[kAdapterConfigFile] = AdapterConfig(architecture, *files);
  return all;
}

absl::StatusOr<ModelSource> OpenModel(const v1::ModelSpec& spec,
                                      const Notify& notify,
                                      const BaseOptions& base,
                                      bool first_reader) {
  ModelSource model;
  if (!spec.tokenizer().empty()) {
    ASSIGN_OR_RETURN(
        model.tokenizer,
        Annotate(LoadTokenizer(spec.tokenizer(), notify,
                               spec.tokenizer_revision(), first_reader),
                 "model.tokenizer"));
  }
  Json config;
  RETURN_IF_ERROR(spec.has_config()
                      ? OpenFresh(spec, config, model)
                      : Annotate(OpenPretrained(spec, base, notify,
                                                first_reader, config, model),
                                 "model.from"));
  Architecture& architecture = model.architecture;
  if (spec.has_dropout()) architecture.SetDropout(spec.dropout());
  if (spec.has_router_aux_loss_coef()) {
    if (!architecture.HasExperts())
      return BadSpec("model.router_aux_loss_coef: the model has no experts");
    architecture.router_aux_loss_coef = spec.router_aux_loss_coef();
  }
  RETURN_IF_ERROR(ApplyQuantize(spec, model));
  if (spec.has_lora()) RETURN_IF_ERROR(ApplyLora(spec.lora(), model));
  model.export_files[kConfigFile] = config.dump(2) + "\n";
  if (architecture.tied_head && model.files != nullptr)
    RETURN_IF_ERROR(CheckTiedHead(model));
  RETURN_IF_ERROR(FitVocabulary(spec, model));
  model.export_files.insert(model.tokenizer.files.begin(),
                            model.tokenizer.files.end());
  return model;
}

absl::StatusOr<ModelSource> WithoutModelKey(
    absl::StatusOr<ModelSource> opened) {
  if (opened.ok()) return opened;
  return absl::Status(
      opened.status().code(),
      absl::StripPrefix(opened.status().message(), "model.from: "));
}

void ExportChatTemplate(const std::string& jinja, const std::string& tool_use,
                        ModelSource& model) {
  if (jinja == model.tokenizer.chat_template &&
      (tool_use.empty() || tool_use == model.tokenizer.tool_use_template))
    return;
  TextFiles& files = model.export_files;
  files[kChatTemplateFile] = jinja;
  files.erase(kToolUseTemplateFile);
  if (!tool_use.empty()) files[kToolUseTemplateFile] = tool_use;
  files.erase(kChatTemplateJsonFile);
  // Some servers look only here.
  Json config = Json::parse(files[kTokenizerConfigFile]);
  config["chat_template"] = jinja;
  // With it, Transformers would spell out the template's special tokens.
  config.erase("split_special_tokens");
  files[kTokenizerConfigFile] = config.dump(2) + "\n";
}

absl::Status ExportStopTokens(const std::vector<int32_t>& stop_tokens,
                              ModelSource& model) {
  TextFiles& files = model.export_files;
  if (!files.contains(kGenerationConfigFile)) {
    // Without the file, Transformers takes these from the model's config.
    const Json config = Json::parse(files.at(kConfigFile));
    Json generation = Json::object();
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      const Json& id = Member(config, key);
      if (id.is_number_unsigned()) generation[key] = id;
    }
    files[kGenerationConfigFile] = generation.dump();
  }
  Json ends;
  for (const char* name : {kConfigFile, kGenerationConfigFile}) {
    ASSIGN_OR_RETURN(Json config, ParseJsonObject(files[name], name));
    const Json listed =
        Member(config.contains("eos_token_id") ? config
                                               : Member(config, "text_config"),
               "eos_token_id");
    if (!listed.is_null()) ends = listed;
    if (!ends.is_array())
      ends = ends.is_null() ? Json::array() : Json::array({ends});
    for (const int32_t stop : stop_tokens) {
      if (std::count(ends.begin(), ends.end(), stop) == 0) ends.push_back(stop);
    }
    config["eos_token_id"] = ends.size() == 1 ? ends[0] : ends;
    files[name] = config.dump(2) + "\n";
  }
  return absl::OkStatus();
}

}  // namespace traind
