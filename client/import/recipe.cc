#include "client/import/recipe.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/fs/file.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/yaml_scalars.h"

namespace traind::recipes {
namespace {

constexpr size_t kMostBytes = 1 << 20;
// Aliases can make a short file expand without bound.
constexpr size_t kMostChildren = 2000;
constexpr size_t kMostVisits = 20000;
constexpr int kMostMerges = 8;

// Python's None is no YAML, but people write it.
bool IsUnset(const YAML::Node& node) {
  return node.IsNull() || (node.IsScalar() &&
                           (node.Scalar().empty() || node.Scalar() == "None"));
}

std::string FileOf(const Entry& entry) {
  return entry.place.substr(0, entry.place.rfind(':'));
}

bool IsNeutral(const YAML::Node& value, const ForeignKey& row) {
  if (!value.IsScalar()) return value.size() == 0;
  if (const std::optional<bool> flag = AsFlag(value))
    return IsAmong(*flag ? "true" : "false", row.neutral);
  const std::optional<int64_t> integer = AsInteger(value);
  return IsAmong(integer ? absl::StrCat(*integer) : value.Scalar(),
                 row.neutral);
}

std::pair<Fate, std::string> FateOfUnread(const Entry& entry) {
  if (IsUnset(entry.value) || entry.opened) return {Fate::kCarried, ""};
  const ForeignKey* row = FindForeignKey(entry.name);
  if (row == nullptr) return {Fate::kUnsupported, "traind knows no such key"};
  if (row->kind == ForeignKey::kNoEffect)
    return {Fate::kNoEffect, std::string(row->text)};
  if (row->kind != ForeignKey::kUnsupported) {
    return {Fate::kUnsupported,
            absl::StrCat("it does not fit this recipe; see ", row->text)};
  }
  if (IsNeutral(entry.value, *row)) return {Fate::kCarried, ""};
  return {
      Fate::kUnsupported,
      std::string(row->text.empty() ? "traind has no such option" : row->text)};
}

void Collect(Entry& entry, std::vector<const Entry*>& all) {
  // An empty list or map asks for nothing.
  if (entry.fate == Fate::kUnread && entry.children.empty())
    std::tie(entry.fate, entry.reason) = FateOfUnread(entry);
  if (entry.fate != Fate::kUnread) all.push_back(&entry);
  for (Entry* child : entry.children) Collect(*child, all);
}

}  // namespace

std::string Key::Peek() const {
  return *this && node().IsScalar() ? node().Scalar() : "";
}

bool Key::IsOn() const {
  if (!*this) return false;
  if (!node().IsScalar()) return node().size() > 0;
  return AsFlag(node()).value_or(Peek() != "0");
}

template <typename T>
std::optional<T> Key::Checked(std::optional<T> value,
                              std::string_view what) const {
  if (!value) Expected(what);
  if (entry_->fate == Fate::kUnread) Carried();
  return value;
}

std::optional<std::string> Key::Text() const {
  if (!*this) return std::nullopt;
  const bool fits = node().IsScalar() && IsUtf8(node().Scalar());
  return Checked(fits ? std::optional(node().Scalar()) : std::nullopt, "text");
}

std::optional<double> Key::Number() const {
  return *this ? Checked(AsNumber(node()), "a number") : std::nullopt;
}

std::optional<int32_t> Key::Integer() const {
  if (!*this) return std::nullopt;
  const std::optional<int64_t> integer = AsInteger(node());
  const bool fits = integer && std::in_range<int32_t>(*integer);
  return Checked(fits ? std::optional<int32_t>(*integer) : std::nullopt,
                 "a whole number below 2147483648");
}

std::optional<bool> Key::Flag() const {
  if (!*this) return std::nullopt;
  return Checked(IsAmong(Peek(), "0 1") ? Peek() == "1" : AsFlag(node()),
                 "true or false");
}

std::vector<std::string> Key::Words() const {
  std::vector<std::string> words;
  if (!*this) return words;
  if (IsMap()) {
    Expected("a list");
    return words;
  }
  if (!node().IsSequence()) {
    const std::string text =
        absl::StrReplaceAll(Text().value_or(""), {{"\u00A0", " "}});
    for (const auto word : absl::StrSplit(text, ',', absl::SkipWhitespace()))
      words.emplace_back(absl::StripAsciiWhitespace(word));
    return words;
  }
  for (const YAML::Node& item : node()) {
    if (words.size() == kMostChildren || !item.IsScalar() ||
        !IsUtf8(item.Scalar())) {
      Expected("a short list of texts");
      return {};
    }
    words.push_back(item.Scalar());
  }
  if (entry_->fate == Fate::kUnread) Carried();
  return words;
}

Key Key::operator[](std::string_view names) const {
  if (!*this) return *this;
  if (!entry_->opened && Peek().starts_with('{')) {
    if (const auto object = LoadDocument(Peek(), ""); object.ok())
      entry_->value.reset(*object);
  }
  if (!IsMap()) {
    Expected("keys with values");
    return {*recipe_, nullptr};
  }
  recipe_->Open(*entry_);
  for (const std::string_view name : absl::StrSplit(names, ' ')) {
    for (Entry* child : entry_->children) {
      if (child->name == name && !IsUnset(child->value))
        return {*recipe_, child};
    }
  }
  return {*recipe_, nullptr};
}

std::vector<Key> Key::Children() const {
  std::vector<Key> children;
  if (!*this) return children;
  if (node().IsScalar()) {
    Expected("a list");
    return children;
  }
  recipe_->Open(*entry_);
  for (Entry* child : entry_->children) {
    if (!IsUnset(child->value)) children.emplace_back(*recipe_, child);
  }
  return children;
}

void Key::Mark(Fate fate, std::string_view why) const {
  if (!*this || entry_->fate == Fate::kUnsupported) return;
  entry_->fate = fate;
  entry_->reason = why;
}

void Key::Expected(std::string_view what) const {
  Refuse(absl::StrCat(
      "expected ", what,
      node().IsScalar() ? absl::StrCat(", found '", Peek(), "'") : ""));
}

void Key::Refuse(std::string_view why) const {
  if (*this)
    recipe_->Fail(absl::StrCat(entry_->place, ": ", entry_->key, ": ", why));
}

void Key::Adopt(const Key& other) const {
  other.entry_->key = absl::StrCat(entry_->key, ".", other.name());
  if (std::ranges::count(entry_->children, other.entry_) == 0)
    entry_->children.push_back(other.entry_);
}

absl::StatusOr<Key> Recipe::Load(const std::string& path) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error);
      !error && size > kMostBytes)
    return BadSpec(path, ": may have at most 1 MiB");
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec(text.status().message());
  ASSIGN_OR_RETURN(const YAML::Node top, LoadDocument(*text, path));
  if (!top.IsMap()) return BadSpec(path, ": expected keys with values");
  return Key(*this,
             &entries_.emplace_back(Entry{.place = path + ":1", .value = top}));
}

