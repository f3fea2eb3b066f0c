// Implements the methods of Python's objects, and the global functions.

#include <utf8proc.h>

#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "worker/jinja/builtins.h"
#include "worker/jinja/loop.h"
#include "worker/jinja/operators.h"
#include "worker/jinja/printing.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Value::Kind;
using Table = absl::flat_hash_map<std::string_view, Builtin>;

constexpr size_t kNowhere = std::string_view::npos;
// This is the limit of Jinja's sandbox.
constexpr int64_t kLongestRange = 100'000;
constexpr size_t kLongestDateFormat = 200;
constexpr size_t kLongestMessage = 500;

template <Side kSide>
Value StripMethod(Context& context, const Value& self, Arguments& arguments) {
  return Strip(context, self, arguments.Take(0, "chars", Value::None()), kSide);
}

template <Side kSide>
Value SplitMethod(Context& context, const Value& self, Arguments& arguments) {
  return Value::List(
      Split(context, self, arguments.Take(0, "sep", Value::None()),
            arguments.Take(1, "maxsplit", Value::Int(-1)).integer(), kSide));
}

template <Side kSide>
Value Partition(Context& context, const Value& self, Arguments& arguments) {
  const Value separator = ToString(context, arguments.Take(0, "sep"));
  const auto parts = Split(context, self, separator, 1, kSide);
  const Value empty = Value::String("");
  return NewList(context,
                 parts.size() == 2 ? std::array{parts[0], separator, parts[1]}
                 : kSide == Side::kLeft ? std::array{self, empty, empty}
                                        : std::array{empty, empty, self},
                 Kind::kTuple);
}

// Applies the optional arguments `start` and `end` of a search.
Value SearchedPart(Context& context, const Value& self, Arguments& arguments) {
  if (arguments.size() < 2) return self;
  return Slice(context, self, arguments.Take(1, "start", Value::None()),
               arguments.Take(2, "end", Value::None()), Value::None());
}

template <Side kSide>
Value HasAffix(Context& context, const Value& self, Arguments& arguments) {
  const std::string_view text = SearchedPart(context, self, arguments).text();
  const Value given = arguments.Take(0, "prefix");
  return Value::Bool(std::ranges::any_of(
      given.is_string() ? std::span(&given, 1) : given.items(),
      [&](const Value& affix) {
        context.SpendOnBytes(affix.text().size());
        return kSide == Side::kLeft ? text.starts_with(affix.text())
                                    : text.ends_with(affix.text());
      }));
}

template <Side kSide>
Value RemoveAffix(Context& context, const Value& self, Arguments& arguments) {
  if (!IsTrue(HasAffix<kSide>(context, self, arguments))) return self;
  const size_t size = arguments.Take(0, "prefix").text().size();
  return self.Part(self.text().substr(kSide == Side::kLeft ? size : 0,
                                      self.text().size() - size));
}

template <Side kSide, bool kMustFind>
Value FindPart(Context& context, const Value& self, Arguments& arguments) {
  const std::string_view text = SearchedPart(context, self, arguments).text();
  const size_t at =
      Search(context, text, arguments.Take(0, "sub").text(), kSide);
  if (at == kNowhere && kMustFind) Fail("the substring is not found");
  if (at == kNowhere) return Value::Int(-1);
  return Value::Int(
      CountCharacters(context, {self.text().begin(), text.begin() + at}));
}

template <Case kCase>
Value CaseMethod(Context& context, const Value& self, Arguments&) {
  return ChangeCase(context, self, kCase);
}

template <bool (*kTest)(char32_t)>
Value AllCharacters(Context& context, const Value& self, Arguments&) {
  context.Spend(self.text().size());
  for (std::string_view rest = self.text(); !rest.empty();) {
    if (!kTest(TakeCharacter(rest).code)) return Value::Bool(false);
  }
  return Value::Bool(IsTrue(self));
}

bool IsDigit(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}
bool IsLetter(char32_t code) {
  return utf8proc_category_string(code)[0] == 'L';
}
bool IsLetterOrNumber(char32_t code) {
  return IsLetter(code) || utf8proc_category_string(code)[0] == 'N';
}

// A string is in a case if that case leaves it alone and the other does not.
template <Case kCase, Case kOther>
Value IsInCase(Context& context, const Value& self, Arguments&) {
  return Value::Bool(Equal(context, self, ChangeCase(context, self, kCase)) &&
                     !Equal(context, self, ChangeCase(context, self, kOther)));
}

