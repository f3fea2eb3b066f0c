#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/str_join.h"
#include "worker/data/templates/call_ids.h"
#include "worker/data/templates/form.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {
namespace {

using Role = Turn::Role;

constexpr char kJinjaBody[] = R"({%- set given = messages[0].role == "system" %}
{%- set turns = messages[1:] if given else messages %}
{%- set last = namespace(query=-1) %}
{%- for message in turns %}
  {%- if message.role == "user" %}{% set last.query = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in turns %}
  {%- if message.tool_calls %}
    {{- "[TOOL_CALLS]" ~ gap ~ "[" }}
    {%- for entry in message.tool_calls %}
      {%- set call = entry.function or entry %}
      {{- {"name": call.name, "arguments": call.arguments, "id": entry.id} | tojson ~ ("]" if loop.last else ", ") }}
    {%- endfor %}
    {{- stop }}
  {%- elif message.role == "assistant" %}
    {{- gap ~ (message.content | trim if gap else message.content) ~ stop }}
  {%- elif message.role == "tool" %}
    {{- "[TOOL_RESULTS]" ~ gap ~ '{"content": ' ~ message.content }}
    {{- ', "call_id": ' ~ message.tool_call_id | tojson ~ "}[/TOOL_RESULTS]" }}
  {%- else %}
    {%- set is_query = loop.index0 == last.query %}
    {%- if is_query and tools %}
      {{- "[AVAILABLE_TOOLS]" ~ gap ~ "[" }}
      {%- for tool in tools %}
        {{- '{"type": "function", "function": {' }}
        {%- for key, value in (tool.function or tool).items() if key != "return" %}
          {{- key | tojson ~ ": " ~ ('"' ~ value ~ '"' if value is string else value | tojson) ~ ("" if loop.last else ", ") }}
        {%- endfor %}
        {{- "}}" ~ ("][/AVAILABLE_TOOLS]" if loop.last else ", ") }}
      {%- endfor %}
    {%- endif %}
    {{- "[INST]" ~ gap ~ (messages[0].content ~ "\n\n" if given and is_query else "") ~ message.content ~ "[/INST]" }}
  {%- endif %}
{%- endfor %}
)";

// The published templates leave a tool's own strings unescaped.
void AppendTool(std::string* out, const std::string& tool) {
  using Json = nlohmann::ordered_json;
  const Json parsed = Json::parse(tool);
  const Json& function =
      parsed.contains("function") ? parsed["function"] : parsed;
  std::vector<std::string> members;
  for (const auto& [key, value] : function.items()) {
    if (key == "return") continue;
    members.push_back(absl::StrCat(
        Quote(key), ": ",
        value.is_string() ? absl::StrCat("\"", value.get<std::string>(), "\"")
                          : ToJsonFilter(value.dump())));
  }
  absl::StrAppend(out, R"({"type": "function", "function": {)",
                  absl::StrJoin(members, ", "), "}}");
}

class MistralTools : public ChatForm {
 public:
  explicit MistralTools(bool spaced) : gap_(spaced ? " " : "") {}

  absl::Status Check(const Record& record) const override {
    if (std::ranges::count(record.turns, Role::kUser, &Turn::role) > 0) {
      return absl::OkStatus();
    }
    return Failure("mistral needs a turn of the user");
  }

  // The system prompt goes into the user's last turn, as at inference. The
  // published templates drop it if the assistant has the last word.
  Transcript Render(const Record& record) const override {
    const bool given = record.turns[0].role == Role::kSystem;
    const Turn* query = nullptr;
    for (const Turn& turn : record.turns) {
      if (turn.role == Role::kUser) query = &turn;
    }
    Transcript out;
    CallIds ids;
    for (const Turn& turn : std::span(record.turns).subspan(given)) {
      if (turn.role == Role::kAssistant) {
        out.Answer(AnswerOf(turn, ids), turn);
      } else if (turn.role == Role::kTool) {
        out.Add("[TOOL_RESULTS]", gap_, "{\"content\": ", turn.content,
                ", \"call_id\": ", Quote(ids.OfResult(turn).id),
                "}[/TOOL_RESULTS]");
      } else {
        if (&turn == query && !record.tools.empty()) {
          out.Add("[AVAILABLE_TOOLS]", gap_, "[",
                  absl::StrJoin(record.tools, ", ", AppendTool),
                  "][/AVAILABLE_TOOLS]");
        }
        out.Add("[INST]", gap_,
                &turn == query && given ? record.turns[0].content + "\n\n" : "",
                WithInput(turn), "[/INST]");
      }
    }
    return out;
  }

  std::string Jinja() const override {
    return JinjaSet("gap", gap_) + kJinjaBody;
  }

 private:
  std::string AnswerOf(const Turn& turn, CallIds& ids) const {
    if (turn.tool_calls.empty()) {
      return absl::StrCat(gap_,
                          gap_.empty() ? turn.content : Trim(turn.content));
    }
    const auto append_call = [&](std::string* out, const ToolCall& call) {
      *out += CallAsJson(call, "arguments");
      out->insert(out->size() - 1, ", \"id\": " + Quote(ids.OfCall(call)));
    };
    return absl::StrCat("[TOOL_CALLS]", gap_, "[",
                        absl::StrJoin(turn.tool_calls, ", ", append_call), "]");
  }

  std::string gap_;
};

}  // namespace

std::unique_ptr<ChatForm> MistralToolsForm(bool spaced) {
  return std::make_unique<MistralTools>(spaced);
}

}  // namespace traind
