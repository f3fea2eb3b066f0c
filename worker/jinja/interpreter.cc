#include "worker/jinja/interpreter.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "worker/jinja/loop.h"
#include "worker/jinja/printing.h"

namespace traind::jinja {
namespace {

using Kind = Node::Kind;

constexpr size_t kNoPosition = Arguments::kMost;
constexpr size_t kMostSuggested = 40;
// These filters and tests ask whether their operand is there.
constexpr std::string_view kTakeUndefined[] = {"d", "default", "defined",
                                               "undefined"};

// Holds the variables of the template, or of one run of a loop's body, a macro
// or a block. An {% if %} has no scope of its own.
struct Scope {
  Scope* parent = nullptr;
  Array<Entry> variables;
  // Is true once a macro refers to the scope, which must then stay as it is.
  bool captured = false;
};

// Is what a value of the kind kMacro holds.
struct Macro {
  const Node* node;
  Scope* scope;
};

// Says how a statement ended.
enum class Flow { kNormal, kBreak, kContinue };

class Interpreter {
 public:
  explicit Interpreter(Context& context) : context_(context) {}

  Value Run(const Node& root, const Value& variables) {
    scope_ = context_.New(Scope{.variables = variables.entries()});
    return Capture(root, scope_);
  }

  int line() const { return line_; }

 private:
  // Makes a new scope the current one for as long as it lives. Scopes are used
  // again, so that a long loop takes no memory.
  class EnteredScope {
   public:
    EnteredScope(Interpreter& interpreter, Scope* parent)
        : interpreter_(interpreter), outer_(interpreter.scope_) {
      std::vector<Scope*>& spare = interpreter.spare_scopes_;
      if (spare.empty()) spare.push_back(interpreter.context_.New(Scope()));
      interpreter.scope_ = spare.back();
      spare.pop_back();
      interpreter.scope_->parent = parent;
      interpreter.scope_->variables.size = 0;
    }
    EnteredScope(const EnteredScope&) = delete;
    ~EnteredScope() {
      Scope* left = std::exchange(interpreter_.scope_, outer_);
      if (!left->captured) interpreter_.spare_scopes_.push_back(left);
    }

   private:
    Interpreter& interpreter_;
    Scope* outer_;
  };

  Value* FindIn(const Scope& scope, std::string_view name) {
    context_.Spend(1 + scope.variables.size * (1 + name.size() / 16) / 8);
    for (auto& [key, value] : scope.variables.view()) {
      if (key.text() == name) return &value;
    }
    return nullptr;
  }

  Value LookUp(std::string_view name) {
    for (Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if (const Value* value = FindIn(*scope, name)) return *value;
    }
    const Builtin global = FindGlobal(name);
    return global == nullptr ? Value::Undefined(name)
                             : NewFunction(context_, global);
  }

  void Define(std::string_view name, const Value& value) {
    if (Value* old = FindIn(*scope_, name)) {
      *old = value;
    } else {
      scope_->variables.Add(context_, {Value::String(name), value});
    }
  }

  void Assign(const Node& target, const Value& value) {
    if (target.kind == Kind::kName) return Define(target.name, value);
    if (target.kind == Kind::kAttribute) {
      const Value object = LookUp(target[0].name);
      if (object.kind() != Value::Kind::kNamespace)
        object.FailAs("a namespace");
      return Set(context_, object, Value::String(target.name), value);
    }
    const std::span<const Value> items = Iterate(context_, value);
    if (items.size() != target.children.size())
      Fail("expected ", target.children.size(), " values, not ", items.size());
    for (size_t i = 0; i < items.size(); ++i) Assign(target[i], items[i]);
  }

  Flow Execute(const Node& node, TextBuilder& out) {
    const Context::Nesting nesting(context_);
    line_ = node.line;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node* statement : node.children) {
          if (const Flow flow = Execute(*statement, out); flow != Flow::kNormal)
            return flow;
        }
        break;
      case Kind::kOutput:
        Print(Evaluate(node[0]), out);
        break;
      case Kind::kIf:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (IsTrue(Evaluate(node[i]))) return Execute(node[i + 1], out);
        }
        break;
      case Kind::kFor:
        return ExecuteFor(node, out);
      case Kind::kSet:
        Assign(node[0], Evaluate(node[1]));
        break;
      case Kind::kWith: {
        const Value values = Evaluate(node[1]);
        const EnteredScope entered(*this, scope_);
        Assign(node[0], values);
        return Execute(node[2], out);
      }
      case Kind::kGeneration: {
        const size_t start = out.size();
        const EnteredScope entered(*this, scope_);
        Execute(node[0], out);
        out.MarkGenerated(start);
        break;
      }
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNormal;
  }

