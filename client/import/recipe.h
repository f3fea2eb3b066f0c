// Reads another trainer's YAML file, and keeps account of each of its keys so
// that none is lost in silence.
#ifndef CLIENT_IMPORT_RECIPE_H_
#define CLIENT_IMPORT_RECIPE_H_

#include <yaml-cpp/yaml.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace traind::recipes {

class Recipe;

enum class Fate {
  kUnread,
  // The spec does what the key asks for.
  kCarried,
  // The spec lacks the key, which changes no trained weight.
  kNoEffect,
  // The spec lacks the key or its value, and may train differently.
  kUnsupported,
};

struct Entry {
  // Is the dotted path, as in `datasets[0].type`, whose last part is `name`.
  std::string key;
  std::string name;
  // Has the form FILE:LINE.
  std::string place;
  YAML::Node value;
  Fate fate = Fate::kUnread;
  std::string reason;
  // The entries under this one have fates of their own once it is opened.
  bool opened = false;
  std::vector<Entry*> children;
};

// Refers to a key of a recipe, which may be absent or null. Such a key is false
// and gives no value. To read a value marks the key as carried, and one of the
// wrong type adds an error to the recipe.
class Key {
 public:
  Key(Recipe& recipe, Entry* entry) : recipe_(&recipe), entry_(entry) {}

  explicit operator bool() const { return entry_ != nullptr; }
  // These need a key that is present, and mark nothing.
  const std::string& name() const { return entry_->name; }
  const YAML::Node& node() const { return entry_->value; }
  // Gives a scalar's text, and otherwise nothing. It marks nothing either.
  std::string Peek() const;
  // Returns true for any value but false, 0 and an empty list or map. It marks
  // nothing.
  bool IsOn() const;
  bool IsMap() const { return entry_ != nullptr && entry_->value.IsMap(); }

  std::optional<std::string> Text() const;
  std::optional<double> Number() const;
  std::optional<int32_t> Integer() const;
  std::optional<bool> Flag() const;
  // Takes a list, or one text in which commas separate the words.
  std::vector<std::string> Words() const;

  // Returns the first of these keys that is present under this one. Spaces
  // separate the `names`. A text that holds a JSON object has keys too.
  Key operator[](std::string_view names) const;
  // Returns a map's keys or a list's entries.
  std::vector<Key> Children() const;

  // Each of these overrules an earlier mark, but Unsupported stays.
  void Carried() const { Mark(Fate::kCarried, ""); }
  void NoEffect(std::string_view why) const { Mark(Fate::kNoEffect, why); }
  void Unsupported(std::string_view why) const {
    Mark(Fate::kUnsupported, why);
  }
  void NoEffectUnlessRead(std::string_view why) const {
    if (*this && entry_->fate == Fate::kUnread) NoEffect(why);
  }

  // Counts a key of another file as one under this key.
  void Adopt(const Key& other) const;

  // Adds an error about the value of a key that is present.
  void Expected(std::string_view what) const;
  // Adds an error if the key is present, for a recipe that no spec comes near.
  void Refuse(std::string_view why) const;

 private:
  void Mark(Fate fate, std::string_view why) const;
  template <typename T>
  std::optional<T> Checked(std::optional<T> value, std::string_view what) const;

  Recipe* recipe_;
  Entry* entry_;
};

class Recipe {
 public:
  // Reads a YAML or JSON file with keys at its top. The first file is the
  // recipe. Of a later one, only the keys that are adopted count.
  absl::StatusOr<Key> Load(const std::string& path);

  // Says something about the spec that belongs to no single key.
  void Note(const std::string& note);
  const std::vector<std::string>& notes() const { return notes_; }

  // Adds an error, unless it is known or there are too many.
  void Fail(const std::string& error);
  // Gives the values of the wrong type, and the refusals.
  absl::Status status() const;

  // Decides the fate of the unread keys by the table of foreign
  // keys. Returns all keys that have a fate of their own, in the file's order.
  std::vector<const Entry*> Settle();

 private:
  friend class Key;

  void Open(Entry& entry);
  void AddKeys(Entry& parent, const YAML::Node& map, int depth);
  void Add(Entry& parent, const std::string& key, const std::string& name,
           const YAML::Node& at, const YAML::Node& value);

  std::deque<Entry> entries_;
  size_t visits_ = 0;
  std::vector<std::string> errors_;
  std::vector<std::string> notes_;
};

}  // namespace traind::recipes

#endif  // CLIENT_IMPORT_RECIPE_H_
