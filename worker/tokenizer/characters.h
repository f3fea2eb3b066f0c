// Steps through the characters of a UTF-8 text. `at` must lie within the text.
#ifndef WORKER_TOKENIZER_CHARACTERS_H_
#define WORKER_TOKENIZER_CHARACTERS_H_

#include <utf8proc.h>

#include <cstdint>
#include <string_view>

namespace traind {

inline bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

// These return the bounds of the character that holds the byte at `at`.
inline size_t StartOfCharacter(std::string_view text, size_t at) {
  while (at > 0 && ContinuesCharacter(text[at])) --at;
  return at;
}
inline size_t EndOfCharacter(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && ContinuesCharacter(text[at])) ++at;
  return at;
}

// Returns the code point that starts at `at`, or -1 if none does.
inline int32_t CodeAt(std::string_view text, size_t at) {
  int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data() + at),
                   text.size() - at, &code);
  return code;
}

}  // namespace traind

#endif  // WORKER_TOKENIZER_CHARACTERS_H_
