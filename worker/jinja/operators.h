// Implements the language's operators, subscripts and attributes.
#ifndef WORKER_JINJA_OPERATORS_H_
#define WORKER_JINJA_OPERATORS_H_

#include <string_view>

#include "worker/jinja/value.h"

namespace traind::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

// Integers have 64 bits, and a result that does not fit is an error.
Value Apply(Context& context, Operator op, const Value& a, const Value& b);

// `object.name` prefers a method to a key of that name, and `object[key]`
// prefers the key. Both are undefined if there is neither, and fail only if
// `object` itself is undefined.
Value GetAttribute(Context& context, const Value& object,
                   std::string_view name);
Value GetItem(Context& context, const Value& object, const Value& key);

// Is `object[start:stop:step]`. A bound that was left out is none.
Value Slice(Context& context, const Value& object, const Value& start,
            const Value& stop, const Value& step);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_OPERATORS_H_
