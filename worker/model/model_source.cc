#include "worker/model/model_source.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/proto_json.h"
#include "common/text.h"
#include "worker/hub/json_file.h"
#include "worker/model/config_reader.h"
#include "worker/model/families/families.h"

namespace traind {
namespace {

constexpr char kConfig[] = "config.json";
constexpr char kGenerationConfig[] = "generation_config.json";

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
absl::StatusOr<Architecture> Describe(Json& config, bool hand_written) {
  ConfigReader reader(config);
  const std::string type = reader.Text("model_type", "");
  std::vector<std::string> types;
  for (const Family& family : kFamilies) {
    types.emplace_back(family.model_type);
    if (type != family.model_type) continue;
    reader.Require(!reader.Has("quantization_config"), "quantization_config",
                   "quantised weights are not supported");
    Architecture architecture = family.describe(reader);
    if (hand_written) {
      RETURN_IF_ERROR(RefuseUnknownKeys(config, reader.known_keys()));
    }
    RETURN_IF_ERROR(reader.status());
    config["architectures"] = {family.transformers_class};

    return architecture;
  }
  return BadSpec("model_type: '", type, "' is not supported; ",
                 SuggestFrom(type, types));
}

absl::Status OpenFresh(const v1::ModelSpec& spec, Json& config,
                       ModelSource& model) {
  config = Json::parse(ToJson(spec.config()));
  config.emplace("vocab_size", model.tokenizer.tokenizer.size());
  config.emplace("bos_token_id", model.tokenizer.end_token);
  config.emplace("eos_token_id", model.tokenizer.end_token);
  const absl::StatusOr<Architecture> described =
      Describe(config, /*hand_written=*/true);
  if (!described.ok()) {
    return BadSpec("model.config.", described.status().message());
  }
  model.architecture = *described;
  return absl::OkStatus();
}

absl::Status OpenPretrained(const v1::ModelSpec& spec, const Notify& notify,
                            Json& config, ModelSource& model) {
  ASSIGN_OR_RETURN(model.files, ModelFiles::Open(spec.from(), notify));
  ASSIGN_OR_RETURN(const Path path, model.files->Require(kConfig));
  ASSIGN_OR_RETURN(config, ReadJsonObject(path));
  model.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(config.dump()));
  ASSIGN_OR_RETURN(
      model.architecture,
      Annotate(Describe(config, /*hand_written=*/false), path.string()));
  if (spec.tokenizer().empty()) {
    ASSIGN_OR_RETURN(model.tokenizer,
                     LoadTokenizer(*model.files, ConfigReader(config).TokenId(
                                                     "eos_token_id")));
  }
  ASSIGN_OR_RETURN(const auto generation, model.files->Find(kGenerationConfig));
  if (generation) {
    ASSIGN_OR_RETURN(model.export_files[kGenerationConfig],
                     ReadFile(*generation));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSource> OpenModel(const v1::ModelSpec& spec,
                                      const Notify& notify, bool export_bf16) {
  ModelSource model;
  if (!spec.tokenizer().empty()) {
    ASSIGN_OR_RETURN(
        model.tokenizer,
        Annotate(LoadTokenizer(spec.tokenizer(), notify), "model.tokenizer"));
  }
  Json config;
  RETURN_IF_ERROR(spec.has_config()
                      ? OpenFresh(spec, config, model)
                      : Annotate(OpenPretrained(spec, notify, config, model),
                                 "model.from"));
  if (spec.has_dropout()) {
    Architecture& architecture = model.architecture;
    architecture.embedding_dropout = architecture.attention_dropout =
        architecture.residual_dropout = spec.dropout();
  }
  config["dtype"] = config["torch_dtype"] =
      export_bf16 ? "bfloat16" : "float32";
  model.export_files[kConfig] = config.dump(2) + "\n";
  model.export_files.insert(model.tokenizer.files.begin(),
                            model.tokenizer.files.end());
  return model;
}

absl::Status ExportChatTemplate(const std::string& jinja,
                                const std::vector<int32_t>& stop_tokens,
                                ModelSource& model) {
  std::map<std::string, std::string>& files = model.export_files;
  if (jinja != model.tokenizer.chat_template) {
    files[kChatTemplateFile] = jinja;
    // Some servers look only here.
    Json config = Json::parse(files[kTokenizerConfigFile]);
    config["chat_template"] = jinja;
    // With it, Transformers would spell out the template's special tokens.
    config.erase("split_special_tokens");
    files[kTokenizerConfigFile] = config.dump(2) + "\n";
  }
  Json ends;
  for (const char* name : {kConfig, kGenerationConfig}) {
    if (!files.contains(name)) continue;
    ASSIGN_OR_RETURN(Json config, ParseJsonObject(files[name], name));
    const Json listed = Member(config, "eos_token_id");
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
