#include <initializer_list>
#include <utility>

#include "worker/jinja/expression_parser.h"

namespace traind::jinja {
namespace {

using Kind = Node::Kind;

class StatementParser : public ExpressionParser {
 public:
  explicit StatementParser(Tree& tree) : ExpressionParser(tree) {}

  // Parses statements until a tag that starts with one of `ends`, whose word it
  // leaves unread. Without any, it parses to the end of the template.
  const Node* ParseBlock(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(*this);
    Node* block = Make(Kind::kBlock);
    while (Peek().kind != Token::Kind::kEnd) {
      if (Accept("{{")) {
        block->children.push_back(Make(Kind::kOutput, {ParseTuple()}));
        Expect("}}");
      } else if (Accept("{%")) {
        if (std::ranges::any_of(ends, [&](auto end) { return Is(end); }))
          return block;
        block->children.push_back(ParseStatement());
        Expect("%}");
      } else {
        block->children.push_back(
            Make(Kind::kOutput, {MakeLiteral(Value::String(Next().text))}));
      }
    }
    if (!std::empty(ends)) RefuseToken(absl::StrCat("'", *ends.begin(), "'"));
    return block;
  }

 private:
  // Parses the end of the current tag, and the block that follows it.
  const Node* ParseBody(std::initializer_list<std::string_view> ends) {
    Accept(":");
    Expect("%}");
    return ParseBlock(ends);
  }

  // Parses a body and its end tag's word. No `break` can leave such a body.
  const Node* ParseEnclosedBody(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const Node* body = ParseBody({end});
    in_loop_ = was_in_loop;
    Next();
    return body;
  }

  const Node* ParseStatement() {
    if (Accept("if")) return ParseIf();
    if (Accept("for")) return ParseFor();
    if (Accept("set")) return ParseSet();
    if (Accept("with")) return ParseWith();
    if (Accept("call")) return ParseCall();
    if (Accept("print")) return Make(Kind::kOutput, {ParseExpression()});
    if (Accept("filter"))
      return Make(Kind::kOutput, {ParseCapture("endfilter", true)});
    if (Accept("generation"))
      return Make(Kind::kGeneration, {ParseEnclosedBody("endgeneration")});
    if (Accept("macro")) {
      const Node* name = Make(Kind::kName, {}, ExpectName());
      Node* macro = ParseParameters();
      ParseMacroBody(*macro, "endmacro");
      return Make(Kind::kSet, {name, macro});
    }
    if (in_loop_ && Accept("break")) return Make(Kind::kBreak);
    if (in_loop_ && Accept("continue")) return Make(Kind::kContinue);
    if (Is("include") || Is("import") || Is("from") || Is("extends"))
      Refuse("a template cannot load other files");
    Refuse(absl::StrCat("the tag '", Peek().text.substr(0, 40),
                        "' is unknown, or does not belong here"));
  }

  const Node* ParseIf() {
    Node* node = Make(Kind::kIf);
    do {
      node->children.push_back(ParseTuple(/*allow_conditional=*/false));
      node->children.push_back(ParseBody({"endif", "elif", "else"}));
    } while (Accept("elif"));
    if (Accept("else")) {
      node->children.push_back(MakeLiteral(Value::Bool(true)));
      node->children.push_back(ParseBody({"endif"}));
    }
    Next();
    return node;
  }

  const Node* ParseFor() {
    Node* node = Make(Kind::kFor, {ParseTargets()});
    Expect("in");
    node->children.push_back(ParseTuple(/*allow_conditional=*/false));
    node->children.push_back(Accept("if") ? ParseExpression() : nullptr);
    if (Is("recursive")) Refuse("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node->children.push_back(ParseBody({"endfor", "else"}));
    in_loop_ = was_in_loop;
    node->children.push_back(Accept("else") ? ParseBody({"endfor"}) : nullptr);
    Next();
    return node;
  }

  const Node* ParseSet() {
    Node* node = Make(Kind::kSet, {ParseTargets()});
    node->children.push_back(Accept("=") ? ParseTuple()
                                         : ParseCapture("endset", Accept("|")));
    return node;
  }

  const Node* ParseWith() {
    Node* targets = Make(Kind::kTuple);
    Node* values = Make(Kind::kTuple);
    while (!Is("%}")) {
      if (!targets->children.empty()) Expect(",");
      targets->children.push_back(ParseTarget());
      Expect("=");
      values->children.push_back(ParseExpression());
    }
    const Node* body = ParseBody({"endwith"});
    Next();
    return Make(Kind::kWith, {targets, values, body});
  }

  // The body becomes a macro, which the callee gets as its argument `caller`.
  const Node* ParseCall() {
    Node* caller = Is("(") ? ParseParameters() : Make(Kind::kMacro, {nullptr});
    Node* call = ParsePostfix();
    if (call->kind != Kind::kCall) RefuseToken("a call");
    ParseMacroBody(*caller, "endcall");
    call->children.push_back(Make(Kind::kNamed, {caller}, "caller"));
    return Make(Kind::kOutput, {call});
  }

  // Parses any filters and then a body, and returns the filtered output.
  const Node* ParseCapture(std::string_view end, bool has_filters) {
    Node* capture = Make(Kind::kCapture);
    const Node* value = capture;
    for (; has_filters; has_filters = Accept("|")) value = ParseFilter(value);
    capture->children.push_back(ParseEnclosedBody(end));
    return value;
  }

  // Returns a macro that has no body yet.
  Node* ParseParameters() {
    Node* macro = Make(Kind::kMacro, {nullptr});
    Expect("(");
    while (!Accept(")")) {
      const std::string_view name = ExpectName();
      const Node* fallback =
          Accept("=") ? ParseExpression() : MakeLiteral(Value::Undefined(name));
      macro->children.push_back(Make(Kind::kNamed, {fallback}, name));
      if (!Is(")")) Expect(",");
    }
    return macro;
  }

  void ParseMacroBody(Node& macro, std::string_view end) {
    const int before = variadic_names();
    macro.children[0] = ParseEnclosedBody(end);
    macro.is_variadic = variadic_names() > before;
  }

  const Node* ParseTargets() {
    const Node* first = ParseTarget();
    if (!Is(",")) return first;
    Node* tuple = Make(Kind::kTuple, {first});
    while (Accept(",")) tuple->children.push_back(ParseTarget());
    return tuple;
  }

  const Node* ParseTarget() {
    const Nesting nesting(*this);
    if (Accept("(")) {
      const Node* inner = ParseTargets();
      Expect(")");
      return inner;
    }
    const Node* name = Make(Kind::kName, {}, ExpectName());
    return Accept(".") ? Make(Kind::kAttribute, {name}, ExpectName()) : name;
  }

  bool in_loop_ = false;
};

}  // namespace

void Parse(Tree& tree) { tree.root = StatementParser(tree).ParseBlock({}); }

}  // namespace traind::jinja
