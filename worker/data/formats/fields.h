// Gives the readers of records and turns their values, and keeps track of those
// that nothing has read.
#ifndef WORKER_DATA_FORMATS_FIELDS_H_
#define WORKER_DATA_FORMATS_FIELDS_H_

#include <simdjson.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "worker/data/formats/keys.h"

namespace traind {

namespace dom = simdjson::dom;

// Holds what the readers of one file share.
class Reading {
 public:
  explicit Reading(bool first_reader, bool json_answers = false)
      : first_reader_(first_reader), json_answers_(json_answers) {}

  // Is true under the rules of `reader_version` 1. They must refuse what they
  // once refused, because a job may have skipped those records.
  bool first_reader() const { return first_reader_; }
  // Is true from version 3 on, where an answer may be an object or any list.
  bool json_answers() const { return json_answers_; }

  // Queues a warning, unless the file has had it already.
  void Remark(std::string text);
  std::vector<std::string> TakeRemarks() { return std::exchange(queued_, {}); }

 private:
  bool first_reader_, json_answers_;
  std::set<std::string> given_;
  std::vector<std::string> queued_;
};

struct Field {
  std::string_view key;
  dom::element value;
  // A reader sets it once the value has taken effect.
  bool read = false;
};

// Finds the values of one object after another by their uses. It matches keys
// with spellings only once for each set of keys.
class Fields {
 public:
  struct Match {
    Use use;
    // Is an index of fields().
    size_t field;
  };

  explicit Fields(Vocabulary words) : words_(std::move(words)) {}

  // Turns to another object, which ends the life of earlier fields. `made` has
  // further ones.
  void Bind(dom::object object, std::optional<dom::object> made = std::nullopt);

  // Returns the fields of a use that are not null, the preferred one first.
  absl::InlinedVector<Field*, 4> All(Use use);
  // Returns the first of them, if there is one, and marks it as read.
  Field* Take(Use use);
  // Returns true if the object has a key for the use, even with a null.
  bool Has(Use use) const;
  bool Ignores(std::string_view key) const { return words_.Ignores(key); }
  bool has_flags() const { return layout_->has_flags; }
  const std::vector<Match>& matches() const { return layout_->matches; }
  bool has_ignored() const { return layout_->has_ignored; }
  const std::vector<Field>& fields() const { return fields_; }
  std::vector<std::string> Keys() const;

  // Returns the error for a required key that is absent or null.
  absl::Status Missing(Use use, std::string_view key) const;

  // Calls `report` for each field that holds something, is unread, and is
  // neither ignored nor bookkeeping. Once it returns true for a key, it may not
  // be called for that key again.
  void ReportUnread(absl::FunctionRef<bool(const Field&)> report);

 private:
  struct Layout {
    std::vector<Match> matches;
    // Says for each field whether it needs no notice.
    std::vector<bool> quiet;
    bool has_ignored = false;
    bool has_flags = false;
  };

  Layout MatchKeys() const;
  bool IsTag(const Field& field) const;

  Vocabulary words_;
  std::vector<Field> fields_;
  // A layout is stored under the list of its keys.
  std::map<std::vector<std::string>, Layout> layouts_;
  const std::vector<std::string>* keys_ = nullptr;
  Layout* layout_ = nullptr;
};

// Holds a value that may be given inside a string, as in a table's cell. It is
// JSON there, or else as Python prints it.
class Unwrapped {
 public:
  Unwrapped(dom::element given, const Reading& reading);

  // Returns nothing if the given string is neither.
  const std::optional<dom::element>& value() const { return value_; }
  bool is_python() const { return is_python_; }
  std::optional<dom::array> list() const;
  std::optional<dom::object> object() const;
  // Returns the entries of a list, or else the value alone.
  std::vector<dom::element> Entries() const;

 private:
  bool Parse(std::string_view json);

  dom::parser parser_;
  std::optional<dom::element> value_;
  bool is_python_ = false;
};

// Returns the value of the first of the keys that has one. Null counts as
// absent, and letter case and surrounding spaces do not matter.
std::optional<dom::element> Find(dom::object object,
                                 std::initializer_list<std::string_view> keys);

std::optional<std::string_view> StringOf(dom::element value);
std::string ToJson(dom::element value);

// Returns the text of a string, a number or a list of parts with `text`. An
// absent value gives "".
absl::StatusOr<std::string> TextOf(const std::optional<dom::element>& value,
                                   std::string_view key);
absl::StatusOr<std::string> TextOf(const Field* field);

bool IsBlankString(dom::element value);
// Returns false for a null, a blank string, and a list or object of only those.
bool HoldsSomething(dom::element value);

// Reads a word such as "False" or "yes".
std::optional<bool> TruthOfWord(std::string_view word);
// Reads a boolean or such a word and, if `numbers` is set, 0 or 1.
std::optional<bool> TruthOf(dom::element value, bool numbers);

// Calls `visit` with each field that is a readable flag, and with whether it
// asks for training.
void ForEachFlag(Fields& fields, absl::FunctionRef<void(Field&, bool)> visit);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_FIELDS_H_
