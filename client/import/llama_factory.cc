// Imports a recipe of LLaMA-Factory, whose data sets are described in a file of
// their own.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/location.h"

namespace traind::recipes {
namespace {

constexpr char kInfoFile[] = "dataset_info.json";

// These are the spellings that traind's reader knows for each of the `tags`.
constexpr std::pair<std::string_view, std::string_view> kTags[] = {
    {"role_tag", "role from speaker"},
    {"content_tag", "content value parts text"},
    {"user_tag", "user human prompter"},
    {"assistant_tag", "assistant gpt model bot ai"},
    {"system_tag", "system developer"},
    {"observation_tag",
     "tool ipython function observation function_response tool_response"},
    {"function_tag", "function_call tool_call"},
};

void ReadObjective(Draft& draft, const std::string& stage) {
  const Key& top = draft.top;
  if (!IsAmong(stage, "dpo kto")) return;
  v1::ObjectiveSpec& objective = draft.objective();
  objective.set_beta(top["pref_beta dpo_beta kto_beta"].Number().value_or(0.1));
  const Key loss = top["pref_loss dpo_loss"];
  if (stage == "kto") {
    objective.set_type("kto");
    objective.set_desirable_weight(
        top["kto_chosen_weight"].Number().value_or(1));
    objective.set_undesirable_weight(
        top["kto_rejected_weight"].Number().value_or(1));
  } else if (IsAmong(loss.Peek(), "orpo simpo")) {
    objective.set_type(loss.Text().value_or(""));
    if (objective.type() == "simpo")
      objective.set_simpo_gamma(top["simpo_gamma"].Number().value_or(0.5));
    draft.recipe.Note(
        "The spec has TRL's form of this objective, whose tokens and loss "
        "differ a little from LLaMA-Factory's.");
  } else {
    objective.set_type("dpo");
    ReadDpoLoss(draft, loss, top["dpo_label_smoothing"]);
  }
}

// traind finds these columns by their usual names alone.
void ReadFixedColumns(const Key& names, Source& source) {
  std::string read;
  for (const char* name : {"history", "tools", "system"}) {
    const Key key = names[name];
    if (key.Peek() == name) absl::StrAppend(&read, " ", name);
    if (key.Text().value_or(name) == name) continue;
    if (key.name() == "system") {
      source.spec.mutable_columns()->set_system(key.Peek());
    } else {
      key.Unsupported(absl::StrCat("traind reads only a column named ", name));
    }
  }
  for (const char* name : {"images", "videos", "audios"})
    names[name].Unsupported("traind trains on text alone");
  IgnoreUnreadColumns(source, read);
}

void ReadColumns(Draft& draft, const Key& entry, bool texts, Source& source) {
  const Key names = entry["columns"];
  v1::Columns& columns = *source.spec.mutable_columns();
  const bool turns =
      IsAmong(entry["formatting"].Text().value_or(""), "sharegpt openai");
  const bool pairs = entry["ranking"].Flag().value_or(false);
  const std::string prompt = names["prompt"].Text().value_or("instruction");
  if (texts) {
    columns.set_text(prompt);
    return;
  }
  if (turns) {
    columns.set_messages(names["messages"].Text().value_or("conversations"));
  } else {
    columns.set_prompt(prompt);
    if (!pairs)
      columns.set_response(names["response"].Text().value_or("output"));
    columns.set_input(names["query"].Text().value_or(names ? "" : "input"));
    if (!source.first.is_list.empty() && !source.first.Has(columns.input()))
      columns.clear_input();
  }
  const ObjectiveType objective = ObjectiveOf(draft.spec);
  if (pairs && LearnsPreferences(objective)) {
    columns.set_chosen(names["chosen"].Text().value_or("chosen"));
    columns.set_rejected(names["rejected"].Text().value_or("rejected"));
  } else if (pairs && !turns) {
    columns.set_response(names["chosen"].Text().value_or("chosen"));
  } else if (objective == ObjectiveType::kKto) {
    columns.set_label(names["kto_tag"].Text().value_or(""));
  }
  ReadFixedColumns(names, source);
  for (const auto& [tag, spellings] : kTags) {
    const Key key = entry["tags"][tag];
    if (key &&
        !IsAmong(absl::AsciiStrToLower(key.Text().value_or("")), spellings))
      key.Unsupported(absl::StrCat("traind knows only: ", spellings));
  }
}

// Some of LLaMA-Factory's templates differ from traind's of the same name.
void ReadNamedTemplate(Draft& draft, Source& source) {
  const Key key = draft.top["template"];
  std::string name = key.Text().value_or("");
  // These are ChatML, with a form for tools that the model's own template has.
  if (name.starts_with("qwen3") && name.ends_with("_nothink"))
    name = source.first.Has("tools") ? "" : "chatml";
  ReadTemplate(draft, key, name, source.spec);
  if (name == "qwen") {
    source.spec.set_system(
        "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.");
  } else if (name == "alpaca") {
    key.Unsupported("traind's `alpaca` gives an input a heading of its own");
  } else if (name == "empty") {
    UseNoTemplate(source.spec);
    key.Unsupported("the spec adds an end token to each answer");
  }
}

void ReadPromptKeys(Draft& draft, Source& source) {
  const Key& top = draft.top;
  ReadNamedTemplate(draft, source);
  if (const auto system = top["default_system"].Text())
    source.spec.set_system(*system);
  if (ObjectiveOf(draft.spec) != ObjectiveType::kSft) return;
  const bool all = top["train_on_prompt"].Flag().value_or(false);
  const bool last = top["mask_history"].Flag().value_or(false);
  // LLaMA-Factory also trains the line end after a stop token.
  source.spec.set_train_on(all ? "all" : last ? "last" : "completion");
}

// Turns the names of data sets into sources.
class Catalog {
 public:
  Catalog(Draft& draft, bool texts, bool packed)
      : draft_(draft),
        none_(draft.recipe, nullptr),
        info_(none_),
        folder_(draft.top["dataset_dir"].Text().value_or("data")),
        texts_(texts),
        packed_(packed) {
    const auto file =
        FindLocal(Path(folder_) / kInfoFile, draft.arguments.path);
    if (!file) return;
    folder_ = file->parent_path();
    const absl::StatusOr<Key> info = draft.recipe.Load(*file);
    if (info.ok()) {
      info_ = *info;
    } else {
      draft.recipe.Note(std::string(info.status().message()));
    }
  }

