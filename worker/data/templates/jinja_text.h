// Text as the Jinja of Transformers writes and reads it.
#ifndef WORKER_DATA_TEMPLATES_JINJA_TEXT_H_
#define WORKER_DATA_TEMPLATES_JINJA_TEXT_H_

#include <string>
#include <string_view>

#include "worker/data/formats/json_string.h"
#include "worker/data/formats/record.h"

namespace traind {

// The `trim` filter, which knows Unicode's spaces.
std::string_view Trim(std::string_view text);

// The `tojson` filter, for JSON that has no white space between its tokens.
std::string ToJsonFilter(std::string_view json, int indent = 0);

// A statement that gives the variable a text.
std::string JinjaSet(std::string_view name, std::string_view text);

// {"name": NAME, "KEY": ARGUMENTS}
std::string CallAsJson(const ToolCall& call, std::string_view key);

// The assistant's text, and then each of its calls between <tool_call> tags.
std::string WithTaggedCalls(std::string text, const Turn& turn);

// A macro `with_calls(text, message)` that does the same.
std::string_view TaggedCallsMacro();

// The turn's content, and its input after `between`.
std::string WithInput(const Turn& turn, std::string_view between = "\n");

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_JINJA_TEXT_H_
