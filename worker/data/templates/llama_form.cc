#include <algorithm>
#include <span>

#include "worker/data/templates/form.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {
namespace {

using Role = Turn::Role;

// The models were trained on these very words. Llama 3.2's template writes the
// day's date, which would make a job's data depend on when it starts.
constexpr char kDates[] =
    "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";
constexpr char kBeforeTools[] =
    "Given the following functions, please respond with a JSON for a function "
    "call with its proper arguments that best answers the given prompt.\n\n"
    "Respond in the format {\"name\": function name, \"parameters\": "
    "dictionary of argument name and its value}.Do not use variables.\n\n";

constexpr char kJinjaBody[] = R"({%- macro header(role) %}
  {{- "<|start_header_id|>" ~ role ~ "<|end_header_id|>\n\n" }}
{%- endmacro %}
{%- set given = messages[0].role == "system" %}
{{- header("system") ~ ("Environment: ipython\n" if tools else "") ~ dates }}
{{- (messages[0].content | trim if given else "") ~ stop }}
{%- for message in (messages[1:] if given else messages) %}
  {{- header("ipython" if message.role == "tool" else message.role) }}
  {%- if loop.first and tools %}
    {{- before_tools }}
    {%- for tool in tools %}{{ tool | tojson(indent=4) ~ "\n\n" }}{% endfor %}
  {%- endif %}
  {%- if message.tool_calls %}
    {%- set call = message.tool_calls[0].function or message.tool_calls[0] %}
    {{- {"name": call.name, "parameters": call.arguments} | tojson }}
  {%- else %}
    {{- message.content | tojson if message.role == "tool" else message.content | trim }}
  {%- endif %}
  {{- stop }}
{%- endfor %}
{{- header("assistant") if add_generation_prompt else "" }}
)";

std::string Header(Role role) {
  constexpr const char* kNames[] = {"system", "user", "assistant", "ipython"};
  return absl::StrCat("<|start_header_id|>", kNames[static_cast<int>(role)],
                      "<|end_header_id|>\n\n");
}

std::span<const Turn> AfterSystem(const Record& record) {
  return std::span(record.turns).subspan(record.turns[0].role == Role::kSystem);
}

class Llama31 : public ChatForm {
 public:
  absl::Status Check(const Record& record) const override {
    const std::span<const Turn> turns = AfterSystem(record);
    if (!record.tools.empty() &&
        (turns.empty() || turns[0].role != Role::kUser)) {
      return Failure("with tools, llama3.1 needs the user to speak first");
    }
    const auto has_several = [](const Turn& turn) {
      return turn.tool_calls.size() > 1;
    };
    if (std::ranges::none_of(turns, has_several)) return absl::OkStatus();
    return Failure("llama3.1 takes only one tool call in a turn");
  }

  Transcript Render(const Record& record) const override {
    const std::span<const Turn> turns = AfterSystem(record);
    const bool given = turns.size() < record.turns.size();
    Transcript out;
    out.Add(Header(Role::kSystem),
            record.tools.empty() ? "" : "Environment: ipython\n", kDates,
            given ? Trim(record.turns[0].content) : "", "<|eot_id|>");
    for (const Turn& turn : turns) {
      out.Add(Header(turn.role));
      if (&turn == turns.data() && !record.tools.empty()) {
        out.Add(kBeforeTools);
        for (const std::string& tool : record.tools) {
          out.Add(ToJsonFilter(tool, /*indent=*/4), "\n\n");
        }
      }
      if (turn.role == Role::kAssistant) {
        out.Answer(turn.tool_calls.empty()
                       ? std::string(Trim(turn.content))
                       : CallAsJson(turn.tool_calls[0], "parameters"),
                   turn);
      } else if (turn.role == Role::kTool) {
        out.Add(Quote(turn.content), "<|eot_id|>");
      } else {
        out.Add(Trim(WithInput(turn)), "<|eot_id|>");
      }
    }
    return out;
  }

  std::string Jinja() const override {
    return JinjaSet("dates", kDates) + JinjaSet("before_tools", kBeforeTools) +
           kJinjaBody;
  }
};

}  // namespace

std::unique_ptr<ChatForm> Llama31Form() { return std::make_unique<Llama31>(); }

}  // namespace traind
