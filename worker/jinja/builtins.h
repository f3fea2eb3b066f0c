// Finds the filters, tests, methods and global functions that a template may
// call. None of them reaches outside the rendering.
#ifndef WORKER_JINJA_BUILTINS_H_
#define WORKER_JINJA_BUILTINS_H_

#include <string_view>

#include "worker/jinja/arguments.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

// `self` is what a filter or a test applies to, or the object of a method.
using Builtin = Value (*)(Context& context, const Value& self,
                          Arguments& arguments);

// Each returns null for an unknown name.
Builtin FindFilter(std::string_view name);
Builtin FindTest(std::string_view name);
Builtin FindMethod(const Value& object, std::string_view name);
Builtin FindGlobal(std::string_view name);

// Returns true if `name` is a method that would change the list or the dict.
// The sandbox of Transformers makes those undefined.
bool IsHiddenMethod(const Value& object, std::string_view name);

// Is the part of FindFilter for the filters that take a sequence.
Builtin FindSequenceFilter(std::string_view name);

inline Value Call(Builtin builtin, Context& context, const Value& self,
                  Arguments arguments) {
  const Context::Nesting nesting(context);
  context.Spend(1 + arguments.size());
  const Value result = builtin(context, self, arguments);
  arguments.CheckAllTaken();
  return result;
}

// Is what a value of the kind kFunction holds.
struct Function {
  Builtin builtin;
  Value self;
};

inline Value NewFunction(Context& context, Builtin builtin,
                         const Value& self = {}) {
  return Value::Object(Value::Kind::kFunction,
                       context.New(Function{builtin, self}));
}

}  // namespace traind::jinja

#endif  // WORKER_JINJA_BUILTINS_H_
