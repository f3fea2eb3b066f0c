#include "common/spec/key_hints.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/spec/foreign_keys.h"
#include "traind/v1/spec.pb.h"

namespace traind {
namespace {

namespace pb = google::protobuf;

bool IsOfSpec(const pb::Descriptor& type) {
  return type.file() == v1::JobSpec::descriptor()->file();
}

std::string KeyIn(std::string_view section, std::string_view name) {
  return absl::StrCat(section, section.empty() ? "" : ".", name);
}

void CollectKeys(const pb::Descriptor& type, const std::string& section,
                 const std::string& name, std::vector<std::string>& keys) {
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& field = *type.field(i);
    const std::string key = KeyIn(section, field.name());
    if (field.name() == name) keys.push_back(key);
    if (field.message_type() != nullptr && IsOfSpec(*field.message_type())) {
      CollectKeys(*field.message_type(),
                  field.is_repeated() ? key + "[0]" : key, name, keys);
    }
  }
}

// Returns the keys under `section` whose last part is `name`.
std::vector<std::string> KeysNamed(const pb::Descriptor& type,
                                   const std::string& section,
                                   const std::string& name) {
  std::vector<std::string> keys;
  CollectKeys(type, section, name, keys);
  // These sections repeat the names of others, and few specs have them.
  const auto is_rare = [](const std::string& key) {
    return IsAmong(key, "replay.* data.eval[* eval.tasks[*") ||
           absl::StrContains(key, ".roles.");
  };
  if (!std::ranges::all_of(keys, is_rare)) std::erase_if(keys, is_rare);
  keys.resize(std::min<size_t>(keys.size(), 3));
  return keys;
}

KeyHint Misplaced(const std::vector<std::string>& keys) {
  return {absl::StrCat("did you mean '", absl::StrJoin(keys, "' or '"), "'?"),
          keys[0]};
}

KeyHint Foreign(const ForeignKey& row, const std::string& section) {
  if (row.kind == ForeignKey::kNoEffect)
    return {absl::StrCat("not supported, and not needed: ", row.text), ""};
  if (row.kind == ForeignKey::kUnsupported)
    return {
        absl::StrCat("not supported", row.text.empty() ? "" : "; ", row.text),
        ""};
  std::string text(row.text);
  // A key of a source belongs to the source in which it stands.
  if (std::string_view rest = row.text;
      absl::StrContains(section, ']') &&
      absl::ConsumePrefix(&rest, "data.train[0]"))
    text = absl::StrCat(section.substr(0, section.find(']') + 1), rest);
  return {"in traind it is " + text, text.substr(0, text.find_first_of(" ,:"))};
}

KeyHint Misspelt(const pb::Descriptor& type, const std::string& section,
                 const std::string& name) {
  std::vector<std::string> known(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) known[i] = type.field(i)->name();
  KeyHint hint = {SuggestFrom(name, known), ""};
  for (const std::string& field : known) {
    if (hint.text.ends_with(absl::StrCat("'", field, "'?")))
      hint.meant = KeyIn(section, field);
  }
  return hint;
}

}  // namespace

KeyHint HintForKey(const pb::Descriptor& type, const std::string& section,
                   const std::string& name) {
  if (!IsOfSpec(type)) return Misspelt(type, section, name);
  if (const auto keys = KeysNamed(type, section, name); !keys.empty())
    return Misplaced(keys);
  for (const std::string& spelling : {KeyIn(section, name), name}) {
    if (const ForeignKey* row = FindForeignKey(spelling))
      return Foreign(*row, section);
  }
  const size_t dot = name.find('.');
  if (dot != std::string::npos &&
      type.FindFieldByName(name.substr(0, dot)) != nullptr) {
    return {absl::StrCat("in a file, write it as nested keys under '",
                         name.substr(0, dot), "'"),
            KeyIn(section, name)};
  }
  KeyHint hint = Misspelt(type, section, name);
  const auto elsewhere = KeysNamed(*v1::JobSpec::descriptor(), "", name);
  return hint.meant.empty() && !elsewhere.empty() ? Misplaced(elsewhere) : hint;
}

std::string HintForWord(const pb::Descriptor& type, std::string_view key,
                        const std::string& word) {
  if (!IsOfSpec(type)) return "";
  if (word == "true") return "`{}` turns it on with its defaults";
  if (word == "false") return "leave it out to turn it off";
  for (const char* name : {"type", "path", "from"}) {
    if (type.FindFieldByName(name) == nullptr) continue;
    const std::string_view own = OwnValueFor(KeyIn(key, name), word);
    return absl::StrCat("write it as `{", name, ": ", own.empty() ? word : own,
                        "}`");
  }
  return "";
}

std::string HintForValue(std::string_view key, std::string_view value,
                         const std::vector<std::string>& choices) {
  if (const std::string_view own = OwnValueFor(key, value); !own.empty())
    return absl::StrCat("in traind it is '", own, "'");
  if (!IsUnsupportedValue(key, value)) return SuggestFrom(value, choices);
  if (key == "trainer.precision") return "not supported; use bf16_mixed";
  return "not supported; expected one of " + absl::StrJoin(choices, ", ");
}

}  // namespace traind
