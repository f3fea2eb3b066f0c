#include "worker/jinja/expression_parser.h"

#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace traind::jinja {
namespace {

using Kind = Node::Kind;

constexpr int kMaxNesting = 200;

struct Spelling {
  std::string_view text;
  Operator op;
  // Operators of a higher level bind more tightly.
  size_t level;
};

constexpr size_t kComparisonLevel = 0;
constexpr size_t kHighestLevel = 4;
constexpr Spelling kOperators[] = {
    {"==", Operator::kEqual, 0},       {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},         {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0},      {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},          {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},     {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},     {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3}, {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4}};

std::optional<Operator> OperatorOf(const Token& token, size_t level) {
  if (token.kind == Token::Kind::kString) return std::nullopt;
  for (const Spelling& spelling : kOperators) {
    if (spelling.level == level && spelling.text == token.text)
      return spelling.op;
  }
  return std::nullopt;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > kMaxNesting)
    parser.Refuse("the template nests too deeply");
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool ExpressionParser::Is(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return token.text == text && (token.kind == Token::Kind::kSymbol ||
                                token.kind == Token::Kind::kName);
}

bool ExpressionParser::Accept(std::string_view text) {
  if (!Is(text)) return false;
  ++next_;
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Accept(text)) RefuseToken(absl::StrCat("'", text, "'"));
}

std::string_view ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) RefuseToken("a name");
  return Next().text;
}

void ExpressionParser::Refuse(std::string_view why) const {
  Fail("line ", Peek().line, ": ", why);
}

void ExpressionParser::RefuseToken(std::string_view expected) const {
  if (Peek().kind == Token::Kind::kEnd)
    Refuse(absl::StrCat("expected ", expected, " before the end"));
  Refuse(absl::StrCat("expected ", expected, ", not '",
                      Peek().text.substr(0, 40), "'"));
}

Node* ExpressionParser::Make(Kind kind, std::vector<const Node*> children,
                             std::string_view name) {
  // The line is that of the last token that was read.
  const int line =
      tokens_[std::clamp<size_t>(next_, 1, tokens_.size()) - 1].line;
  return &tree_.nodes.emplace_back(Node{.kind = kind,
                                        .line = line,
                                        .name = name,
                                        .children = std::move(children)});
}

Node* ExpressionParser::MakeLiteral(const Value& value) {
  Node* node = Make(Kind::kLiteral);
  node->literal = value;
  return node;
}

Node* ExpressionParser::ParseTuple(bool allow_conditional) {
  const auto parse = [&] {
    return allow_conditional ? ParseExpression() : ParseOr();
  };
  Node* first = parse();
  if (!Is(",")) return first;
  Node* tuple = Make(Kind::kTuple, {first});
  while (Accept(",") && !Is(")") && !Is("}}") && !Is("%}"))
    tuple->children.push_back(parse());
  return tuple;
}

Node* ExpressionParser::ParseExpression() {
  const Nesting nesting(*this);
  Node* value = ParseOr();
  while (Accept("if")) {
    const Node* condition = ParseOr();
    const Node* otherwise =
        Accept("else") ? ParseExpression() : MakeLiteral(Value());
    value = Make(Kind::kConditional, {condition, value, otherwise});
  }
  return value;
}

Node* ExpressionParser::ParseOr() {
  Node* left = ParseAnd();
  while (Accept("or")) left = Make(Kind::kOr, {left, ParseAnd()});
  return left;
}

Node* ExpressionParser::ParseAnd() {
  Node* left = ParseNot();
  while (Accept("and")) left = Make(Kind::kAnd, {left, ParseNot()});
  return left;
}

Node* ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const Nesting nesting(*this);
  return Make(Kind::kNot, {ParseNot()});
}

Node* ExpressionParser::ParseComparison() {
  Node* first = ParseBinary(kComparisonLevel + 1);
  Node* chain = nullptr;
  while (true) {
    std::optional<Operator> op = OperatorOf(Peek(), kComparisonLevel);
    if (Is("in", 1) && Accept("not")) op = Operator::kNotIn;
    if (!op) return chain == nullptr ? first : chain;
    Next();
    Node* link = Make(Kind::kBinary, {ParseBinary(kComparisonLevel + 1)});
    link->op = *op;
    if (chain == nullptr) chain = Make(Kind::kChain, {first});
    chain->children.push_back(link);
  }
}

Node* ExpressionParser::ParseBinary(size_t level) {
  if (level > kHighestLevel) return ParseFiltered();
  Node* left = ParseBinary(level + 1);
  while (const std::optional<Operator> op = OperatorOf(Peek(), level)) {
    Next();
    Node* node = Make(Kind::kBinary, {left, ParseBinary(level + 1)});
    node->op = *op;
    left = node;
  }
  return left;
}

Node* ExpressionParser::ParseFiltered() {
  Node* operand = ParseUnary();
  while (Is("|") || Is("is"))
    operand = Next().text == "|" ? ParseFilter(operand) : ParseTest(operand);
  return operand;
}

