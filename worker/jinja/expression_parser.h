#ifndef WORKER_JINJA_EXPRESSION_PARSER_H_
#define WORKER_JINJA_EXPRESSION_PARSER_H_

#include <string_view>
#include <vector>

#include "worker/jinja/lexer.h"
#include "worker/jinja/syntax.h"

namespace traind::jinja {

// Reads a template's tokens, and parses the expressions among them by recursive
// descent, with Jinja's precedence. The parser of statements builds on it.
class ExpressionParser {
 protected:
  // Counts one level of recursion for as long as it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    ~Nesting() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(Tree& tree)
      : tree_(tree), tokens_(Tokenize(tree.source)) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // These three match a symbol or a name.
  bool Is(std::string_view text, size_t ahead = 0) const;
  bool Accept(std::string_view text);
  void Expect(std::string_view text);
  std::string_view ExpectName();
  [[noreturn]] void Refuse(std::string_view why) const;
  [[noreturn]] void RefuseToken(std::string_view expected) const;

  Node* Make(Node::Kind kind, std::vector<const Node*> children = {},
             std::string_view name = {});
  Node* MakeLiteral(const Value& value);

  Node* ParseExpression();
  // Parses an expression, or several between commas. In {% for %} and {% if %},
  // an `if` does not continue an expression.
  Node* ParseTuple(bool allow_conditional = true);
  // Parses a filter's name and arguments, after the bar.
  Node* ParseFilter(const Node* operand);
  // Parses an operand with its attributes, subscripts and calls.
  Node* ParsePostfix();

  // Counts the uses of `varargs` and `kwargs` so far.
  int variadic_names() const { return variadic_names_; }

 private:
  Node* ParseOr();
  Node* ParseAnd();
  Node* ParseNot();
  Node* ParseComparison();
  Node* ParseBinary(size_t level);
  Node* ParseUnary();
  Node* ParseFiltered();
  Node* ParseTest(const Node* operand);
  Node* ParseSubscript(const Node* object);
  Node* ParsePrimary();
  Node* ParseNumber();
  Node* ParseBracketed();
  // Parses the arguments after an opening parenthesis.
  void ParseArguments(Node& call);

  Tree& tree_;
  const std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
  int variadic_names_ = 0;
};

}  // namespace traind::jinja

#endif  // WORKER_JINJA_EXPRESSION_PARSER_H_