  std::vector<Source> Read(const Key& names, bool held_out) {
    std::vector<Source> sources;
    for (const std::string& name : names.Words()) {
      for (Source& source : ReadOne(names, name, held_out)) {
        if (texts_) {
          source.spec.set_sample(packed_ ? "window" : "document");
        } else {
          ReadPromptKeys(draft_, source);
        }
        sources.push_back(std::move(source));
      }
    }
    return sources;
  }

 private:
  std::vector<Source> ReadOne(const Key& names, const std::string& name,
                              bool held_out) {
    const Key entry = info_[name];
    if (entry) names.Adopt(entry);
    DatasetKeys keys = {entry["hf_hub_url"], entry["subset"], entry["split"],
                        entry["folder"],     none_,           none_};
    keys.held_out = held_out;
    if (folder_ == "ONLINE") {
      keys.location = name;
    } else if (keys.path) {
      for (const char* other : {"ms_hub_url", "om_hub_url", "file_name"})
        entry[other].NoEffect("hf_hub_url wins over it");
    } else if (const auto file = entry["file_name"].Text()) {
      keys.location = Path(folder_) / *file;
      keys.held_out = false;
    } else {
      names.Unsupported(absl::StrCat(
          (Path(folder_) / kInfoFile).string(),
          info_ ? " gives no file and no hf_hub_url for " : " is needed for ",
          name, ", so its path is a placeholder"));
      Source placeholder;
      placeholder.spec.set_path(Path(folder_) / (name + ".json"));
      return {placeholder};
    }
    std::vector<Source> sources = LocateDataset(draft_, keys);
    for (Source& source : sources) ReadColumns(draft_, entry, texts_, source);
    return sources;
  }

