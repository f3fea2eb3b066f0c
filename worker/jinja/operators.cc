#include "worker/jinja/operators.h"

#include <cmath>
#include <limits>

#include "worker/jinja/builtins.h"
#include "worker/jinja/loop.h"
#include "worker/jinja/printing.h"
#include "worker/jinja/strings.h"

namespace traind::jinja {
namespace {

using Kind = Value::Kind;

int64_t Narrow(__int128 value) {
  if (value < std::numeric_limits<int64_t>::min() ||
      value > std::numeric_limits<int64_t>::max()) {
    Fail("an integer needs over 64 bits");
  }
  return static_cast<int64_t>(value);
}

int64_t ApplyToIntegers(Operator op, __int128 a, __int128 b) {
  if (op == Operator::kAdd) return Narrow(a + b);
  if (op == Operator::kSubtract) return Narrow(a - b);
  if (op == Operator::kMultiply) return Narrow(a * b);
  if (op == Operator::kPower) {
    if (b == 0) return 1;
    const __int128 root = ApplyToIntegers(op, a, b / 2);
    return Narrow(Narrow(root * root) * (b % 2 == 1 ? a : 1));
  }
  // Python rounds a quotient down, and C++ rounds it towards zero.
  const __int128 quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
  return Narrow(op == Operator::kModulo ? a - quotient * b : quotient);
}

double ApplyToFloats(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kPower) return std::pow(a, b);
  if (op == Operator::kDivide) return a / b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return op == Operator::kModulo ? rest : std::round((a - rest) / b);
}

Value ApplyToNumbers(Operator op, const Value& a, const Value& b) {
  const double left = a.number();
  const double right = b.number();
  if (right == 0 && (op == Operator::kDivide || op == Operator::kFloorDivide ||
                     op == Operator::kModulo)) {
    Fail("a division by zero");
  }
  if (a.is_integral() && b.is_integral() && op != Operator::kDivide &&
      (op != Operator::kPower || right >= 0)) {
    return Value::Int(ApplyToIntegers(op, a.integer(), b.integer()));
  }
  return Value::Float(ApplyToFloats(op, left, right));
}

Value Add(Context& context, const Value& a, const Value& b) {
  if (a.is_string()) {
    if (!a.is_safe() && !b.is_safe())
      return TextBuilder::Concatenate(context, a, b);
    return TextBuilder::Concatenate(context, EscapeHtml(context, a),
                                    EscapeHtml(context, b))
        .WithSafe(true);
  }
  if (!a.is_list_or_tuple()) return ApplyToNumbers(Operator::kAdd, a, b);
  Array<Value> items;
  items.Reserve(context, a.items().size() + b.items().size());
  items.AddAll(context, a.items());
  items.AddAll(context, b.items());
  return Value::List(items.view(), a.kind());
}

Value Repeat(Context& context, const Value& sequence, int64_t times) {
  if (!sequence.is_string() && !sequence.is_list_or_tuple())
    sequence.FailAs("a number, a string or a list");
  if (!IsTrue(sequence)) return sequence;
  if (sequence.is_string()) {
    TextBuilder out(context);
    for (; times > 0; --times) out.Append(sequence);
    return out.Finish();
  }
  Array<Value> items;
  for (; times > 0; --times) items.AddAll(context, sequence.items());
  return Value::List(items.view(), sequence.kind());
}

bool Contains(Context& context, const Value& container, const Value& item) {
  if (container.is_dict()) return Find(context, container, item) != nullptr;
  if (container.is_string()) {
    return Search(context, container.text(), item.text()) !=
           std::string_view::npos;
  }
  return std::ranges::any_of(
      Iterate(context, container),
      [&](const Value& other) { return Equal(context, item, other); });
}

bool Compare(Context& context, Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::kEqual:
      return Equal(context, a, b);
    case Operator::kNotEqual:
      return !Equal(context, a, b);
    case Operator::kLess:
      return Less(context, a, b);
    case Operator::kLessOrEqual:
      return Less(context, a, b) || Equal(context, a, b);
    case Operator::kGreater:
      return Less(context, b, a);
    case Operator::kGreaterOrEqual:
      return Less(context, b, a) || Equal(context, a, b);
    default:
      return Contains(context, b, a) == (op == Operator::kIn);
  }
}

const Value* FindKey(Context& context, const Value& object, const Value& key) {
  const bool has_keys = object.is_dict() || object.kind() == Kind::kNamespace;
  return has_keys ? Find(context, object, key) : nullptr;
}

Value CharactersBetween(Context& context, const Value& string, int64_t begin,
                        int64_t end) {
  std::string_view rest = SkipCharacters(context, string.text(), begin);
  rest.remove_suffix(SkipCharacters(context, rest, end - begin).size());
  return string.Part(rest);
}

}  // namespace

Value Apply(Context& context, Operator op, const Value& a, const Value& b) {
  if (op >= Operator::kEqual) return Value::Bool(Compare(context, op, a, b));
  if (op == Operator::kAdd) return Add(context, a, b);
  if (op == Operator::kConcatenate) {
    return TextBuilder::Concatenate(context, ToString(context, a),
                                    ToString(context, b));
  }
  if (op == Operator::kModulo && a.is_string())
    return FormatWithPercent(context, a, b);
  if (op == Operator::kMultiply && a.is_number() != b.is_number()) {
    return a.is_number() ? Repeat(context, b, a.integer())
                         : Repeat(context, a, b.integer());
  }
  // A remainder of floats takes a step for each bit between their exponents.
  if ((op == Operator::kModulo || op == Operator::kFloorDivide) &&
      !(a.is_integral() && b.is_integral()))
    context.Spend(2048);
  return ApplyToNumbers(op, a, b);
}

Value GetAttribute(Context& context, const Value& object,
                   std::string_view name) {
  if (object.is_undefined()) object.FailAs("");
  context.SpendOnBytes(name.size());
  if (const Builtin method = FindMethod(object, name))
    return NewFunction(context, method, object);
  if (object.kind() == Kind::kLoop)
    return object.object<Loop>().GetAttribute(name);
  const Value* value = FindKey(context, object, Value::String(name));
  return value == nullptr || IsHiddenMethod(object, name)
             ? Value::Undefined(name)
             : *value;
}

Value GetItem(Context& context, const Value& object, const Value& key) {
  if (object.is_undefined()) object.FailAs("");
  if (const Value* value = FindKey(context, object, key)) return *value;
  if (key.is_string()) return GetAttribute(context, object, key.text());
  if (!key.is_integral() || !(object.is_string() || object.is_list_or_tuple()))
    return {};
  const int64_t size = Length(context, object);
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return object.is_string()
             ? CharactersBetween(context, object, index, index + 1)
             : object.items()[index];
}

Value Slice(Context& context, const Value& object, const Value& start,
            const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_list_or_tuple())
    object.FailAs("a list or a string");
  const int64_t size = Length(context, object);
  const int64_t stride =
      step.is_none() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail("a slice has the step 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.is_none()) return fallback;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t begin = place(start, stride > 0 ? lowest : highest);
  const int64_t end = place(stop, stride > 0 ? highest : lowest);
  if (stride == 1) {
    const int64_t count = std::max<int64_t>(end - begin, 0);
    return object.is_string()
               ? CharactersBetween(context, object, begin, begin + count)
               : Value::List(object.items().subspan(begin, count),
                             object.kind());
  }
  const std::span<const Value> all = Iterate(context, object);
  Array<Value> items;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride)
    items.Add(context, all[i]);
  return object.is_string() ? Join(context, Value::String(""), items.view())
                            : Value::List(items.view(), object.kind());
}

}  // namespace traind::jinja
