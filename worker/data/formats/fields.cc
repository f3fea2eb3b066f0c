#include "worker/data/formats/fields.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/python_literal.h"

namespace traind {
namespace {

// These bound the memory for a file in which every record has other keys.
constexpr size_t kMaxLayouts = 256;
constexpr size_t kMaxRemarks = 40;

constexpr size_t kMaxTagBytes = 80;
constexpr Use kFlags[] = {Use::kTrain, Use::kExclude, Use::kApproved,
                          Use::kDisapproved};

// A column keeps these uses if the response's template reads it too.
bool AddsToPrompt(Use use) {
  return use == Use::kContext || use == Use::kOptions || use == Use::kOption;
}

}  // namespace

void Reading::Remark(std::string text) {
  if (given_.size() > kMaxRemarks || !given_.insert(text).second) return;
  if (given_.size() > kMaxRemarks) {
    text =
        "has more keys that are not read than can be shown; list those above "
        "under `columns.ignore` to see the rest";
  }
  queued_.push_back(std::move(text));
}

void Fields::Bind(dom::object object, std::optional<dom::object> made) {
  fields_.clear();
  for (const auto [key, value] : object) fields_.push_back({key, value});
  if (made) {
    for (const auto [key, value] : *made) fields_.push_back({key, value});
  }
  if (keys_ && std::ranges::equal(*keys_, fields_, {}, {}, &Field::key)) return;
  if (layouts_.size() > kMaxLayouts) layouts_.clear();
  const auto [entry, is_new] = layouts_.try_emplace(Keys());
  if (is_new) entry->second = MatchKeys();
  keys_ = &entry->first;
  layout_ = &entry->second;
}

Fields::Layout Fields::MatchKeys() const {
  Layout layout;
  // Says for each field whether only named spellings may have it.
  std::vector<bool> barred;
  for (const Field& field : fields_) {
    const bool ignored = words_.Ignores(field.key);
    layout.has_ignored |= ignored;
    layout.quiet.push_back(ignored || IsBookkeeping(field.key) ||
                           words_.templated.Has(field.key));
    barred.push_back(ignored);
  }
  for (const Spelling& spelling : words_.spellings) {
    // The last exact match wins, as in most JSON readers, or else a loose one.
    std::optional<size_t> found;
    for (size_t i = 0; i < fields_.size(); ++i) {
      const std::string_view key = fields_[i].key;
      if ((barred[i] && !spelling.named) || !words_.Matches(key, spelling))
        continue;
      if (!spelling.named && !AddsToPrompt(spelling.use) &&
          words_.templated.Has(key))
        continue;
      if (!found || key == spelling.key || fields_[*found].key != spelling.key)
        found = i;
    }
    if (!found) continue;
    layout.matches.push_back({spelling.use, *found});
    layout.has_flags |= std::ranges::count(kFlags, spelling.use) > 0;
    if (spelling.named && !(words_.first_reader && spelling.use == Use::kInput))
      barred[*found] = true;
  }
  return layout;
}

absl::InlinedVector<Field*, 4> Fields::All(Use use) {
  absl::InlinedVector<Field*, 4> all;
  for (const auto& [known, i] : layout_->matches) {
    if (known == use && !fields_[i].value.is_null()) all.push_back(&fields_[i]);
  }
  return all;
}

Field* Fields::Take(Use use) {
  for (const auto& [known, i] : layout_->matches) {
    if (known != use || fields_[i].value.is_null()) continue;
    fields_[i].read = true;
    return &fields_[i];
  }
  return nullptr;
}

bool Fields::Has(Use use) const {
  return std::ranges::count(layout_->matches, use, &Match::use) > 0;
}

std::vector<std::string> Fields::Keys() const {
  std::vector<std::string> keys;
  keys.reserve(fields_.size());
  for (const Field& field : fields_) keys.emplace_back(field.key);
  return keys;
}

absl::Status Fields::Missing(Use use, std::string_view key) const {
  if (Has(use)) return Failure("'", key, "' is not text");
  std::vector<std::string> keys = Keys();
  std::erase_if(keys, IsMade);
  return Failure("'", key, "' is missing; ", DescribeKeys(std::move(keys)));
}

bool Fields::IsTag(const Field& field) const {
  const auto tags = [&](const Match& match) {
    return match.use == Use::kTag && &fields_[match.field] == &field;
  };
  if (std::ranges::none_of(layout_->matches, tags)) return false;
  const std::optional<std::string_view> word = StringOf(field.value);
  const auto is_among = [&](std::initializer_list<std::string_view> known) {
    return std::ranges::any_of(known, [&](std::string_view each) {
      return word && SameKey(*word, each);
    });
  };
  if (SameKey(field.key, "split"))
    return word && absl::StartsWithIgnoreCase(*word, "train");
  if (SameKey(field.key, "dataset"))
    return !is_among({"test", "validation", "valid", "val", "dev", "eval"});
  if (SameKey(field.key, "type"))
    return is_among({"text", "message", "human", "ai", "system", "tool"});
  if (!word) return field.value.is_number();
  return !SameKey(field.key, "prompt") && word->size() <= kMaxTagBytes &&
         std::ranges::all_of(*word, absl::ascii_isgraph);
}

void Fields::ReportUnread(absl::FunctionRef<bool(const Field&)> report) {
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    if (field.read || layout_->quiet[i] || !HoldsSomething(field.value) ||
        IsTag(field)) {
      continue;
    }
    layout_->quiet[i] = report(field);
  }
}