Node* ExpressionParser::ParseUnary() {
  if (!Is("-") && !Is("+")) return ParsePostfix();
  const Nesting nesting(*this);
  const Node* sign = MakeLiteral(Value::Int(Next().text == "-" ? -1 : 1));
  Node* node = Make(Kind::kBinary, {sign, ParseUnary()});
  node->op = Operator::kMultiply;
  return node;
}

Node* ExpressionParser::ParseFilter(const Node* operand) {
  Node* node = Make(Kind::kFilter, {operand}, ExpectName());
  node->filter = FindFilter(node->name);
  if (Accept("(")) ParseArguments(*node);
  return node;
}

Node* ExpressionParser::ParseTest(const Node* operand) {
  const bool negated = Accept("not");
  Node* node = Make(Kind::kFilter, {operand}, ExpectName());
  node->filter = FindTest(node->name);
  // A single argument needs no parentheses.
  const bool has_bare_argument = Peek().kind == Token::Kind::kSymbol
                                     ? Is("[") || Is("{")
                                     : !Is("else") && !Is("or") && !Is("and");
  if (Accept("(")) {
    ParseArguments(*node);
  } else if (has_bare_argument) {
    node->children.push_back(ParsePostfix());
  }
  return negated ? Make(Kind::kNot, {node}) : node;
}

Node* ExpressionParser::ParsePostfix() {
  Node* node = ParsePrimary();
  while (true) {
    if (Accept(".")) {
      node = Peek().kind == Token::Kind::kInteger
                 ? Make(Kind::kItem, {node, ParseNumber()})
                 : Make(Kind::kAttribute, {node}, ExpectName());
    } else if (Accept("[")) {
      node = ParseSubscript(node);
      Expect("]");
    } else if (Accept("(")) {
      node = Make(Kind::kCall, {node});
      ParseArguments(*node);
    } else {
      return node;
    }
  }
}

Node* ExpressionParser::ParseSubscript(const Node* object) {
  const auto bound = [&]() -> const Node* {
    return Is(":") || Is("]") ? MakeLiteral(Value::None()) : ParseExpression();
  };
  if (Is("]")) RefuseToken("a value");
  const Node* start = bound();
  if (!Accept(":")) return Make(Kind::kItem, {object, start});
  const Node* stop = bound();
  if (!Is("]")) Expect(":");
  return Make(Kind::kSlice, {object, start, stop, bound()});
}

Node* ExpressionParser::ParsePrimary() {
  switch (Peek().kind) {
    case Token::Kind::kName: {
      const std::string_view name = Next().text;
      if (name == "true" || name == "True")
        return MakeLiteral(Value::Bool(true));
      if (name == "false" || name == "False")
        return MakeLiteral(Value::Bool(false));
      if (name == "none" || name == "None") return MakeLiteral(Value::None());
      variadic_names_ += name == "varargs" || name == "kwargs";
      return Make(Kind::kName, {}, name);
    }
    case Token::Kind::kString: {
      std::string& text = tree_.strings.emplace_back();
      while (Peek().kind == Token::Kind::kString) text += Unescape(Next());
      return MakeLiteral(Value::String(text));
    }
    case Token::Kind::kInteger:
    case Token::Kind::kFloat:
      return ParseNumber();
    default:
      return ParseBracketed();
  }
}

Node* ExpressionParser::ParseNumber() {
  const bool is_integer = Peek().kind == Token::Kind::kInteger;
  const std::string digits = absl::StrReplaceAll(Next().text, {{"_", ""}});
  int64_t integer = 0;
  double real = 0;
  if (!(is_integer ? absl::SimpleAtoi(digits, &integer)
                   : absl::SimpleAtod(digits, &real))) {
    Refuse("a number is too large");
  }
  return MakeLiteral(is_integer ? Value::Int(integer) : Value::Float(real));
}

Node* ExpressionParser::ParseBracketed() {
  if (Accept("(")) {
    if (Accept(")")) return Make(Kind::kTuple);
    Node* inner = ParseTuple();
    Expect(")");
    return inner;
  }
  if (!Is("[") && !Is("{")) RefuseToken("a value");
  const bool is_dict = Next().text == "{";
  const std::string_view closing = is_dict ? "}" : "]";
  Node* node = Make(is_dict ? Kind::kDict : Kind::kList);
  while (!Accept(closing)) {
    node->children.push_back(ParseExpression());
    if (is_dict) {
      Expect(":");
      node->children.push_back(ParseExpression());
    }
    if (!Is(closing)) Expect(",");
  }
  return node;
}

void ExpressionParser::ParseArguments(Node& call) {
  while (!Accept(")")) {
    const Node* argument = nullptr;
    if (Is("*") || Is("**")) {
      const Kind kind = Next().text == "*" ? Kind::kUnpack : Kind::kUnpackNamed;
      argument = Make(kind, {ParseExpression()});
    } else if (Is("=", 1)) {
      const std::string_view name = ExpectName();
      Next();
      argument = Make(Kind::kNamed, {ParseExpression()}, name);
    } else {
      argument = ParseExpression();
    }
    call.children.push_back(argument);
    if (!Is(")")) Expect(",");
  }
}

}  // namespace traind::jinja
