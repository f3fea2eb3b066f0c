// Declares helpers that reproduce the behaviour of Jinja in Transformers, and
// that write Jinja source.
#ifndef WORKER_DATA_TEMPLATES_JINJA_TEXT_H_
#define WORKER_DATA_TEMPLATES_JINJA_TEXT_H_

#include <string>
#include <string_view>

#include "worker/data/formats/json_string.h"
#include "worker/data/formats/record.h"

namespace traind {

// Implements Jinja's `trim` filter, which also strips Unicode spaces.
std::string_view Trim(std::string_view text);

// Implements the `tojson` filter. `json` must have no whitespace between
// tokens.
std::string ToJsonFilter(std::string_view json, int indent = 0);

// Returns a Jinja statement that sets the variable `name` to `text`.
std::string JinjaSet(std::string_view name, std::string_view text);

// Returns {"name": NAME, "KEY": ARGUMENTS}, where KEY is `key`.
std::string CallAsJson(const ToolCall& call, std::string_view key);

// Returns `text`, followed by each of the turn's tool calls between <tool_call>
// tags.
std::string WithTaggedCalls(std::string text, const Turn& turn);

// Returns a Jinja macro, `with_calls(text, message)`, that does what
// WithTaggedCalls does.
std::string_view TaggedCallsMacro();

// Returns the turn's content, followed by `between` and its input if it has
// one.
std::string WithInput(const Turn& turn, std::string_view between = "\n");

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_JINJA_TEXT_H_
