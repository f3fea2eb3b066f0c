#include "client/import/import_command.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "client/import/draft.h"
#include "common/base/errors.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"
#include "google/protobuf/json/json.h"

namespace traind {
namespace recipes {
namespace {

struct Trainer {
  std::string_view flag;
  std::string_view name;
  void (*refuse)(Draft&);
  void (*read)(Draft&);
  // Lists keys that tell its recipes from those of the others.
  std::string_view marks;
};

constexpr Trainer kTrainers[] = {
    {"axolotl", "Axolotl", RefuseForAxolotl, ImportAxolotl,
     "base_model sequence_len micro_batch_size num_epochs val_set_size "
     "sample_packing lora_target_linear pretraining_dataset"},
    {"llama-factory", "LLaMA-Factory", RefuseForLlamaFactory,
     ImportLlamaFactory,
     "stage finetuning_type cutoff_len dataset dataset_dir template "
     "lora_target lora_rank"},
    {"trl", "TRL", RefuseForTrl, ImportTrl,
     "dataset_name dataset_config dataset_text_field use_peft max_length "
     "max_seq_length assistant_only_loss"},
};

absl::StatusOr<const Trainer*> TrainerOf(const ImportArguments& arguments,
                                         const Key& top) {
  if (arguments.trainer.empty() && top["model"].IsMap() && top["data"].IsMap())
    return BadSpec(arguments.path, ": looks like a spec of traind already");
  if (!arguments.trainer.empty())
    return std::ranges::find(kTrainers, arguments.trainer, &Trainer::flag);
  const auto marks = [&](const Trainer& trainer) {
    return std::ranges::count_if(top.Children(), [&](const Key& key) {
      return IsAmong(key.name(), trainer.marks);
    });
  };
  const Trainer* likeliest = std::ranges::max_element(kTrainers, {}, marks);
  if (marks(*likeliest) > 0) return likeliest;
  // The others cannot run with Transformers' keys alone.
  if (top["model_name_or_path datasets learning_rate num_train_epochs "
          "max_steps per_device_train_batch_size"])
    return std::ranges::find(kTrainers, "trl", &Trainer::flag);
  return BadSpec(arguments.path,
                 ": looks like no recipe of Axolotl, LLaMA-Factory or TRL; if "
                 "it is one, give --from");
}

// Checks the spec as `run` would, wherever the user saves it.
absl::Status CheckSpec(const v1::JobSpec& imported) {
  ASSIGN_OR_RETURN(v1::JobSpec spec, ParseSpec(FormatSpec(imported), "spec"));
  const auto anchor = [](std::string& path, bool may_be_hub_id) {
    const Location location = Location::Parse(path);
    if (!path.empty() && !location.is_supported_url() &&
        !(may_be_hub_id && location.is_hub_id()))
      path.insert(0, "/");
  };
  anchor(*spec.mutable_model()->mutable_from(), true);
  anchor(*spec.mutable_model()->mutable_tokenizer(), true);
  if (spec.trainer().has_objective())
    anchor(*spec.mutable_trainer()->mutable_objective()->mutable_teacher(),
           true);
  for (const auto& [key, source] : SourcesOf(spec)) {
    anchor(*source->mutable_path(), false);
    if (IsTemplateFile(source->template_()))
      anchor(*source->mutable_template_(), false);
  }
  return CompleteSpec(spec);
}

absl::Status PrintJson(const Draft& draft, const Trainer& trainer,
                       const std::vector<const Entry*>& entries) {
  using Json = nlohmann::ordered_json;
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string spec;
  RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(draft.spec, &spec, options));
  Json result = {{"trainer", trainer.flag},      {"spec", Json::parse(spec)},
                 {"unsupported", Json::array()}, {"no_effect", Json::array()},
                 {"reasons", Json::object()},    {"carried", Json::array()},
                 {"notes", draft.recipe.notes()}};
  for (const Entry* entry : entries) {
    const bool carried = entry->fate == Fate::kCarried;
    result[carried ? "carried" : "unsupported"].push_back(entry->key);
    if (entry->fate == Fate::kNoEffect)
      result["no_effect"].push_back(entry->key);
    if (!carried) result["reasons"][entry->key] = entry->reason;
  }
  std::cout << result.dump(-1, ' ', true, Json::error_handler_t::replace)
            << "\n";
  return absl::OkStatus();
}

std::vector<std::string> LinesFor(const std::vector<const Entry*>& entries,
                                  Fate fate, const std::string& heading) {
  std::vector<std::string> lines;
  for (const Entry* entry : entries) {
    if (entry->fate != fate) continue;
    if (lines.empty()) lines.push_back(heading);
    lines.push_back(absl::StrCat("  ", entry->key, ": ", entry->reason));
  }
  return lines;
}

// What matters stays in the saved file too, as comments.
void PrintText(const Draft& draft, const Trainer& trainer,
               const std::vector<const Entry*>& entries) {
  std::vector<std::string> lines =
      LinesFor(entries, Fate::kUnsupported,
               "Not carried over, so the job may train differently:");
  lines.insert(lines.begin(),
               absl::StrCat("Imported from ", draft.arguments.path,
                            ", a recipe of ", trainer.name, "."));
  for (const std::string& note : draft.recipe.notes())
    lines.push_back("Note: " + note);
  for (const std::string& line : lines)
    std::cout << "# " << EscapeLine(line) << "\n";
  std::cout << FormatSpec(draft.spec) << std::flush;
  for (const std::string& line :
       LinesFor(entries, Fate::kNoEffect,
                "Not carried over, with no effect on the trained weights:"))
    lines.push_back(line);
  for (const std::string& line : lines) std::cerr << EscapeLine(line) << "\n";
}

}  // namespace

std::string Draft::Locate(const std::string& path) {
  if (Location::Parse(path).is_supported_url()) return path;
  const std::optional<Path> found = FindLocal(path, arguments.path);
  if (found && IsUtf8(found->string())) return *found;
  recipe.Note(absl::StrCat(
      path, " was not found",
      path.starts_with('/') ? "." : ", and will start at the spec's folder."));
  return path;
}

void Draft::Copy(std::string_view names) {
  for (const Key& key : top.Children()) {
    if (!IsAmong(key.name(), names)) continue;
    const std::string assignment =
        absl::StrCat(FindForeignKey(key.name())->text, "=",
                     nlohmann::json(key.Text().value_or("0")).dump());
    if (!ParseYaml("{}", "", spec, {assignment}).ok())
      key.Expected(
          absl::StrCat("a value for ", FindForeignKey(key.name())->text));
  }
}

void Draft::MarkIdle(std::string_view names, std::string_view why) const {
  for (const Key& key : top.Children()) {
    if (IsAmong(key.name(), names)) key.NoEffect(why);
  }
}

}  // namespace recipes

absl::Status ImportCommand(const ImportArguments& arguments, bool json) {
  recipes::Recipe recipe;
  ASSIGN_OR_RETURN(const recipes::Key top, recipe.Load(arguments.path));
  const auto trainer = recipes::TrainerOf(arguments, top);
  RETURN_IF_ERROR(recipe.status());
  RETURN_IF_ERROR(trainer.status());
  if (!arguments.objective.empty() && (*trainer)->flag != "trl") {
    return BadSpec("--objective: applies only to TRL, as a recipe of ",
                   (*trainer)->name, " names its own");
  }
  recipes::Draft draft = {arguments, recipe, top, {}};
  (*trainer)->refuse(draft);
  RETURN_IF_ERROR(recipe.status());
  (*trainer)->read(draft);
  RETURN_IF_ERROR(recipe.status());
  RETURN_IF_ERROR(AnnotateEach(recipes::CheckSpec(draft.spec),
                               arguments.path + ": gives no valid spec"));
  const std::vector<const recipes::Entry*> entries = recipe.Settle();
  if (json) return recipes::PrintJson(draft, **trainer, entries);
  recipes::PrintText(draft, **trainer, entries);
  return absl::OkStatus();
}

}  // namespace traind