  Flow ExecuteFor(const Node& node, TextBuilder& out) {
    const Node& target = node[0];
    std::span<const Value> untested = Iterate(context_, Evaluate(node[1]));
    Scope* outer = scope_;
    Loop& loop = *context_.New(Loop());
    Array<Value> accepted;
    const auto test_next = [&] {
      if (untested.empty()) return false;
      const Value item = untested.front();
      untested = untested.subspan(1);
      const EnteredScope entered(*this, outer);
      Assign(target, item);
      if (IsTrue(Evaluate(node[2]))) accepted.Add(context_, item);
      loop.items = accepted.view();
      return true;
    };
    if (node.children[2] == nullptr) {
      loop.items = untested;
    } else {
      loop.find_more.emplace(test_next);
    }
    for (size_t i = 0; loop.Has(i); ++i) {
      loop.index = i;
      const EnteredScope entered(*this, outer);
      Assign(target, loop.items[i]);
      Define("loop", Value::Object(Value::Kind::kLoop, &loop));
      if (Execute(node[3], out) == Flow::kBreak) break;
    }
    // A namespace may keep `loop` for longer than `test_next` lives.
    loop.find_more.reset();
    if (!loop.items.empty() || node.children[4] == nullptr)
      return Flow::kNormal;
    const EnteredScope entered(*this, outer);
    return Execute(node[4], out);
  }

  Value Capture(const Node& body, Scope* parent) {
    const EnteredScope entered(*this, parent);
    TextBuilder out(context_);
    Execute(body, out);
    return out.Finish();
  }

  // Returns what a lookup found in `object`. A strict rendering must have found
  // something, unless the lookup is `optional`.
  Value Found(const Value& found, const Value& object, bool optional) const {
    if (optional || !context_.strict() || !found.is_undefined()) return found;
    if (!found.is_missing()) Fail("there is no item with that index");
    if (!object.is_dict() || object.entries().size == 0) found.FailAs("");
    std::vector<std::string> keys;
    for (const auto& [key, value] : object.entries().view()) {
      if (key.is_string() && keys.size() < kMostSuggested)
        keys.emplace_back(key.text().substr(0, kMostSuggested));
    }
    const std::string_view name = found.missing_name().substr(0, 60);
    Fail("'", name, "' is undefined; ", SuggestFrom(name, keys));
  }

