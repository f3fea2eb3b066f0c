// Implements the filters that take a sequence or a mapping.

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "worker/jinja/builtins.h"
#include "worker/jinja/operators.h"
#include "worker/jinja/printing.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

// Looks up a path such as "function.name" or "0". A path of none gives `item`.
Value Follow(Context& context, Value item, const Value& path) {
  context.Spend(1);
  if (path.is_none()) return item;
  if (!path.is_string()) return GetItem(context, item, path);
  for (std::string_view rest = path.text();;) {
    const size_t dot = Search(context, rest, ".");
    const std::string_view key = rest.substr(0, dot);
    int64_t index = 0;
    item = GetItem(
        context, item,
        absl::SimpleAtoi(key, &index) ? Value::Int(index) : Value::String(key));
    if (dot == std::string_view::npos) return item;
    rest.remove_prefix(dot + 1);
  }
}

// Pairs each item with the key by which it is compared. The order of strings
// ignores their case unless `case_sensitive` is set.
std::span<Entry> WithKeys(Context& context, std::span<const Value> items,
                          const Value& path, bool case_sensitive) {
  Array<Entry> keyed;
  keyed.Reserve(context, items.size());
  for (const Value& item : items) {
    Value key = Follow(context, item, path);
    if (key.is_string() && !case_sensitive)
      key = ChangeCase(context, key, Case::kLower);
    keyed.Add(context, {key, item});
  }
  return keyed.view();
}

// Takes the arguments `case_sensitive` and `attribute`, from `position` on.
std::span<Entry> WithKeys(Context& context, const Value& sequence,
                          Arguments& arguments, size_t position) {
  return WithKeys(context, Iterate(context, sequence),
                  arguments.Take(position + 1, "attribute", Value::None()),
                  arguments.TakeFlag(position, "case_sensitive"));
}

Value Sorted(Context& context, std::span<Entry> keyed, bool reverse) {
  std::ranges::stable_sort(keyed, [&](const Entry& a, const Entry& b) {
    return reverse ? Less(context, b.key, a.key) : Less(context, a.key, b.key);
  });
  Array<Value> items;
  for (const Entry& entry : keyed) items.Add(context, entry.value);
  return Value::List(items.view());
}

Value Sort(Context& context, const Value& self, Arguments& arguments) {
  return Sorted(context, WithKeys(context, self, arguments, 1),
                arguments.TakeFlag(0, "reverse"));
}

Value SortDict(Context& context, const Value& self, Arguments& arguments) {
  const bool by_value =
      arguments.Take(1, "by", Value::String("key")).text() == "value";
  return Sorted(context,
                WithKeys(context, PairsOf(context, self), Value::Int(by_value),
                         arguments.TakeFlag(0, "case_sensitive")),
                arguments.TakeFlag(2, "reverse"));
}

template <bool kLargest>
Value Extreme(Context& context, const Value& self, Arguments& arguments) {
  const Value sorted =
      Sorted(context, WithKeys(context, self, arguments, 0), kLargest);
  return GetItem(context, sorted, Value::Int(0));
}

Value Unique(Context& context, const Value& self, Arguments& arguments) {
  const Value seen = NewDict(context);
  Array<Value> items;
  for (const auto& [key, item] : WithKeys(context, self, arguments, 0)) {
    if (Find(context, seen, key) != nullptr) continue;
    seen.entries().Add(context, {key, item});
    items.Add(context, item);
  }
  return NewGenerator(context, items.view());
}

Value Count(Context& context, const Value& self, Arguments&) {
  return Value::Int(Length(context, self));
}

Value AsList(Context& context, const Value& self, Arguments&) {
  return Value::List(Iterate(context, self));
}

Value First(Context& context, const Value& self, Arguments&) {
  if (self.is_string()) return GetItem(context, self, Value::Int(0));
  const std::span<const Value> items = Iterate(context, self);
  if (items.empty()) return {};
  if (self.kind() == Value::Kind::kGenerator)
    self.object<std::span<const Value>>() = items.subspan(1);
  return items.front();
}

Value Last(Context& context, const Value& self, Arguments&) {
  return GetItem(context,
                 self.is_string() ? self : Value::List(Iterate(context, self)),
                 Value::Int(-1));
}

