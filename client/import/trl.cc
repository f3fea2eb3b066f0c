// Imports the file that TRL's scripts take as --config. It also knows the keys
// that the alignment handbook adds for its data.

#include <algorithm>

#include "absl/strings/match.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"

namespace traind::recipes {
namespace {

struct Data {
  std::vector<Source> train, held_out;
};

void Append(const std::vector<Source>& more, std::vector<Source>& sources) {
  sources.insert(sources.end(), more.begin(), more.end());
}

// Keeps each source from reading the keys that the entry does not select.
void SelectColumns(const Key& columns, std::vector<Source>& sources) {
  const std::vector<std::string> kept = columns.Words();
  for (Source& source : sources) {
    if (kept.empty()) return;
    if (source.first.is_list.empty()) {
      for (const std::string& name : kept) source.first.is_list[name] = true;
      if (source.first.Has("messages"))
        source.spec.mutable_columns()->set_messages("messages");
    }
    std::erase_if(source.first.is_list, [&](const auto& column) {
      if (std::ranges::count(kept, column.first) > 0) return false;
      source.spec.mutable_columns()->add_ignore(column.first);
      return true;
    });
  }
}

std::vector<Source> ReadMixture(Draft& draft, const Key& list) {
  std::vector<Source> all;
  for (const Key& entry : list.Children()) {
    std::vector<Source> sources = LocateDataset(
        draft, {entry["path id"], entry["name config"], entry["split"],
                entry["data_dir"], entry["data_files"], entry["revision"]});
    SelectColumns(entry["columns"], sources);
    if (entry["weight"].Number().value_or(1) != 1)
      entry["weight"].Unsupported("the spec reads all of the data set");
    if (const auto share = entry["fraction"].Number()) {
      for (Source& source : sources)
        source.spec.set_weight(*share / sources.size());
      draft.recipe.Note(
          "The sources have their `fraction` of the stream. An epoch is as "
          "long as all of them, where TRL's ends with the first to run out.");
    }
    Append(sources, all);
  }
  return all;
}

Data ReadMixer(Draft& draft, const Key& mixer, const Key& none) {
  Data data;
  std::vector<std::string> splits = draft.top["dataset_splits"].Words();
  if (splits.empty()) splits = {"train", "test"};
  const std::vector<Key> entries = mixer.Children();
  const Key list = draft.top["dataset_configs"];
  std::vector<Key> subsets = list.Children();
  if (subsets.size() != entries.size()) {
    list.Unsupported("it does not name a subset for each data set");
    subsets.clear();
  }
  subsets.resize(entries.size(), none);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Key& entry = entries[i];
    if (entry.Number() != 1)
      entry.Unsupported("the spec reads all of the data set");
    for (const std::string& split : splits) {
      const bool held_out = !absl::StrContains(split, "train");
      Append(LocateDataset(draft, {entry, subsets[i], none, none, none, none,
                                   split, held_out, entry.name()}),
             held_out ? data.held_out : data.train);
    }
  }
  return data;
}

Data ReadData(Draft& draft) {
  const Key& top = draft.top;
  const Key none(draft.recipe, nullptr);
  const Key name = top["dataset_name"], test = top["dataset_test_split"];
  const Key mixture = top["dataset_mixture"];
  if (mixture || top["datasets"]) {
    for (const Key& key :
         {name, test, top["dataset_config"], top["dataset_train_split"]})
      key.NoEffect("the mixture of data sets wins over it");
    mixture["seed"].Unsupported("trainer.seed decides the order of the data");
    return {ReadMixture(draft, mixture ? mixture["datasets"] : top["datasets"]),
            {}};
  }
  if (const Key mixer = top["dataset_mixer"])
    return ReadMixer(draft, mixer, none);
  Data data;
  DatasetKeys keys = {
      name, top["dataset_config"], top["dataset_train_split"], none, none,
      none};
  data.train = LocateDataset(draft, keys);
  const std::string strategy = top["eval_strategy evaluation_strategy"].Peek();
  if (!IsAmong(strategy, "steps epoch")) {
    test.NoEffect("the recipe does not evaluate");
    return data;
  }
  keys.split = test;
  keys.default_split = "test";
  keys.held_out = true;
  data.held_out = LocateDataset(draft, keys);
  // A single file has no second split.
  if (std::erase_if(data.held_out, [](const Source& source) {
        return source.spec.split().empty();
      }) > 0)
    test.Unsupported("a file has no splits");
  return data;
}

// A recipe does not name its script, so this goes by its keys, by its file's
// name and by its data.
std::string GuessObjective(const Draft& draft, const FirstRecord& first) {
  const Key& top = draft.top;
  const std::vector<std::string> losses = top["loss_type"].Words();
  const std::string loss = losses.empty() ? "" : losses[0];
  if (top["teacher_model_name_or_path"]) return "distill";
  if (top["desirable_weight undesirable_weight"] ||
      IsAmong(loss, "kto apo_zero_unpaired"))
    return "kto";
  if (top["simpo_gamma cpo_alpha"] || loss == "simpo") return "simpo";
  const bool like_sft = top["packing dataset_text_field assistant_only_loss "
                            "completion_only_loss max_seq_length"] ||
                        IsAmong(loss, "nll chunked_nll dft");
  if (like_sft && !top["beta"]) return "sft";
  if (!loss.empty()) return "dpo";
  std::string named = MethodInName(draft, "sft dpo orpo kto");
  if (!named.empty() && (named != "sft" || !top["beta"])) return named;
  if (first.Has("completion") && first.Has("label")) return "kto";
  return top["beta"] || first.Has("rejected") ? "dpo" : "sft";
}

void ReadObjective(Draft& draft, const FirstRecord& first) {
  const Key& top = draft.top;
  std::string type = draft.arguments.objective;
  if (type.empty()) {
    type = GuessObjective(draft, first);
    draft.recipe.Note("The recipe seems to be for " + type +
                      ". If it is not, give --objective.");
  }
  const Key loss = top["loss_type"];
  if (type == "sft") {
    if (!IsAmong(loss.Text().value_or("nll"), "nll chunked_nll"))
      loss.Unsupported("the spec has the cross-entropy");
    return;
  }
  v1::ObjectiveSpec& objective = draft.objective();
  objective.set_type(type);
  objective.set_beta(
      top["beta"].Number().value_or(type == "distill" ? 0.5 : 0.1));
  if (type == "dpo") {
    ReadDpoLoss(draft, loss, top["label_smoothing"]);
  } else if (type == "kto") {
    objective.set_loss_type(loss.Text().value_or("kto"));
    objective.set_desirable_weight(
        top["desirable_weight"].Number().value_or(1));
    objective.set_undesirable_weight(
        top["undesirable_weight"].Number().value_or(1));
  } else if (type == "simpo") {
    objective.set_simpo_gamma(top["simpo_gamma"].Number().value_or(0.5));
    objective.set_cpo_alpha(top["cpo_alpha"].Number().value_or(1));
    objective.set_label_smoothing(top["label_smoothing"].Number().value_or(0));
    if (loss.Text() != "simpo") {
      loss.Unsupported("of CPO's losses, traind has only simpo");
      draft.recipe.Note("The spec has SimPO's loss, and not CPO's default.");
    }
  } else if (type == "distill") {
    objective.set_teacher(ModelName(
        draft, top["teacher_model_name_or_path"].Text().value_or("")));
    if (top["lmbda"].Number() != 0) {
      top["lmbda"].Unsupported("the student learns from no samples of its own");
      draft.recipe.Note("The spec distils as TRL does with `lmbda: 0`.");
    }
  }
}

// TRL decides what is trained by the shape of the data.
void ShapeForSft(Draft& draft, Source& source, bool windows) {
  const Key& top = draft.top;
  const FirstRecord& first = source.first;
  v1::SourceSpec& spec = source.spec;
  const bool assistant_only = top["assistant_only_loss"].Flag().value_or(false);
  const std::optional<bool> completion_only =
      top["completion_only_loss"].Flag();
  const std::string field = top["dataset_text_field"].Text().value_or("text");
  const bool unknown = first.is_list.empty();
  if (first.Has("input_ids")) {
    if (first.Has("completion_mask") && completion_only != true)
      spec.set_train_on("all");
  } else if (first.Has("prompt") && first.Has("completion")) {
    spec.mutable_columns()->set_prompt("prompt");
    spec.mutable_columns()->set_response("completion");
    const bool turns = first.is_list.at("prompt");
    if (!turns) UseNoTemplate(spec);
    spec.set_train_on(assistant_only             ? "response"
                      : completion_only == false ? "all"
                      : turns                    ? "completion"
                                                 : "response");
  } else if (first.Has("messages") || first.Has("conversations") ||
             (unknown && (assistant_only || completion_only == true))) {
    spec.set_train_on(assistant_only ? "response"
                      : unknown      ? "completion"
                                     : "all");
  } else if (unknown ? top["dataset_text_field"] && field != "messages"
                     : first.Has(field)) {
    spec.mutable_columns()->set_text(field);
    spec.set_sample(windows ? "window" : "document");
  } else {
    // Texts and conversations both take these.
    spec.set_train_on("all");
    if (!windows) spec.set_sample("document");
    if (!completion_only.has_value()) {
      draft.recipe.Note(absl::StrCat(
          spec.path(),
          " trains on every token, as TRL does with texts and `messages`. If "
          "it has `prompt` and `completion`, set `train_on: completion`."));
    }
  }
}

void Shape(Draft& draft, Source& source, bool windows) {
  v1::SourceSpec& spec = source.spec;
  const FirstRecord& first = source.first;
  if (ObjectiveOf(draft.spec) == ObjectiveType::kSft) {
    ShapeForSft(draft, source, windows);
  } else if (first.Has("prompt") && !first.is_list.at("prompt") &&
             !(first.Has("chosen") && first.is_list.at("chosen"))) {
    UseNoTemplate(spec);
  }
  const Key key = draft.top["chat_template_path chat_template"];
  if (spec.has_roles() || !spec.columns().text().empty()) {
    key.NoEffect("the data has no conversations");
  } else {
    ReadTemplate(draft, key, key.Text().value_or(""), spec);
  }
}

// Returns true if texts are joined and cut into windows.
bool ReadPacking(Draft& draft, bool packed) {
  const Key key = draft.top["packing_strategy"];
  const std::string strategy = key.Text().value_or("bfd");
  if (!packed) {
    key.NoEffect("the recipe does not pack");
  } else if (strategy == "wrapped") {
    draft.data().set_attention("window");
    draft.recipe.Note(
        "Only texts are wrapped. A conversation stays whole, and attends only "
        "to itself.");
    return true;
  } else if (!IsAmong(strategy, "bfd ffd")) {
    key.Unsupported("what goes past data.max_seq_len is cut off");
  }
  return false;
}

void ReadWeightType(Draft& draft) {
  const Key key = draft.top["dtype torch_dtype"];
  const std::string type = key.Text().value_or("float32");
  v1::TrainerSpec& trainer = draft.trainer();
  if (type == "bfloat16") {
    // An adapter stays in fp32, and so do the master weights of shards.
    const bool mixed =
        draft.model().has_lora() || draft.top["deepspeed fsdp fsdp_config"];
    trainer.set_precision(mixed ? "bf16_mixed" : "bf16");
  } else if (type != "float32") {
    key.NoEffect("trainer.precision decides the type of the weights");
  }
}

}  // namespace

