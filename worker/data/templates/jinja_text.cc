#include "worker/data/templates/jinja_text.h"

#include "absl/strings/str_cat.h"
#include "worker/jinja/strings.h"

namespace traind {

std::string_view Trim(std::string_view text) {
  return jinja::StripSpaces(text);
}

std::string ToJsonFilter(std::string_view json, int indent) {
  std::string out;
  int depth = 0;
  const auto break_line = [&] {
    if (indent > 0) out.append("\n").append(depth * indent, ' ');
  };
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    const std::string_view pair = json.substr(at, 2);
    if (in_string ? c == '\\' : pair == "{}" || pair == "[]") {
      out += pair;
      ++at;
    } else if (in_string || c == '"') {
      out += c;
      in_string ^= c == '"';
    } else if (c == '}' || c == ']') {
      --depth;
      break_line();
      out += c;
    } else {
      out += c;
      depth += c == '{' || c == '[';
      if (c == ':' || (c == ',' && indent == 0)) out += ' ';
      if (c == '{' || c == '[' || c == ',') break_line();
    }
  }
  return out;
}

std::string JinjaSet(std::string_view name, std::string_view text) {
  return absl::StrCat("{%- set ", name, " = ", Quote(text), " %}\n");
}

std::string CallAsJson(const ToolCall& call, std::string_view key) {
  return absl::StrCat("{\"name\": ", Quote(call.name), ", \"", key,
                      "\": ", ToJsonFilter(call.arguments), "}");
}

std::string WithTaggedCalls(std::string text, const Turn& turn) {
  for (const ToolCall& call : turn.tool_calls) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", "<tool_call>\n",
                    CallAsJson(call, "arguments"), "\n</tool_call>");
  }
  return text;
}

std::string_view TaggedCallsMacro() {
  return R"({%- macro with_calls(text, message) %}
  {{- text }}
  {%- for entry in message.tool_calls or [] %}
    {%- set call = entry.function or entry %}
    {{- "\n" if text or not loop.first else "" }}
    {{- "<tool_call>\n" ~ {"name": call.name, "arguments": call.arguments} | tojson ~ "\n</tool_call>" }}
  {%- endfor %}
{%- endmacro %}
)";
}

std::string WithInput(const Turn& turn, std::string_view between) {
  if (turn.input.empty()) return turn.content;
  return absl::StrCat(turn.content, between, turn.input);
}

}  // namespace traind
