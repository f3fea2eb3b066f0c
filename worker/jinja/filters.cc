// Implements the filters that take one value, and the tests, such as `defined`.

#include <array>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "worker/jinja/builtins.h"
#include "worker/jinja/json.h"
#include "worker/jinja/operators.h"
#include "worker/jinja/printing.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Value::Kind;
using Table = absl::flat_hash_map<std::string_view, Builtin>;

Value Default(Context&, const Value& self, Arguments& arguments) {
  const Value fallback = arguments.Take(0, "default_value", Value::String(""));
  const bool if_false = arguments.TakeFlag(1, "boolean");
  return self.is_undefined() || (if_false && !IsTrue(self)) ? fallback : self;
}

Value AsString(Context& context, const Value& self, Arguments&) {
  return ToString(context, self);
}

Value Safe(Context& context, const Value& self, Arguments&) {
  return ToString(context, self).WithSafe(true);
}

Value Escape(Context& context, const Value& self, Arguments&) {
  return EscapeHtml(context, ToString(context, self));
}

Value Trim(Context& context, const Value& self, Arguments& arguments) {
  return Strip(context, ToString(context, self),
               arguments.Take(0, "chars", Value::None()), Side::kBoth);
}

template <Case kCase>
Value CaseFilter(Context& context, const Value& self, Arguments&) {
  return ChangeCase(context, ToString(context, self), kCase);
}

Value ReplaceFilter(Context& context, const Value& self, Arguments& arguments) {
  const Value count = arguments.Take(2, "count", Value::None());
  return Replace(context, ToString(context, self).WithSafe(false),
                 ToString(context, arguments.Take(0, "old")),
                 ToString(context, arguments.Take(1, "new")),
                 count.is_none() ? -1 : count.integer());
}

Value Format(Context& context, const Value& self, Arguments& arguments) {
  const Value named = arguments.TakeNamed(context);
  return FormatWithPercent(
      context, ToString(context, self),
      IsTrue(named) ? named : Value::List(arguments.TakeFrom(0), Kind::kTuple));
}

// An indentation is a string, or a number of spaces.
Value IndentationOf(Context& context, const Value& width) {
  return width.is_string()
             ? width
             : Apply(context, Operator::kMultiply, Value::String(" "), width);
}

Value Indent(Context& context, const Value& self, Arguments& arguments) {
  const Value indentation =
      IndentationOf(context, arguments.Take(0, "width", Value::Int(4)));
  const bool first = arguments.TakeFlag(1, "first");
  const bool blank = arguments.TakeFlag(2, "blank");
  // The extra line end keeps a last line that is empty.
  const std::span<const Value> lines = SplitLines(
      context, TextBuilder::Concatenate(context, self, Value::String("\n")),
      /*keep_ends=*/false);
  TextBuilder out(context);
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) out.Append("\n");
    if (is_first ? first : blank || IsTrue(line)) out.Append(indentation);
    out.Append(line);
  }
  return out.Finish();
}

Value AsJson(Context& context, const Value& self, Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.TakeFlag(0, "ensure_ascii"),
                  .sort_keys = arguments.TakeFlag(3, "sort_keys")};
  if (const Value width = arguments.Take(1, "indent", Value::None());
      !width.is_none()) {
    style.indent = IndentationOf(context, width).text();
    style.item_separator = ",";
  }
  if (const Value pair = arguments.Take(2, "separators", Value::None());
      !pair.is_none()) {
    if (pair.items().size() != 2) Fail("tojson needs two separators");
    style.item_separator = pair.items()[0].text();
    style.key_separator = pair.items()[1].text();
  }
  return ToJson(context, self, style);
}

std::optional<double> NumberIn(Context& context, const Value& value) {
  if (value.is_number() || value.is_undefined()) return value.number();
  if (!value.is_string()) return std::nullopt;
  context.Spend(value.text().size());
  double number = 0;
  if (!absl::SimpleAtod(value.text(), &number)) return std::nullopt;
  return number;
}

Value AsFloat(Context& context, const Value& self, Arguments& arguments) {
  const Value fallback = arguments.Take(0, "default", Value::Float(0));
  const std::optional<double> number = NumberIn(context, self);
  return number ? Value::Float(*number) : fallback;
}

Value AsInteger(Context& context, const Value& self, Arguments& arguments) {
  const Value fallback = arguments.Take(0, "default", Value::Int(0));
  if (self.is_integral()) return Value::Int(self.integer());
  const std::optional<double> number = NumberIn(context, self);
  if (int64_t exact = 0;
      self.is_string() && absl::SimpleAtoi(self.text(), &exact)) {
    return Value::Int(exact);
  }
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) Fail("an integer needs over 64 bits");
  return Value::Int(static_cast<int64_t>(*number));
}

Value Absolute(Context& context, const Value& self, Arguments&) {
  return Apply(context, Operator::kMultiply, self,
               Value::Int(std::signbit(self.number()) ? -1 : 1));
}

