// Defines the tree of a parsed template.
#ifndef WORKER_JINJA_SYNTAX_H_
#define WORKER_JINJA_SYNTAX_H_

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "worker/jinja/builtins.h"
#include "worker/jinja/operators.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

struct Node {
  // The comments list each kind's children. One that is left out is null.
  enum class Kind {
    // Expressions.
    kLiteral,
    kName,
    kList,       // The items.
    kTuple,      // The items.
    kDict,       // Keys and values in turn.
    kAttribute,  // The object.
    kItem,       // The object and the key.
    kSlice,      // The object, start, stop and step.
    kNot,        // The operand.
    kAnd,        // Both operands.
    kOr,         // Both operands.
    kBinary,     // Both operands.
    kChain,      // For a < b < c: a, then each comparison as kBinary with only
                 // its right operand.
    kConditional,  // The condition, and the values if it is true and false.
    kCall,         // The callee, then the arguments.
    kFilter,       // The operand, then the arguments. A test is one too.
    kCapture,      // The block whose output is the value.
    kMacro,        // The body, then a kNamed for each parameter.

    // Arguments.
    kNamed,        // The value, or a parameter's default.
    kUnpack,       // The value after *.
    kUnpackNamed,  // The value after **.

    // Statements.
    kBlock,       // The statements.
    kOutput,      // The value.
    kIf,          // Conditions and blocks in turn.
    kFor,         // The target, sequence, condition, body and else block.
    kSet,         // The target and the value.
    kWith,        // The target, the value and the body.
    kGeneration,  // The body.
    kBreak,
    kContinue,
  };

  const Node& operator[](size_t index) const { return *children[index]; }

  Kind kind;
  int line;
  Operator op{};
  // Is true for a macro whose body reads `varargs` or `kwargs`.
  bool is_variadic = false;
  // Names a variable, an attribute, a filter or an argument.
  std::string_view name;
  Value literal;
  // Is null for an unknown filter, which fails only if it is reached.
  Builtin filter = nullptr;
  std::vector<const Node*> children;
};

// Owns a template's text and nodes. It must not be moved, as they point to it.
struct Tree {
  std::string source;
  std::deque<std::string> strings;
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

// Parses `tree.source`, which must be normalized, into the other members. An
// Error's message starts with the line.
void Parse(Tree& tree);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_SYNTAX_H_
