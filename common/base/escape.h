// Makes users' text safe to show to people. JSON and stored text need none of
// this, and keep the text as it is.
#ifndef COMMON_BASE_ESCAPE_H_
#define COMMON_BASE_ESCAPE_H_

#include <string>
#include <string_view>

namespace traind {

// Returns text that can neither start another line nor reorder its own. A
// newline becomes \n. Other control characters and invalid UTF-8 become \xNN.
// Unicode's line separators and bidirectional controls become \uNNNN. Escaping
// a second time changes nothing.
std::string EscapeLine(std::string_view text);

// Does the same for text that has lines of its own, such as a log or a model's
// answer. It keeps newlines, and the marks that right-to-left prose needs,
// which act only as a letter would.
std::string EscapeText(std::string_view text);

}  // namespace traind

#endif  // COMMON_BASE_ESCAPE_H_