Value Round(Context& context, const Value& self, Arguments& arguments) {
  const int64_t digits =
      arguments.Take(0, "precision", Value::Int(0)).integer();
  const std::string_view method =
      arguments.Take(1, "method", Value::String("common")).text();
  if (digits < 0 || digits > 20) Fail("round takes a precision from 0 to 20");
  if (method == "common") {
    if (self.is_integral()) return self;
    // Python rounds the exact decimal value, as printing does.
    context.Spend(32);
    const std::string rounded = absl::StrFormat("%.*f", digits, self.number());
    return Value::Float(*NumberIn(context, Value::String(rounded)));
  }
  if (method != "ceil" && method != "floor")
    Fail("round takes the method common, ceil or floor");
  const double scale = std::pow(10, digits);
  const double scaled = self.number() * scale;
  return Value::Float(
      (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale);
}

template <Kind... kKinds>
Value IsOneOf(Context&, const Value& self, Arguments&) {
  return Value::Bool(((self.kind() == kKinds) || ...));
}

Value IsDefined(Context&, const Value& self, Arguments&) {
  return Value::Bool(!self.is_undefined());
}

template <bool kTruth>
Value IsBool(Context&, const Value& self, Arguments&) {
  return Value::Bool(self.kind() == Kind::kBool && IsTrue(self) == kTruth);
}

template <Operator kOperator>
Value Compares(Context& context, const Value& self, Arguments& arguments) {
  return Apply(context, kOperator, self, arguments.Take(0, "other"));
}

Value IsSameAs(Context& context, const Value& self, Arguments& arguments) {
  const Value other = arguments.Take(0, "other");
  if (self.kind() != other.kind() || self.is_undefined())
    return Value::Bool(false);
  if (self.is_dict()) return Value::Bool(&self.entries() == &other.entries());
  return Value::Bool(Equal(context, self, other) &&
                     (!self.is_list_or_tuple() ||
                      self.items().data() == other.items().data()));
}

Value HasRemainder(Context& context, const Value& self, const Value& divisor,
                   int remainder) {
  return Value::Bool(Equal(context, Value::Int(remainder),
                           Apply(context, Operator::kModulo, self, divisor)));
}

template <int kRemainder>
Value HasParity(Context& context, const Value& self, Arguments&) {
  return HasRemainder(context, self, Value::Int(2), kRemainder);
}

Value IsDivisibleBy(Context& context, const Value& self, Arguments& arguments) {
  return HasRemainder(context, self, arguments.Take(0, "num"), 0);
}

template <bool kUpper>
Value IsInCase(Context& context, const Value& self, Arguments& arguments) {
  const Value string = ToString(context, self);
  return FindMethod(string, kUpper ? "isupper" : "islower")(context, string,
                                                            arguments);
}

}  // namespace

Builtin FindFilter(std::string_view name) {
  static const Table& filters = *new Table{
      {"abs", Absolute},
      {"capitalize", CaseFilter<Case::kCapitalized>},
      {"d", Default},
      {"default", Default},
      {"e", Escape},
      {"escape", Escape},
      {"float", AsFloat},
      {"format", Format},
      {"indent", Indent},
      {"int", AsInteger},
      {"lower", CaseFilter<Case::kLower>},
      {"replace", ReplaceFilter},
      {"round", Round},
      {"safe", Safe},
      {"string", AsString},
      {"title", CaseFilter<Case::kTitleFilter>},
      {"tojson", AsJson},
      {"trim", Trim},
      {"upper", CaseFilter<Case::kUpper>},
  };
  const auto found = filters.find(name);
  return found == filters.end() ? FindSequenceFilter(name) : found->second;
}

Builtin FindTest(std::string_view name) {
  using enum Value::Kind;
  using enum Operator;
  static const Table& tests = *new Table{
      {"defined", IsDefined},
      {"undefined", IsOneOf<kUndefined>},
      {"none", IsOneOf<kNone>},
      {"boolean", IsOneOf<kBool>},
      {"integer", IsOneOf<kInt>},
      {"float", IsOneOf<kFloat>},
      {"number", IsOneOf<kBool, kInt, kFloat>},
      {"string", IsOneOf<kString>},
      {"mapping", IsOneOf<kDict>},
      {"sequence", IsOneOf<kUndefined, kString, kList, kTuple, kDict>},
      {"iterable",
       IsOneOf<kUndefined, kString, kList, kTuple, kDict, kGenerator, kLoop>},
      {"callable", IsOneOf<kUndefined, kLoop, kMacro, kFunction>},
      {"true", IsBool<true>},
      {"false", IsBool<false>},
      {"even", HasParity<0>},
      {"odd", HasParity<1>},
      {"divisibleby", IsDivisibleBy},
      {"lower", IsInCase<false>},
      {"upper", IsInCase<true>},
      {"sameas", IsSameAs},
      {"in", Compares<kIn>},
      {"==", Compares<kEqual>},
      {"eq", Compares<kEqual>},
      {"equalto", Compares<kEqual>},
      {"!=", Compares<kNotEqual>},
      {"ne", Compares<kNotEqual>},
      {"<", Compares<kLess>},
      {"lt", Compares<kLess>},
      {"lessthan", Compares<kLess>},
      {"<=", Compares<kLessOrEqual>},
      {"le", Compares<kLessOrEqual>},
      {">", Compares<kGreater>},
      {"gt", Compares<kGreater>},
      {"greaterthan", Compares<kGreater>},
      {">=", Compares<kGreaterOrEqual>},
      {"ge", Compares<kGreaterOrEqual>},
  };
  const auto found = tests.find(name);
  return found == tests.end() ? nullptr : found->second;
}

}  // namespace traind::jinja