Value Reverse(Context& context, const Value& self, Arguments&) {
  const Value reversed = Slice(
      context, self.is_string() ? self : Value::List(Iterate(context, self)),
      Value::None(), Value::None(), Value::Int(-1));
  const bool is_eager =
      self.is_string() || self.kind() == Value::Kind::kGenerator;
  return is_eager ? reversed : NewGenerator(context, reversed.items());
}

Value Items(Context& context, const Value& self, Arguments&) {
  if (self.is_undefined()) return NewGenerator(context, {});
  return NewGenerator(context, PairsOf(context, self));
}

Value JoinFilter(Context& context, const Value& self, Arguments& arguments) {
  const Value separator = arguments.Take(0, "d", Value::String(""));
  const Value path = arguments.Take(1, "attribute", Value::None());
  Array<Value> texts;
  for (const Value& item : Iterate(context, self))
    texts.Add(context, ToString(context, Follow(context, item, path)));
  return Join(context, ToString(context, separator), texts.view());
}

Value Sum(Context& context, const Value& self, Arguments& arguments) {
  const Value path = arguments.Take(0, "attribute", Value::None());
  Value sum = arguments.Take(1, "start", Value::Int(0));
  for (const Value& item : Iterate(context, self))
    sum = Apply(context, Operator::kAdd, sum, Follow(context, item, path));
  return sum;
}

// Unlike a loop, `map` and `select` take none for an empty sequence.
std::span<const Value> IterateIfTrue(Context& context, const Value& value) {
  return IsTrue(value) ? Iterate(context, value) : std::span<const Value>();
}

Builtin Require(Builtin (*find)(std::string_view), const Value& name) {
  const Builtin builtin = find(name.text());
  if (builtin == nullptr)
    Fail("the filter or test '", name.text().substr(0, 60), "' is unknown");
  return builtin;
}

Value Map(Context& context, const Value& self, Arguments& arguments) {
  Array<Value> results;
  if (const std::optional<Value> name = arguments.TakeIfGiven(0, "")) {
    const Arguments rest = arguments.TakeRest(1);
    for (const Value& item : IterateIfTrue(context, self))
      results.Add(context,
                  Call(Require(FindFilter, *name), context, item, rest));
  } else {
    const Value path = arguments.Take(0, "attribute");
    const Value fallback = arguments.Take(0, "default", Value::None());
    for (const Value& item : IterateIfTrue(context, self)) {
      const Value found = Follow(context, item, path);
      results.Add(context, found.is_undefined() && !fallback.is_none()
                               ? fallback
                               : found);
    }
  }
  return NewGenerator(context, results.view());
}

template <bool kKeep, bool kByAttribute>
Value Select(Context& context, const Value& self, Arguments& arguments) {
  const Value path =
      kByAttribute ? arguments.Take(0, "attribute") : Value::None();
  const std::optional<Value> test = arguments.TakeIfGiven(kByAttribute, "");
  const Arguments rest = arguments.TakeRest(kByAttribute + 1);
  Array<Value> kept;
  for (const Value& item : IterateIfTrue(context, self)) {
    Value result = Follow(context, item, path);
    if (test) result = Call(Require(FindTest, *test), context, result, rest);
    if (IsTrue(result) == kKeep) kept.Add(context, item);
  }
  return NewGenerator(context, kept.view());
}

}  // namespace

Builtin FindSequenceFilter(std::string_view name) {
  static const auto& filters =
      *new absl::flat_hash_map<std::string_view, Builtin>{
          {"count", Count},
          {"dictsort", SortDict},
          {"first", First},
          {"items", Items},
          {"join", JoinFilter},
          {"last", Last},
          {"length", Count},
          {"list", AsList},
          {"map", Map},
          {"max", Extreme<true>},
          {"min", Extreme<false>},
          {"reject", Select<false, false>},
          {"rejectattr", Select<false, true>},
          {"reverse", Reverse},
          {"select", Select<true, false>},
          {"selectattr", Select<true, true>},
          {"sort", Sort},
          {"sum", Sum},
          {"unique", Unique},
      };
  const auto found = filters.find(name);
  return found == filters.end() ? nullptr : found->second;
}

}  // namespace traind::jinja