  Value Evaluate(const Node& node, bool optional = false) {
    const Context::Nesting nesting(context_);
    line_ = node.line;
    switch (node.kind) {
      case Kind::kName:
        return Found(LookUp(node.name), {}, optional);
      case Kind::kList:
      case Kind::kTuple:
        return EvaluateItems(node);
      case Kind::kDict:
        return EvaluateDict(node);
      case Kind::kAttribute: {
        const Value object = Evaluate(node[0]);
        return Found(GetAttribute(context_, object, node.name), object,
                     optional);
      }
      case Kind::kItem: {
        const Value object = Evaluate(node[0]);
        return Found(GetItem(context_, object, Evaluate(node[1])), object,
                     optional);
      }
      case Kind::kSlice:
        return Slice(context_, Evaluate(node[0]), Evaluate(node[1]),
                     Evaluate(node[2]), Evaluate(node[3]));
      case Kind::kNot:
        return Value::Bool(!IsTrue(Evaluate(node[0])));
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = Evaluate(node[0]);
        return IsTrue(left) == (node.kind == Kind::kOr) ? left
                                                        : Evaluate(node[1]);
      }
      case Kind::kBinary: {
        const Value left = Evaluate(node[0]);
        return Apply(context_, node.op, left, Evaluate(node[1]));
      }
      case Kind::kChain:
        return Value::Bool(HoldsThroughout(node));
      case Kind::kConditional:
        return Evaluate(node[IsTrue(Evaluate(node[0])) ? 1 : 2]);
      case Kind::kCall:
        return EvaluateCall(node);
      case Kind::kFilter:
        return EvaluateFilter(node);
      case Kind::kCapture:
        return Capture(node[0], scope_);
      case Kind::kMacro:
        return MakeMacro(node);
      default:
        return node.literal;
    }
  }

  Value EvaluateItems(const Node& node) {
    Array<Value> items;
    items.Reserve(context_, node.children.size());
    for (const Node* item : node.children) items.Add(context_, Evaluate(*item));
    return Value::List(items.view(), node.kind == Kind::kList
                                         ? Value::Kind::kList
                                         : Value::Kind::kTuple);
  }

  Value EvaluateDict(const Node& node) {
    const Value dict = NewDict(context_);
    for (size_t i = 0; i < node.children.size(); i += 2) {
      const Value key = Evaluate(node[i]);
      Set(context_, dict, key, Evaluate(node[i + 1]));
    }
    return dict;
  }

  bool HoldsThroughout(const Node& chain) {
    Value left = Evaluate(chain[0]);
    for (const Node* link : std::span(chain.children).subspan(1)) {
      const Value right = Evaluate((*link)[0]);
      if (!IsTrue(Apply(context_, link->op, left, right))) return false;
      left = right;
    }
    return true;
  }

  Arguments EvaluateArguments(const Node& call) {
    Arguments arguments;
    for (const Node* argument : std::span(call.children).subspan(1)) {
      if (argument->kind == Kind::kNamed) {
        arguments.Add(argument->name, Evaluate((*argument)[0]));
      } else if (argument->kind == Kind::kUnpack) {
        for (const Value& item : Iterate(context_, Evaluate((*argument)[0])))
          arguments.Add(item);
      } else if (argument->kind == Kind::kUnpackNamed) {
        for (const auto& [key, value] :
             Evaluate((*argument)[0]).entries().view())
          arguments.Add(key.text(), value);
      } else {
        arguments.Add(Evaluate(*argument));
      }
    }
    return arguments;
  }

  Value EvaluateFilter(const Node& node) {
    if (node.filter == nullptr)
      Fail("the filter or test '", node.name.substr(0, 60), "' is unknown");
    const Value operand = Evaluate(
        node[0],
        context_.strict() && std::ranges::count(kTakeUndefined, node.name) > 0);
    return Call(node.filter, context_, operand, EvaluateArguments(node));
  }

  Value EvaluateCall(const Node& node) {
    const Node& callee = node[0];
    Value function;
    if (callee.kind == Kind::kAttribute) {
      const Value object = Evaluate(callee[0]);
      if (const Builtin method = FindMethod(object, callee.name))
        return Call(method, context_, object, EvaluateArguments(node));
      if (IsHiddenMethod(object, callee.name))
        Fail("a template cannot change a list or a dict with ", callee.name);
      function = GetAttribute(context_, object, callee.name);
    } else {
      function = Evaluate(callee);
    }
    if (function.kind() == Value::Kind::kMacro)
      return CallMacro(function.object<Macro>(), EvaluateArguments(node));
    if (function.kind() != Value::Kind::kFunction)
      function.FailAs("a function");
    const auto& [builtin, self] = function.object<Function>();
    return Call(builtin, context_, self, EvaluateArguments(node));
  }

  Value MakeMacro(const Node& node) {
    for (Scope* scope = scope_; scope != nullptr && !scope->captured;
         scope = scope->parent) {
      scope->captured = true;
    }
    return Value::Object(Value::Kind::kMacro,
                         context_.New(Macro{&node, scope_}));
  }

  Value CallMacro(const Macro& macro, Arguments arguments) {
    const Node& node = *macro.node;
    const EnteredScope entered(*this, macro.scope);
    const size_t parameters = node.children.size() - 1;
    context_.Spend((1 + parameters) * arguments.size());
    for (size_t i = 0; i < parameters; ++i) {
      const Node& parameter = node[i + 1];
      const auto given = arguments.TakeIfGiven(i, parameter.name);
      Define(parameter.name, given ? *given : Evaluate(parameter[0]));
    }
    if (const auto caller = arguments.TakeIfGiven(kNoPosition, "caller"))
      Define("caller", *caller);
    if (node.is_variadic) {
      Define("varargs", NewList(context_, arguments.TakeFrom(parameters),
                                Value::Kind::kTuple));
      Define("kwargs", arguments.TakeNamed(context_));
    }
    arguments.CheckAllTaken();
    TextBuilder out(context_);
    Execute(node[0], out);
    return out.Finish();
  }

  Context& context_;
  Scope* scope_ = nullptr;
  std::vector<Scope*> spare_scopes_;
  int line_ = 1;
};

}  // namespace

Value Interpret(Context& context, const Tree& tree, const Value& variables) {
  Interpreter interpreter(context);
  try {
    return interpreter.Run(*tree.root, variables);
  } catch (const Error& error) {
    throw Error(absl::StrCat("line ", interpreter.line(), ": ", error.what()),
                error.is_limit);
  }
}

}  // namespace traind::jinja
