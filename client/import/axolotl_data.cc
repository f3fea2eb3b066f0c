// Reads the data sets of an Axolotl recipe, each by its `type`.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"

namespace traind::recipes {
namespace {

constexpr char kRoleKeys[] = "role from speaker";
constexpr char kContentKeys[] = "content value parts text";

// Gives the columns of the types of pairs, whose names follow a template's.
struct PairType {
  std::string_view name, prompt, chosen, rejected;
};
constexpr PairType kPairTypes[] = {
    {"intel", "question", "chosen", "rejected"},
    {"icr", "input", "chosen", "rejected"},
    {"prompt_pairs", "prompt", "chosen", "rejected"},
    {"ultra", "prompt", "chosen", "rejected"},
    {"argilla_chat", "", "chosen", "rejected"},
    {"argilla", "instruction", "chosen_response", "rejected_response"},
};

void RequireAmong(const Key& key, std::string_view spellings) {
  for (const std::string& word : key.Words()) {
    if (!IsAmong(absl::AsciiStrToLower(word), spellings))
      key.Unsupported(absl::StrCat("traind knows only: ", spellings));
  }
}

void ReadChatTemplate(Draft& draft, const Key& entry, v1::SourceSpec& source) {
  const auto own_or_shared = [&](std::string_view names) {
    if (!entry[names]) return draft.top[names];
    return entry[names];
  };
  const Key text = own_or_shared("chat_template_jinja");
  const Key name = own_or_shared("chat_template conversation");
  const std::string value = name.Text().value_or("jinja");
  if (value == "jinja") {
    ReadTemplate(draft, text, text.Text().value_or(""), source);
  } else {
    ReadTemplate(draft, name, value, source);
  }
  if (const auto system = draft.top["default_system_message"].Text())
    source.set_system(*system);
}

// traind's reader knows the usual names of a turn's keys and roles by itself.
void CheckTurnKeys(const Key& entry) {
  RequireAmong(entry["message_field_role"], kRoleKeys);
  RequireAmong(entry["message_field_content"], kContentKeys);
  RequireAmong(entry["message_field_training"],
               "train training trainable weight loss");
  RequireAmong(entry["message_property_mappings"]["role"], kRoleKeys);
  RequireAmong(entry["message_property_mappings"]["content"], kContentKeys);
  RequireAmong(entry["field_tools"], "tools functions");
  const Key roles = entry["roles"];
  RequireAmong(roles["system"], "system developer");
  RequireAmong(roles["user"], "user human prompter");
  RequireAmong(roles["assistant"], "assistant gpt model bot ai");
  RequireAmong(roles["tool"], "tool ipython function observation");
}

// Returns Jinja's expression for the column that `field_NAME` names.
std::string ColumnOf(const Key& type, const std::string& name) {
  const std::string key = type["field_" + name].Text().value_or(name);
  return absl::StrCat(
      "row['", absl::StrReplaceAll(key, {{"\\", "\\\\"}, {"'", "\\'"}}), "']");
}

// Returns a Jinja template for one of Python's format strings.
std::string JinjaFor(const std::string& format, const Key& type) {
  const std::string instruction = "{{ " + ColumnOf(type, "instruction") + " }}";
  const std::string input = "{{ " + ColumnOf(type, "input") + " }}";
  std::string text =
      absl::StrReplaceAll(format, {{"{instruction}", instruction},
                                   {"{input}", input},
                                   {"{{", "{{ '{' }}"},
                                   {"}}", "}"},
                                   {"{%", "{{ '{' }}%"},
                                   {"{#", "{{ '{' }}#"}});
  // Jinja would trim a line end after a tag, and an indent before one.
  if (text.starts_with('\n')) text.insert(0, "{{ '' }}");
  if (text.ends_with(' ') && absl::StrContains(text, '\n')) text += "{{ '' }}";
  return text;
}

void ReadCustomType(const Key& type, v1::SourceSpec& source) {
  source.set_prompt(absl::StrCat(
      "{% if ", ColumnOf(type, "input"), " | default('') %}",
      JinjaFor(type["format"].Text().value_or("{instruction} {input} "), type),
      "{% else %}",
      JinjaFor(type["no_input_format"].Text().value_or("{instruction} "), type),
      "{% endif %}"));
  v1::Columns& columns = *source.mutable_columns();
  columns.set_response(type["field_output"].Text().value_or("output"));
  const std::string system = type["field_system"].Text().value_or("system");
  if (system != "system") columns.set_system(system);
  if (const auto text = type["system_prompt"].Text()) source.set_system(*text);
  UseNoTemplate(source);
  const std::pair<std::string, std::string> around = absl::StrSplit(
      type["system_format"].Text().value_or("{system}"), "{system}");
  v1::Roles::Affixes& affixes = *source.mutable_roles()->mutable_system();
  affixes.set_prefix(around.first);
  affixes.set_suffix(around.second);
}

void ShapeForSft(Draft& draft, const Key& entry, const std::string& type,
                 v1::SourceSpec& source) {
  if (entry["type"].IsMap()) {
    ReadCustomType(entry["type"], source);
  } else if (type == "alpaca") {
    source.set_template_("alpaca");
  } else if (type == "chat_template" || type.starts_with("sharegpt")) {
    source.mutable_columns()->set_messages(
        entry["field_messages"].Text().value_or(
            type == "chat_template" ? "messages" : "conversations"));
    ReadChatTemplate(draft, entry, source);
    CheckTurnKeys(entry);
    RequireAmong(entry["roles_to_train"], "assistant gpt model bot ai");
  } else if (!type.empty()) {
    entry["type"].Unsupported(
        "traind detects the shape instead, and uses the model's own template");
    return;
  } else {
    // Such a data set has token ids.
    return;
  }
  const bool all = draft.top["train_on_inputs"].Flag().value_or(false);
  source.set_train_on(all ? "all" : "response");
}

void ShapeForPreferences(Draft& draft, const Key& entry,
                         const std::string& type, v1::SourceSpec& source) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(type, absl::MaxSplits('.', 1));
  const auto& [form, variant] = parts;
  const bool pairs = ObjectiveOf(draft.spec) != ObjectiveType::kKto;
  const auto* known = std::ranges::find(kPairTypes, variant, &PairType::name);
  const bool custom = entry["type"].IsMap();
  const Key fields = custom ? entry["type"] : entry;
  v1::Columns columns;
  if (custom || form == "user_defined") {
    UseNoTemplate(source);
    columns.set_prompt(fields["field_prompt"].Text().value_or("prompt"));
    columns.set_system(fields["field_system"].Text().value_or(""));
    for (const char* name : {"prompt", "chosen", "rejected", "completion"}) {
      const Key format = fields[absl::StrCat(name, "_format")];
      if (format.Peek() == absl::StrCat("{", name, "}")) format.Carried();
    }
  } else if (form == "chat_template") {
    ReadChatTemplate(draft, entry, source);
    CheckTurnKeys(entry);
    if (IsAmong(variant, "default") || variant.empty())
      columns.set_messages(entry["field_messages"].Text().value_or("messages"));
  } else if (IsAmong(form, "chatml llama3") && known != std::end(kPairTypes)) {
    source.set_template_(form);
    if (!pairs) return;
    columns.set_prompt(known->prompt);
    columns.set_chosen(known->chosen);
    columns.set_rejected(known->rejected);
  } else {
    entry["type"].Unsupported(
        "traind detects the shape instead, and uses the model's own template");
    return;
  }
  if (!pairs) {
    if (columns.prompt().empty()) return;
    columns.set_response(
        fields["field_completion"].Text().value_or("completion"));
    columns.set_label(fields["field_label"].Text().value_or("label"));
  } else if (columns.chosen().empty()) {
    columns.set_chosen(fields["field_chosen"].Text().value_or("chosen"));
    columns.set_rejected(fields["field_rejected"].Text().value_or("rejected"));
  }
  *source.mutable_columns() = columns;
}

void Shape(Draft& draft, const Key& entry, const std::string& type, bool packed,
           v1::SourceSpec& source) {
  if (IsAmong(type, "completion pretrain")) {
    source.mutable_columns()->set_text(
        entry["field text_column"].Text().value_or("text"));
    source.set_sample(packed ? "window" : "document");
    if (packed) return;
    draft.data().set_overlong("truncate");
    draft.recipe.Note(
        "A long text is cut, where Axolotl splits it. `sample: window` keeps "
        "all of it.");
  } else if (ObjectiveOf(draft.spec) == ObjectiveType::kSft) {
    ShapeForSft(draft, entry, type, source);
  } else {
    ShapeForPreferences(draft, entry, type, source);
  }
}

std::vector<Source> ReadList(Draft& draft, const Key& list, bool packed) {
  std::vector<Source> all;
  if (!list) return all;
  const Key none(draft.recipe, nullptr);
  const bool pretrains = list.name() == "pretraining_dataset";
  if (pretrains && !list.Peek().empty()) {
    all = LocateDataset(draft, {list, none, none, none, none, none});
    for (Source& source : all)
      Shape(draft, none, "pretrain", packed, source.spec);
    return all;
  }
  for (const Key& entry : list.IsMap() ? std::vector{list} : list.Children()) {
    const std::string type =
        entry["type"].IsMap()
            ? ""
            : entry["type"].Text().value_or(pretrains ? "pretrain" : "");
    DatasetKeys keys = {
        entry["path"],     entry["name"],       entry["split train_on_split"],
        entry["data_dir"], entry["data_files"], entry["revision"]};
    keys.held_out = list.name() == "test_datasets";
    for (Source& source : LocateDataset(draft, keys)) {
      Shape(draft, entry, type, packed, source.spec);
      all.push_back(std::move(source));
    }
  }
  return all;
}

}  // namespace

void ReadAxolotlData(Draft& draft, bool packed) {
  const Key& top = draft.top;
  v1::DataSpec& data = draft.data();
  const std::string excess =
      top["excess_length_strategy"].Text().value_or("drop");
  data.set_overlong(excess == "raise" ? "fail" : excess);
  // The trainer's sampler shuffles, whatever the order of the merged data is.
  data.set_shuffle(!top["curriculum_sampling"].Flag().value_or(false));
  top["shuffle_merged_datasets"].NoEffect("data.shuffle decides the order");
  if (!top["pretrain_multipack_attn"].Flag().value_or(true))
    data.set_attention("window");
  const std::vector<Source> train =
      ReadList(draft, top["pretraining_dataset datasets"], packed);
  AddSources(draft, train, ReadList(draft, top["test_datasets"], packed));
  HoldOut(draft, top["val_set_size"]);
  for (const char* name : {"chat_template", "train_on_inputs"})
    top[name].NoEffectUnlessRead("no data set's type uses it");
}

}  // namespace traind::recipes