void Recipe::Note(const std::string& note) {
  if (std::ranges::count(notes_, note) == 0) notes_.push_back(note);
}

void Recipe::Fail(const std::string& error) {
  if (errors_.size() <= kMostErrors && std::ranges::count(errors_, error) == 0)
    errors_.push_back(error);
}

absl::Status Recipe::status() const { return JoinErrors(errors_); }

std::vector<const Entry*> Recipe::Settle() {
  std::vector<const Entry*> all;
  for (Entry* entry : entries_.front().children) Collect(*entry, all);
  return all;
}

void Recipe::Open(Entry& entry) {
  if (std::exchange(entry.opened, true)) return;
  if (entry.value.IsMap()) {
    AddKeys(entry, entry.value, /*depth=*/0);
  } else {
    for (size_t i = 0; i < std::min(entry.value.size(), kMostChildren); ++i) {
      const YAML::Node item = std::as_const(entry.value)[i];
      Add(entry, absl::StrCat(entry.key, "[", i, "]"), absl::StrCat(i), item,
          item);
    }
  }
  if (entry.children.size() < kMostChildren && visits_ <= kMostVisits) return;
  errors_ = {FileOf(entry) + ": has too many keys"};
  entry.children.clear();
}

// As in PyYAML, the later of two keys counts, and `<<` adds those that the map
// lacks.
void Recipe::AddKeys(Entry& parent, const YAML::Node& map, int depth) {
  std::vector<YAML::Node> bases;
  for (const auto& pair : map) {
    if (parent.children.size() >= kMostChildren || ++visits_ > kMostVisits)
      return;
    const std::string name = Printable(pair.first.Scalar());
    if (name == "<<" && pair.second.IsMap() && depth < kMostMerges) {
      bases.push_back(pair.second);
      continue;
    }
    if (name == "<<" && pair.second.IsSequence() && depth < kMostMerges) {
      for (const YAML::Node& base : pair.second) bases.push_back(base);
      continue;
    }
    const auto same = std::ranges::find(parent.children, name, &Entry::name);
    if (same != parent.children.end()) {
      if (depth > 0) continue;
      Note(absl::StrCat((*same)->place, ": ", (*same)->key,
                        " is given again below, and the later value counts."));
      parent.children.erase(same);
    }
    Add(parent, absl::StrCat(parent.key, parent.key.empty() ? "" : ".", name),
        name, pair.first, pair.second);
  }
  for (const YAML::Node& base : bases) {
    if (++visits_ > kMostVisits) return;
    if (base.IsMap()) AddKeys(parent, base, depth + 1);
  }
}

void Recipe::Add(Entry& parent, const std::string& key, const std::string& name,
                 const YAML::Node& at, const YAML::Node& value) {
  Entry& entry = entries_.emplace_back(
      Entry{.key = key,
            .name = name,
            .place = absl::StrCat(FileOf(parent), ":", at.Mark().line + 1),
            .value = value});
  parent.children.push_back(&entry);
}

}  // namespace traind::recipes