Value ReplaceMethod(Context& context, const Value& self, Arguments& arguments) {
  return Replace(context, self, arguments.Take(0, "old"),
                 arguments.Take(1, "new"),
                 arguments.Take(2, "count", Value::Int(-1)).integer());
}

Value JoinMethod(Context& context, const Value& self, Arguments& arguments) {
  return Join(context, self, Iterate(context, arguments.Take(0, "iterable")));
}

Value SplitLinesMethod(Context& context, const Value& self,
                       Arguments& arguments) {
  return Value::List(
      SplitLines(context, self, arguments.TakeFlag(0, "keepends")));
}

Value CountParts(Context& context, const Value& self, Arguments& arguments) {
  const Value part = Value::String(arguments.Take(0, "sub").text());
  return Value::Int(Split(context, self, part, -1, Side::kLeft).size() - 1);
}

Value Get(Context& context, const Value& self, Arguments& arguments) {
  const Value* value = Find(context, self, arguments.Take(0, "key"));
  const Value fallback = arguments.Take(1, "default", Value::None());
  return value == nullptr ? fallback : *value;
}

Value Items(Context& context, const Value& self, Arguments&) {
  return Value::List(PairsOf(context, self));
}

Value Keys(Context& context, const Value& self, Arguments&) {
  return Value::List(Iterate(context, self));
}

Value Values(Context& context, const Value& self, Arguments&) {
  Array<Value> values;
  for (const Entry& entry : self.entries().view())
    values.Add(context, entry.value);
  return Value::List(values.view());
}

// A template can change no list or dict, so each can stand for its copy.
Value Copy(Context&, const Value& self, Arguments&) { return self; }

Value FromKeys(Context& context, const Value&, Arguments& arguments) {
  const Value value = arguments.Take(1, "value", Value::None());
  const Value dict = NewDict(context);
  for (const Value& key : Iterate(context, arguments.Take(0, "iterable")))
    Set(context, dict, key, value);
  return dict;
}

Value IndexOfItem(Context& context, const Value& self, Arguments& arguments) {
  const Value wanted = arguments.Take(0, "value");
  for (size_t i = 0; i < self.items().size(); ++i) {
    if (Equal(context, self.items()[i], wanted)) return Value::Int(i);
  }
  Fail("the value is not in the list");
}

Value CountItems(Context& context, const Value& self, Arguments& arguments) {
  const Value wanted = arguments.Take(0, "value");
  return Value::Int(std::ranges::count_if(self.items(), [&](const Value& item) {
    return Equal(context, item, wanted);
  }));
}

Value Cycle(Context&, const Value& self, Arguments& arguments) {
  const std::span<const Value> values = arguments.TakeFrom(0);
  if (values.empty()) Fail("loop.cycle needs a value");
  return values[self.object<Loop>().index % values.size()];
}

Value Changed(Context& context, const Value& self, Arguments& arguments) {
  const Value seen = NewList(context, arguments.TakeFrom(0));
  return Value::Bool(!Equal(
      context, std::exchange(self.object<Loop>().last_seen, seen), seen));
}

template <Kind kKind>
Value MakeMapping(Context& context, const Value&, Arguments& arguments) {
  const Value mapping = NewDict(context, kKind);
  const Value first = arguments.Take(0, "", Value::List({}));
  for (const Value& source : {first, arguments.TakeNamed(context)}) {
    for (const Value& pair : source.is_dict() ? PairsOf(context, source)
                                              : Iterate(context, source)) {
      if (pair.items().size() != 2) Fail("expected a key and a value");
      Set(context, mapping, pair.items()[0], pair.items()[1]);
    }
  }
  return mapping;
}

Value Range(Context& context, const Value&, Arguments& arguments) {
  const int64_t first = arguments.Take(0, "stop").integer();
  const std::optional<Value> second = arguments.TakeIfGiven(1, "");
  const int64_t step = arguments.Take(2, "", Value::Int(1)).integer();
  if (step == 0) Fail("a range has the step 0");
  const __int128 start = second ? first : 0;
  const __int128 distance = (second ? second->integer() : first) - start;
  const __int128 count = (distance + step - (step > 0 ? 1 : -1)) / step;
  if (count > kLongestRange) {
    throw Error(absl::StrCat("the template makes a range of over ",
                             kLongestRange, " numbers"),
                /*is_limit=*/true);
  }
  Array<Value> numbers;
  if (count > 0) numbers.Reserve(context, static_cast<size_t>(count));
  for (__int128 i = 0; i < count; ++i)
    numbers.Add(context, Value::Int(static_cast<int64_t>(start + i * step)));
  return Value::List(numbers.view());
}

