#ifndef WORKER_JINJA_LEXER_H_
#define WORKER_JINJA_LEXER_H_

#include <string>
#include <string_view>
#include <vector>

namespace traind::jinja {

struct Token {
  enum class Kind {
    // Is text outside the tags.
    kText,
    kName,
    // The token's text is what stands between the quotes, with its escapes.
    kString,
    kInteger,
    kFloat,
    // Is an operator, a bracket, or one of {{, }}, {% and %}.
    kSymbol,
    kEnd,
  };

  Kind kind;
  int line;
  std::string_view text;
};

// Gives a template Unix line ends, and drops the last one, as Jinja does.
std::string NormalizeLineEnds(std::string_view source);

// Splits a normalized template into tokens, of which the last is kEnd. It drops
// comments, and the white space that `trim_blocks`, `lstrip_blocks` and the
// minus signs of tags remove. An Error's message starts with the line.
std::vector<Token> Tokenize(std::string_view source);

// Returns the string that a kString token stands for.
std::string Unescape(const Token& token);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_LEXER_H_
