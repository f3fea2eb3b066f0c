#include "worker/jinja/value.h"

#include <array>
#include <utility>

#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Value::Kind;

bool EqualDicts(Context& context, const Value& a, const Value& b) {
  return a.entries().size == b.entries().size &&
         std::ranges::all_of(a.entries().view(), [&](const Entry& entry) {
           const Value* other = Find(context, b, entry.key);
           return other != nullptr && Equal(context, entry.value, *other);
         });
}

}  // namespace

void Value::FailAs(std::string_view expected) const {
  if (is_undefined()) {
    const std::string_view name(static_cast<const char*>(pointer_), size_);
    if (name.empty()) Fail("a value is undefined");
    Fail("'", name.substr(0, 60), "' is undefined");
  }
  static constexpr std::array kNames = {
      "undefined",   "none",   "a boolean", "an integer",  "a float",
      "a string",    "a list", "a tuple",   "a generator", "a dict",
      "a namespace", "a loop", "a macro",   "a function"};
  Fail("expected ", expected, ", not ", kNames[static_cast<int>(kind_)]);
}

Value NewDict(Context& context, Kind kind) {
  return Value::Object(kind, context.New(Array<Entry>()));
}

Value* Find(Context& context, const Value& dict, const Value& key) {
  for (Entry& entry : dict.entries().view()) {
    if (Equal(context, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void Set(Context& context, const Value& dict, const Value& key,
         const Value& value) {
  if (Value* old = Find(context, dict, key)) {
    *old = value;
  } else {
    dict.entries().Add(context, {key, value});
  }
}

Value NewList(Context& context, std::span<const Value> items, Kind kind) {
  Array<Value> copy;
  copy.AddAll(context, items);
  return Value::List(copy.view(), kind);
}

Value NewGenerator(Context& context, std::span<const Value> items) {
  return Value::Object(Kind::kGenerator, context.New(items));
}

std::span<const Value> PairsOf(Context& context, const Value& dict) {
  Array<Value> pairs;
  for (const auto& [key, value] : dict.entries().view())
    pairs.Add(context, NewList(context, std::array{key, value}, Kind::kTuple));
  return pairs.view();
}

bool IsTrue(const Value& value) {
  if (value.is_number()) return value.number() != 0;
  if (value.is_string()) return !value.text().empty();
  if (value.is_list_or_tuple()) return !value.items().empty();
  if (value.is_dict()) return value.entries().size > 0;
  return !value.is_undefined() && !value.is_none();
}

int64_t Length(Context& context, const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return CountCharacters(context, value.text());
  if (value.is_dict()) return value.entries().size;
  return value.items().size();
}

std::span<const Value> Iterate(Context& context, const Value& value) {
  if (value.is_undefined()) return {};
  if (value.kind() == Kind::kGenerator)
    return std::exchange(value.object<std::span<const Value>>(), {});
  Array<Value> items;
  if (value.is_dict()) {
    for (const Entry& entry : value.entries().view())
      items.Add(context, entry.key);
  } else if (value.is_string()) {
    items.Reserve(context, Length(context, value));
    for (std::string_view rest = value.text(); !rest.empty();)
      items.Add(context, value.Part(TakeCharacter(rest).bytes));
  } else {
    return value.items();
  }
  return items.view();
}

bool Equal(Context& context, const Value& a, const Value& b) {
  if (a.is_string() && b.is_string()) {
    const bool same_size = a.text().size() == b.text().size();
    context.SpendOnBytes(same_size ? a.text().size() : 0);
    return a.text() == b.text();
  }
  const Context::Nesting nesting(context);
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_undefined() || a.is_none()) return true;
  if (a.is_dict()) return EqualDicts(context, a, b);
  if (!a.is_list_or_tuple()) return &a.object<char>() == &b.object<char>();
  return std::ranges::equal(
      a.items(), b.items(),
      [&](const Value& x, const Value& y) { return Equal(context, x, y); });
}

bool Less(Context& context, const Value& a, const Value& b) {
  const Context::Nesting nesting(context);
  if (a.is_integral() && b.is_integral()) return a.integer() < b.integer();
  if (a.is_string()) {
    context.SpendOnBytes(std::min(a.text().size(), b.text().size()));
    return a.text() < b.text();
  }
  if (!a.is_list_or_tuple()) return a.number() < b.number();
  const std::span<const Value> left = a.items();
  const std::span<const Value> right = b.items();
  for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    if (!Equal(context, left[i], right[i]))
      return Less(context, left[i], right[i]);
  }
  return left.size() < right.size();
}

}  // namespace traind::jinja