Value RaiseException(Context& context, const Value&, Arguments& arguments) {
  const Value message = ToString(context, arguments.Take(0, "message"));
  Fail(Slice(context, message, Value::None(), Value::Int(kLongestMessage),
             Value::None())
           .text());
}

Value FormatToday(Context& context, const Value&, Arguments& arguments) {
  const std::string_view format = arguments.Take(0, "format").text();
  if (format.size() > kLongestDateFormat) Fail("a date's format is too long");
  context.Spend(32 * format.size());
  const absl::TimeZone zone = absl::UTCTimeZone();
  return CopyString(
      context,
      absl::FormatTime(format, absl::FromCivil(context.today(), zone), zone));
}

Builtin FindIn(const Table& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

Builtin FindStringMethod(std::string_view name) {
  static const Table& methods = *new Table{
      {"strip", StripMethod<Side::kBoth>},
      {"lstrip", StripMethod<Side::kLeft>},
      {"rstrip", StripMethod<Side::kRight>},
      {"split", SplitMethod<Side::kLeft>},
      {"rsplit", SplitMethod<Side::kRight>},
      {"splitlines", SplitLinesMethod},
      {"partition", Partition<Side::kLeft>},
      {"rpartition", Partition<Side::kRight>},
      {"startswith", HasAffix<Side::kLeft>},
      {"endswith", HasAffix<Side::kRight>},
      {"removeprefix", RemoveAffix<Side::kLeft>},
      {"removesuffix", RemoveAffix<Side::kRight>},
      {"find", FindPart<Side::kLeft, false>},
      {"rfind", FindPart<Side::kRight, false>},
      {"index", FindPart<Side::kLeft, true>},
      {"rindex", FindPart<Side::kRight, true>},
      {"count", CountParts},
      {"lower", CaseMethod<Case::kLower>},
      {"upper", CaseMethod<Case::kUpper>},
      {"capitalize", CaseMethod<Case::kCapitalized>},
      {"title", CaseMethod<Case::kTitleMethod>},
      {"isspace", AllCharacters<IsSpace>},
      {"isdigit", AllCharacters<IsDigit>},
      {"isalpha", AllCharacters<IsLetter>},
      {"isalnum", AllCharacters<IsLetterOrNumber>},
      {"islower", IsInCase<Case::kLower, Case::kUpper>},
      {"isupper", IsInCase<Case::kUpper, Case::kLower>},
      {"replace", ReplaceMethod},
      {"join", JoinMethod},
      {"format", FormatWithBraces},
  };
  return FindIn(methods, name);
}

}  // namespace

Builtin FindMethod(const Value& object, std::string_view name) {
  if (object.is_string()) return FindStringMethod(name);
  if (object.is_dict()) {
    if (name == "get") return Get;
    if (name == "items") return Items;
    if (name == "keys") return Keys;
    if (name == "values") return Values;
    if (name == "copy") return Copy;
  } else if (object.is_list_or_tuple()) {
    if (name == "index") return IndexOfItem;
    if (name == "count") return CountItems;
    if (name == "copy") return Copy;
  } else if (object.kind() == Kind::kLoop) {
    if (name == "cycle") return Cycle;
    if (name == "changed") return Changed;
  } else if (object.kind() == Kind::kFunction && name == "fromkeys" &&
             object.object<Function>().builtin == MakeMapping<Kind::kDict>) {
    return FromKeys;
  }
  return nullptr;
}

bool IsHiddenMethod(const Value& object, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem",
                                                 "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append",  "clear", "extend",
                                                 "insert",  "pop",   "remove",
                                                 "reverse", "sort"};
  if (object.is_dict()) return std::ranges::count(kOfDict, name) > 0;
  return object.kind() == Kind::kList && std::ranges::count(kOfList, name) > 0;
}

Builtin FindGlobal(std::string_view name) {
  if (name == "namespace") return MakeMapping<Kind::kNamespace>;
  if (name == "dict") return MakeMapping<Kind::kDict>;
  if (name == "range") return Range;
  if (name == "raise_exception") return RaiseException;
  if (name == "strftime_now") return FormatToday;
  return nullptr;
}

}  // namespace traind::jinja
