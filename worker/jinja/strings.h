// Implements Python's operations on strings, which count Unicode characters.
// Their results keep the origins of the bytes that they came from.
#ifndef WORKER_JINJA_STRINGS_H_
#define WORKER_JINJA_STRINGS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "worker/jinja/context.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

struct Character {
  char32_t code;
  std::string_view bytes;
};

// These remove the first or the last character of `text`, which must have one.
Character TakeCharacter(std::string_view& text);
Character TakeLastCharacter(std::string_view& text);

int64_t CountCharacters(Context& context, std::string_view text);
// Returns `text` without its first `count` characters.
std::string_view SkipCharacters(Context& context, std::string_view text,
                                int64_t count);

// Is Python's str.isspace.
bool IsSpace(char32_t code);

enum class Side { kLeft, kRight, kBoth };

std::string_view StripSpaces(std::string_view text, Side side = Side::kBoth);
// Strips spaces if `characters` is none.
Value Strip(Context& context, const Value& string, const Value& characters,
            Side side);

// Returns the byte offset of the first `part` in `text`, or of the last one if
// `side` is kRight. It returns npos if there is none.
size_t Search(Context& context, std::string_view text, std::string_view part,
              Side side = Side::kLeft);

// Splits at most `most` times, starting from `side`, or without a limit if that
// is negative. It splits at runs of spaces if `separator` is none.
std::span<const Value> Split(Context& context, const Value& string,
                             const Value& separator, int64_t most, Side side);
std::span<const Value> SplitLines(Context& context, const Value& string,
                                  bool keep_ends);
// The items must be strings.
Value Join(Context& context, const Value& separator,
           std::span<const Value> items);
Value Replace(Context& context, const Value& string, const Value& from,
              const Value& to, int64_t most);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  // In str.title, a word starts after any character that is not a letter.
  kTitleMethod,
  // In Jinja's filter, it starts only after a space, a hyphen or a bracket.
  kTitleFilter,
};

Value ChangeCase(Context& context, const Value& string, Case to);

// Returns a safe string. One that is safe already stays as it is.
Value EscapeHtml(Context& context, const Value& string);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_STRINGS_H_
