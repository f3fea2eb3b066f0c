// Reads the data sets of an Axolotl recipe, each by its `type`.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/import/draft.h"
#include "common/spec/choices.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/spec.h"
#include "common/spec/yaml_scalars.h"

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

void ReadTemplateVariables(const Key& variables, v1::SourceSpec& source) {
  for (const Key& key : variables.Children()) {
    // A list or a map stays unread, and is listed.
    if (!key.node().IsScalar()) continue;
    google::protobuf::Value& value =
        (*source.mutable_chat_template_kwargs()->mutable_fields())[key.name()];
    value.set_string_value(key.Text().value_or(""));
    if (IsQuoted(key.node())) continue;
    if (const auto flag = AsFlag(key.node())) value.set_bool_value(*flag);
    if (const auto number = AsNumber(key.node()))
      value.set_number_value(*number);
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
  // A built-in template has no variables.
  if (source.template_().empty() || IsTemplateFile(source.template_()))
    ReadTemplateVariables(draft.top["chat_template_kwargs"], source);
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

// Returns a Jinja template for one of Python's format strings, which has these
// two fields. A record may lack the second.
std::string JinjaFor(const std::string& format, const Key& type,
                     const std::string& first = "instruction",
                     const std::string& second = "input") {
  std::string text = absl::StrReplaceAll(
      format, {{"{" + first + "}", "{{ " + ColumnOf(type, first) + " }}"},
               {"{" + second + "}",
                "{{ " + ColumnOf(type, second) + " | default('') }}"},
               {"{{", "{{ '{' }}"},
               {"}}", "}"},
               {"{%", "{{ '{' }}%"},
               {"{#", "{{ '{' }}#"}});
  // Jinja would trim a line end after a tag or at the end, and an indent before
  // a tag.
  if (text.starts_with('\n')) text.insert(0, "{{ '' }}");
  if (text.ends_with('\n') ||
      (text.ends_with(' ') && absl::StrContains(text, '\n')))
    text += "{{ '' }}";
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
                 Source& located) {
  v1::SourceSpec& source = located.spec;
  if (entry["type"].IsMap()) {
    ReadCustomType(entry["type"], source);
  } else if (type == "alpaca") {
    source.set_template_("alpaca");
    IgnoreUnreadColumns(located, "instruction input output");
  } else if (type == "chat_template" || type.starts_with("sharegpt")) {
    source.mutable_columns()->set_messages(
        entry["field_messages"].Text().value_or(
            type == "chat_template" ? "messages" : "conversations"));
    ReadChatTemplate(draft, entry, source);
    CheckTurnKeys(entry);
    RequireAmong(entry["roles_to_train"], "assistant gpt model bot ai");
    IgnoreUnreadColumns(located, "system tools functions");
    const Key system = draft.top["default_system_message"];
    if (system && type != "chat_template") {
      source.set_system(system.Text().value_or(""));
    }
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
    source.set_prompt(
        JinjaFor(fields["prompt_format"].Text().value_or("{prompt}"), fields,
                 "prompt", "system"));
    // The system prompt counts only where the format has it.
    if (!absl::StrContains(fields["prompt_format"].Peek(), "{system}")) {
      fields["field_system"].NoEffect("prompt_format does not have it");
      columns.add_ignore("system");
    }
    for (const char* name : {"chosen", "rejected", "completion"}) {
      const Key format = fields[absl::StrCat(name, "_format")];
      if (format.Text() != absl::StrCat("{", name, "}"))
        format.Unsupported("the spec has the answer and then the end token");
    }
  } else if (form == "chat_template") {
    ReadChatTemplate(draft, entry, source);
    CheckTurnKeys(entry);
    if (IsAmong(variant, "default") || variant.empty())
      columns.set_messages(entry["field_messages"].Text().value_or("messages"));
  } else if (IsAmong(type, "chatml llama3 chatml.default llama3.default")) {
    // As in Axolotl, the usual names of the columns are tried.
    source.set_template_(form);
    return;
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
    if (source.prompt().empty()) return;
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
           Source& located) {
  v1::SourceSpec& source = located.spec;
  if (IsAmong(type, "completion pretrain")) {
    source.mutable_columns()->set_text(
        entry["field text_column"].Text().value_or("text"));
    source.set_sample(packed ? "window" : "document");
    if (packed) return;
    draft.data().set_overlong("truncate");
    if (IsStreamed(draft)) return;
    draft.recipe.Note(
        "A long text is cut, where Axolotl splits it. `sample: window` keeps "
        "all of it.");
  } else if (ObjectiveOf(draft.spec) == ObjectiveType::kSft) {
    ShapeForSft(draft, entry, type, located);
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
    for (Source& source : all) Shape(draft, none, "pretrain", packed, source);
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
    if (keys.held_out) keys.default_split = "test";
    for (Source& source : LocateDataset(draft, keys)) {
      Shape(draft, entry, type, packed, source);
      all.push_back(std::move(source));
    }
  }
  return all;
}

void ReadOrder(Draft& draft, size_t sources) {
  const Key merged = draft.top["shuffle_merged_datasets"];
  const Key curriculum = draft.top["curriculum_sampling"];
  bool shuffle = true;
  if (IsStreamed(draft)) {
    shuffle = merged.Flag().value_or(true);
  } else if (ObjectiveOf(draft.spec) == ObjectiveType::kSft &&
             curriculum.Flag().value_or(false)) {
    // Several data sets are still shuffled when they are merged.
    shuffle = sources > 1 && merged.Flag().value_or(true);
  }
  for (const Key& key : {merged, curriculum})
    key.NoEffectUnlessRead("it does not decide the order in this recipe");
  draft.data().set_shuffle(shuffle);
}

}  // namespace

bool IsStreamed(const Draft& draft) {
  return draft.top["pretraining_dataset"] || draft.top["streaming"].IsOn();
}

void ReadAxolotlData(Draft& draft, bool packed) {
  const Key& top = draft.top;
  v1::DataSpec& data = draft.data();
  const std::string excess =
      top["excess_length_strategy"].Text().value_or("drop");
  data.set_overlong(excess == "raise" ? "fail" : excess);
  if (!top["pretrain_multipack_attn"].Flag().value_or(true))
    data.set_attention("window");
  const std::vector<Source> train =
      ReadList(draft, top["pretraining_dataset datasets"], packed);
  ReadOrder(draft, train.size());
  AddSources(draft, train, ReadList(draft, top["test_datasets"], packed));
  HoldOut(draft, top["val_set_size"]);
  for (const char* name : {"chat_template", "chat_template_kwargs",
                           "train_on_inputs", "default_system_message"})
    top[name].NoEffectUnlessRead("no data set's type uses it");
}

}  // namespace traind::recipes