Unwrapped::Unwrapped(dom::element given, const Reading& reading)
    : value_(given) {
  const std::optional<std::string_view> text = StringOf(given);
  if (!text || Parse(*text)) return;
  if (!reading.first_reader()) {
    const std::optional<std::string> json = PythonToJson(*text);
    is_python_ = json && Parse(*json);
  }
  if (!is_python_) value_.reset();
}

bool Unwrapped::Parse(std::string_view json) {
  return !parser_.allocate(json.size(), kMaxRecordDepth) &&
         !parser_.parse(json.data(), json.size()).get(value_.emplace());
}

std::optional<dom::array> Unwrapped::list() const {
  dom::array list;
  if (!value_ || value_->get(list)) return std::nullopt;
  return list;
}

std::optional<dom::object> Unwrapped::object() const {
  dom::object object;
  if (!value_ || value_->get(object)) return std::nullopt;
  return object;
}

std::vector<dom::element> Unwrapped::Entries() const {
  std::vector<dom::element> entries;
  if (const std::optional<dom::array> all = list()) {
    for (const dom::element entry : *all) entries.push_back(entry);
  } else if (value_) {
    entries.push_back(*value_);
  }
  return entries;
}

std::optional<dom::element> Find(dom::object object,
                                 std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    std::optional<dom::element> exact, loose;
    for (const auto [name, value] : object) {
      if (name == key) exact = value;
      if (SameKey(name, key)) loose = value;
    }
    const std::optional<dom::element> found = exact ? exact : loose;
    if (found && !found->is_null()) return found;
  }
  return std::nullopt;
}

std::optional<std::string_view> StringOf(dom::element value) {
  std::string_view text;
  if (value.get(text)) return std::nullopt;
  return text;
}

std::string ToJson(dom::element value) { return simdjson::to_string(value); }

absl::StatusOr<std::string> TextOf(const std::optional<dom::element>& value,
                                   std::string_view key) {
  if (!value) return "";
  if (const auto text = StringOf(*value)) return std::string(*text);
  if (value->is_number()) return ToJson(*value);
  dom::array parts;
  if (value->get(parts)) return Failure(Quoted(key), " is not text");
  std::string text;
  for (const dom::element part : parts) {
    std::string_view words;
    if (part["text"].get(words)) return Failure(Quoted(key), " is not text");
    text += words;
  }
  return text;
}

absl::StatusOr<std::string> TextOf(const Field* field) {
  if (field == nullptr) return "";
  return TextOf(field->value, field->key);
}

bool IsBlankString(dom::element value) {
  const std::optional<std::string_view> text = StringOf(value);
  return text && IsBlank(*text);
}

bool HoldsSomething(dom::element value) {
  if (const auto text = StringOf(value))
    return !IsBlank(*text) && *text != "[]" && *text != "{}";
  if (dom::array list; !value.get(list)) {
    for (const dom::element entry : list) {
      if (HoldsSomething(entry)) return true;
    }
    return false;
  }
  if (dom::object object; !value.get(object)) {
    for (const auto [key, member] : object) {
      if (HoldsSomething(member)) return true;
    }
    return false;
  }
  return !value.is_null();
}

std::optional<bool> TruthOfWord(std::string_view word) {
  static constexpr std::pair<std::string_view, std::string_view> kWords[] = {
      {"true", "false"},        {"yes", "no"},
      {"good", "bad"},          {"desirable", "undesirable"},
      {"correct", "incorrect"}, {"chosen", "rejected"},
      {"accepted", "rejected"}, {"thumbs_up", "thumbs_down"}};
  for (const auto& [yes, no] : kWords) {
    if (SameKey(word, yes)) return true;
    if (SameKey(word, no)) return false;
  }
  return std::nullopt;
}

std::optional<bool> TruthOf(dom::element value, bool numbers) {
  if (bool truth; !value.get(truth)) return truth;
  double number = -1;
  if (const auto text = StringOf(value)) {
    if (!absl::SimpleAtod(*text, &number)) return TruthOfWord(*text);
  } else if (value.get(number)) {
    return std::nullopt;
  }
  if (!numbers || (number != 0 && number != 1)) return std::nullopt;
  return number == 1;
}

void ForEachFlag(Fields& fields, absl::FunctionRef<void(Field&, bool)> visit) {
  for (const Use use : kFlags) {
    const bool numbers = use == Use::kTrain || use == Use::kExclude;
    const bool positive = use == Use::kTrain || use == Use::kApproved;
    for (Field* field : fields.All(use)) {
      if (field->read) continue;
      // Under `rejected`, even the word "No" is an answer.
      const auto word = StringOf(field->value);
      if (word && !SameKey(*word, "true") && !SameKey(*word, "false") &&
          (SameKey(field->key, "chosen") || SameKey(field->key, "rejected"))) {
        continue;
      }
      if (const std::optional<bool> truth = TruthOf(field->value, numbers))
        visit(*field, *truth == positive);
    }
  }
}

}  // namespace traind
