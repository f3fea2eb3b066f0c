// Defines the values of a template, which behave as Python's do.
#ifndef WORKER_JINJA_VALUE_H_
#define WORKER_JINJA_VALUE_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "worker/jinja/context.h"

namespace traind::jinja {

// Labels a string of the input, so that the caller can find it again in the
// output. The template's own text has the origin 0.
using Origin = uint32_t;

// Says where a range of a text's bytes came from.
struct Mark {
  uint32_t begin, end;
  Origin origin;
  // Is true inside {% generation %}.
  bool generated;
};

// Holds a string that was put together from others. The marks are sorted, and
// leave out the template's own text unless that is generated.
struct Buffer {
  Array<char> bytes;
  Array<Mark> marks;
};

struct Entry;

// A small handle that is passed by value. What it refers to belongs to the
// Context, the template or the caller's input.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kTuple,
    // The result of a filter such as `map`. As Python's generators are, it is
    // always true, and gives its items only once.
    kGenerator,
    kDict,
    kNamespace,
    kLoop,
    kMacro,
    kFunction,
  };

  Value() = default;

  // `name` is for the error that using the value gives.
  static Value Undefined(std::string_view name) {
    return {Kind::kUndefined, name.data(), name.size()};
  }
  static Value None() { return {Kind::kNone, nullptr, 0}; }
  static Value Bool(bool value) {
    Value result = Int(value);
    result.kind_ = Kind::kBool;
    return result;
  }
  static Value Int(int64_t value) {
    Value result(Kind::kInt, nullptr, 0);
    result.integer_ = value;
    return result;
  }
  static Value Float(double value) {
    Value result(Kind::kFloat, nullptr, 0);
    result.real_ = value;
    return result;
  }
  // `text` must be UTF-8, and must outlive the rendering.
  static Value String(std::string_view text, Origin origin = 0) {
    Value result(Kind::kString, text.data(), text.size());
    result.origin_ = origin;
    return result;
  }
  // `text` must lie in `buffer`.
  static Value StringIn(Buffer* buffer, std::string_view text) {
    Value result = String(text);
    result.buffer_ = buffer;
    return result;
  }
  static Value List(std::span<const Value> items, Kind kind = Kind::kList) {
    return {kind, items.data(), items.size()};
  }
  // Wraps what a generator, a dict, a namespace, a loop, a macro or a function
  // consists of.
  static Value Object(Kind kind, void* object) { return {kind, object, 0}; }

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  // Is false for what `x if y` gives when `y` is false.
  bool is_missing() const { return is_undefined() && size_ > 0; }
  std::string_view missing_name() const {
    return {static_cast<const char*>(pointer_), is_undefined() ? size_ : 0};
  }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_integral() const {
    return kind_ == Kind::kInt || kind_ == Kind::kBool;
  }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_list_or_tuple() const {
    return kind_ == Kind::kList || kind_ == Kind::kTuple;
  }

  // These fail if the value is of another kind.
  int64_t integer() const {
    if (!is_integral()) FailAs("an integer");
    return integer_;
  }
  double number() const {
    if (!is_number()) FailAs("a number");
    return kind_ == Kind::kFloat ? real_ : static_cast<double>(integer_);
  }
  std::string_view text() const {
    if (!is_string()) FailAs("a string");
    return {static_cast<const char*>(pointer_), size_};
  }
  std::span<const Value> items() const {
    if (!is_list_or_tuple()) FailAs("a list");
    return {static_cast<const Value*>(pointer_), size_};
  }
  Array<Entry>& entries() const {
    if (!is_dict() && kind_ != Kind::kNamespace) FailAs("a mapping");
    return object<Array<Entry>>();
  }
  // Fails with a message which says that the value is not `expected`.
  [[noreturn]] void FailAs(std::string_view expected) const;

  // The caller must have checked the kind.
  template <typename T>
  T& object() const {
    return *static_cast<T*>(const_cast<void*>(pointer_));
  }

  // The remaining methods are for strings. One without a buffer has a single
  // origin.
  Buffer* buffer() const { return buffer_; }
  Origin origin() const { return origin_; }
  // Returns `part`, which must lie in text(), with its origins.
  Value Part(std::string_view part) const {
    Value result = *this;
    result.pointer_ = part.data();
    result.size_ = part.size();
    return result;
  }
  // Is true after the filter `safe`. Adding such a string to another escapes
  // the other for HTML.
  bool is_safe() const { return safe_; }
  Value WithSafe(bool safe) const {
    Value result = *this;
    result.safe_ = safe;
    return result;
  }

 private:
  Value(Kind kind, const void* pointer, size_t size)
      : pointer_(pointer), size_(size), kind_(kind) {}

  union {
    const void* pointer_ = nullptr;
    int64_t integer_;
    double real_;
  };
  Buffer* buffer_ = nullptr;
  uint32_t size_ = 0;
  Origin origin_ = 0;
  Kind kind_ = Kind::kUndefined;
  bool safe_ = false;
};

struct Entry {
  Value key, value;
};

Value NewDict(Context& context, Value::Kind kind = Value::Kind::kDict);
// Returns null if the dict or the namespace lacks `key`.
Value* Find(Context& context, const Value& dict, const Value& key);
// A new key goes last, and an old one keeps its place.
void Set(Context& context, const Value& dict, const Value& key,
         const Value& value);

// Copies `items` into the context.
Value NewList(Context& context, std::span<const Value> items,
              Value::Kind kind = Value::Kind::kList);
Value NewGenerator(Context& context, std::span<const Value> items);
// Returns a dict's keys and values as tuples.
std::span<const Value> PairsOf(Context& context, const Value& dict);

// These are Python's bool(), len(), iter(), == and <.
bool IsTrue(const Value& value);
int64_t Length(Context& context, const Value& value);
std::span<const Value> Iterate(Context& context, const Value& value);
bool Equal(Context& context, const Value& a, const Value& b);
bool Less(Context& context, const Value& a, const Value& b);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_VALUE_H_