void ImportTrl(Draft& draft) {
  const Key& top = draft.top;
  ReadModel(draft, top["model_name_or_path"], Key(draft.recipe, nullptr));
  ReadBalancing(draft, top["router_aux_loss_coef"], /*by_default=*/true);
  Data data = ReadData(draft);
  ReadObjective(draft,
                data.train.empty() ? FirstRecord() : data.train[0].first);
  const ObjectiveType objective = ObjectiveOf(draft.spec);

  ReadLora(draft, {.enabled = top["use_peft"].Flag().value_or(false),
                   .r = 16,
                   .alpha = 32,
                   .dropout = 0.05,
                   .targets = top["lora_target_modules"],
                   .all_linear = false});
  const Key rounding = top["bnb_4bit_quant_type"];
  if (top["load_in_4bit"].Flag().value_or(false)) {
    Quantize(draft, top["load_in_4bit"], rounding);
  } else {
    rounding.NoEffect("the base is not in 4 bits");
  }

  // A null is TRL's way to cut nothing.
  const YAML::Node length = top.node()["max_length"];
  const bool uncut = length.IsDefined() && !top["max_length"];
  if (uncut) draft.recipe.Note("Examples are cut at 4,096 tokens at most.");
  ReadLength(draft, "max_length max_seq_length",
             uncut ? std::nullopt : std::optional(1024));
  const Key order = top["train_sampling_strategy"];
  const std::string sampling = order.Text().value_or(
      objective == ObjectiveType::kKto ? "sequential" : "random");
  if (!IsAmong(sampling, "random sequential"))
    order.Unsupported("the spec shuffles the examples");
  draft.data().set_shuffle(top["shuffle_dataset"].Flag().value_or(false) ||
                           sampling != "sequential");
  const bool packed = top["packing"].Flag().value_or(false);
  if (top["dataset_mixer"] && !top["packing"] &&
      objective == ObjectiveType::kSft) {
    draft.recipe.Note(
        "A script that reads dataset_mixer may pack without being asked. If "
        "yours does, add `packing: true` to the recipe.");
  }
  const bool windows = ReadPacking(draft, packed);
  for (std::vector<Source>* sources : {&data.train, &data.held_out}) {
    for (Source& source : *sources) Shape(draft, source, windows);
  }
  AddSources(draft, data.train, data.held_out);
  HoldOut(draft, top["dataset_mixture"]
                     ? top["dataset_mixture"]["test_split_size"]
                     : top["test_split_size"]);

  draft.trainer().set_learning_rate(LearnsPreferences(objective) ? 1e-6 : 2e-5);
  ReadCommonKeys(draft);
  ReadBatch(draft, top["per_device_train_batch_size"], 8, packed);
  ReadOptimizer(draft, top["optim"]);
  ReadPrecision(draft, /*bf16_by_default=*/true);
  ReadWeightType(draft);
  draft.trainer().set_recompute(
      top["gradient_checkpointing activation_checkpointing"].Flag().value_or(
          true));
  ReadDuration(draft, top["num_train_epochs"], 3);
  ReadSchedule(draft, top["lr_scheduler_type"], "linear");
  ReadIntervals(draft, {"no", "steps", LoggingSteps(draft, 10), 0});
  ReadUpload(draft, top["push_to_hub"].Flag().value_or(false));
}

}  // namespace traind::recipes