  Draft& draft_;
  const Key none_;
  Key info_;
  std::string folder_;
  const bool texts_, packed_;
};

void ReadMixing(Draft& draft, std::vector<Source>& sources) {
  const Key strategy = draft.top["mix_strategy"];
  const Key shares = draft.top["interleave_probs"];
  if (strategy.Text().value_or("concat") == "concat") {
    shares.NoEffect("the data sets are concatenated");
    return;
  }
  const std::vector<std::string> words = shares.Words();
  for (size_t i = 0; i < sources.size(); ++i) {
    double share = 1;
    if (shares &&
        (words.size() != sources.size() || !absl::SimpleAtod(words[i], &share)))
      shares.Expected("a number for each data set");
    sources[i].spec.set_weight(share);
  }
  draft.recipe.Note(
      "The sources are interleaved, and an epoch is as long as all of them "
      "together.");
}

// The limit is harmless if no file has more records.
void ReadMostSamples(const Key& key, const std::vector<Source>& sources) {
  const std::optional<int> most = key.Integer();
  if (most && !std::ranges::all_of(sources, [&](const Source& source) {
        const std::string& path = source.spec.path();
        return path.starts_with('/') &&
               CountRecords(path).value_or(INT64_MAX) <= *most;
      }))
    key.Unsupported("the spec reads all of each data set");
}

void ReadData(Draft& draft, bool texts, bool packed) {
  const Key& top = draft.top;
  const bool neat = top["neat_packing"].Flag().value_or(false);
  if (packed && !neat && texts) {
    draft.data().set_attention("window");
  } else if (packed && !neat) {
    draft.recipe.Note(
        "Packed examples do not attend to each other, as with neat_packing.");
  }
  draft.data().set_shuffle(!top["disable_shuffling"].Flag().value_or(false));
  if (texts) top["template"].NoEffect("the data has no conversations");
  Catalog catalog(draft, texts, packed);
  std::vector<Source> train = catalog.Read(top["dataset"], false);
  ReadMixing(draft, train);
  ReadMostSamples(top["max_samples"], train);
  AddSources(draft, train, catalog.Read(top["eval_dataset"], true));
  HoldOut(draft, top["val_size"]);
}

void ReadAdapter(Draft& draft) {
  const Key& top = draft.top;
  const std::string method = top["finetuning_type"].Text().value_or("lora");
  const bool adapts = IsAmong(method, "lora oft");
  if (!IsAmong(method, "lora full")) {
    top["finetuning_type"].Unsupported(adapts ? "the spec has LoRA"
                                              : "the spec trains all weights");
  }
  ReadLora(draft, {.enabled = adapts,
                   .r = 8,
                   .alpha = std::nullopt,
                   .dropout = 0,
                   .targets = top["lora_target"],
                   .all_linear = true,
                   .continues = static_cast<bool>(top["adapter_name_or_path"]),
                   .only_linear_modules = true});
  const Key bits = top["quantization_bit"],
            library = top["quantization_method"];
  if (bits.Integer() != 4) {
    bits.Unsupported(
        "traind rounds only to 4 bits, so the spec does not round");
    for (const Key& key : {library, top["quantization_type"]})
      key.NoEffect("the base is not in 4 bits");
    return;
  }
  Quantize(draft, bits, top["quantization_type"]);
  if (!IsAmong(library.Text().value_or("bnb"), "bnb bitsandbytes"))
    library.Unsupported("the spec rounds as bitsandbytes does");
}

}  // namespace

void ImportLlamaFactory(Draft& draft) {
  const Key& top = draft.top;
  const std::string stage = top["stage"].Text().value_or("sft");
  ReadObjective(draft, stage);
  ReadModel(draft, top["model_name_or_path"], top["adapter_name_or_path"]);
  ReadBalancing(draft, top["moe_aux_loss_coef"], /*by_default=*/false);
  ReadAdapter(draft);
  for (const char* name :
       {"add_tokens", "add_special_tokens new_special_tokens"}) {
    for (const std::string& token : top[name].Words())
      draft.model().add_add_tokens(token);
  }

  const bool packed = top["packing"].Flag().value_or(stage == "pt") ||
                      top["neat_packing"].Flag().value_or(false);
  ReadLength(draft, "cutoff_len", 2048);
  ReadData(draft, stage == "pt", packed);

  draft.trainer().set_learning_rate(5e-5);
  ReadCommonKeys(draft);
  ReadBatch(draft, top["per_device_train_batch_size"], 8, packed);
  ReadOptimizer(draft, top["optim"]);
  ReadPrecision(draft, /*bf16_by_default=*/false);
  if (top["pure_bf16"].Flag().value_or(false))
    draft.trainer().set_precision("bf16");
  const bool asked = top["gradient_checkpointing"].Flag().value_or(false);
  draft.trainer().set_recompute(
      !top["disable_gradient_checkpointing"].Flag().value_or(false) || asked);
  ReadDuration(draft, top["num_train_epochs"], 3);
  ReadSchedule(draft, top["lr_scheduler_type"], "linear");
  ReadIntervals(draft, {"no", "steps", LoggingSteps(draft, 500), 0});
  ReadUpload(draft, top["push_to_hub"].Flag().value_or(false));
  draft.MarkIdle("use_v1_kernels use_kv_cache print_param_status",
                 "traind chooses its own kernels and its own log");
}

}  // namespace traind::recipes
