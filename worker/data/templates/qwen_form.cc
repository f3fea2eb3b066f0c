#include <algorithm>
#include <utility>

#include "worker/data/templates/form.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {
namespace {

using Role = Turn::Role;

// The models were trained on these very words.
constexpr char kBeforeTools[] =
    "# Tools\n\nYou may call one or more functions to assist with the user "
    "query.\n\nYou are provided with function signatures within "
    "<tools></tools> XML tags:\n<tools>";
constexpr char kAfterTools[] =
    "\n</tools>\n\nFor each function call, return a json object with function "
    "name and arguments within <tool_call></tool_call> XML tags:\n"
    "<tool_call>\n";
constexpr char kCallPattern[] =
    R"({"name": <function-name>, "arguments": <args-json-object>})";

constexpr char kJinjaBody[] = R"({%- set given = messages[0].role == "system" %}
{%- set turns = messages[1:] if given else messages %}
{%- set system = messages[0].content if given else default %}
{%- if given or system or tools %}
  {{- "<|im_start|>system\n" ~ system }}
  {%- if tools %}
    {{- ("\n\n" if given or system else "") ~ before_tools }}
    {%- for tool in tools %}{{ "\n" ~ tool | tojson }}{% endfor %}
    {{- after_tools }}
  {%- endif %}
  {{- "<|im_end|>\n" }}
{%- endif %}
{%- set last = namespace(query=turns | length) %}
{%- for message in turns %}
  {%- if message.role == "user" and not (message.content.startswith("<tool_response>") and message.content.endswith("</tool_response>")) %}
    {%- set last.query = loop.index0 %}
  {%- endif %}
{%- endfor %}
{%- for message in turns %}
  {%- set text = message.content or "" %}
  {%- if message.role == "tool" %}
    {{- "<|im_start|>user" if loop.first or loop.previtem.role != "tool" else "" }}
    {{- "\n<tool_response>\n" ~ text ~ "\n</tool_response>" }}
    {{- "<|im_end|>\n" if loop.last or loop.nextitem.role != "tool" else "" }}
  {%- else %}
    {{- "<|im_start|>" ~ message.role ~ "\n" }}
    {%- if thinks and message.role == "assistant" %}
      {%- set thought = message.reasoning_content or "" %}
      {%- if not thought and "</think>" in text %}
        {%- set thought = text.split("</think>")[0].split("<think>")[-1].strip("\n") %}
        {%- set text = text.split("</think>")[-1].lstrip("\n") %}
      {%- endif %}
      {%- if loop.index0 > last.query and (loop.last or thought) %}
        {{- "<think>\n" ~ thought.strip("\n") ~ "\n</think>\n\n" }}
        {%- set text = text.lstrip("\n") %}
      {%- endif %}
    {%- endif %}
    {{- with_calls(text, message) ~ "<|im_end|>\n" }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- "<|im_start|>assistant\n" }}
  {{- "<think>\n\n</think>\n\n" if thinks and enable_thinking is false else "" }}
{%- endif %}
)";

std::string_view SkipLineEnds(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view StripLineEnds(std::string_view text) {
  return SkipLineEnds(text.substr(0, text.find_last_not_of('\n') + 1));
}

// All of it if it lacks the tag.
std::string_view AfterLast(std::string_view tag, std::string_view text) {
  const size_t at = text.rfind(tag);
  return at == std::string_view::npos ? text : text.substr(at + tag.size());
}

bool IsQuery(const Turn& turn) {
  return turn.role == Role::kUser &&
         !(turn.content.starts_with("<tool_response>") &&
           turn.content.ends_with("</tool_response>"));
}

// Qwen 3 keeps only the thoughts that follow the user's last query, and gives
// the last turn empty ones if it has none.
std::string AnswerWithThought(const Turn& turn, bool after_query, bool last) {
  std::string_view thought = turn.reasoning;
  std::string_view text = turn.content;
  if (const size_t end = text.find("</think>");
      thought.empty() && end != std::string_view::npos) {
    thought = StripLineEnds(AfterLast("<think>", text.substr(0, end)));
    text = SkipLineEnds(AfterLast("</think>", text));
  }
  if (!after_query || (!last && thought.empty())) {
    return WithTaggedCalls(std::string(text), turn);
  }
  return absl::StrCat("<think>\n", StripLineEnds(thought), "\n</think>\n\n",
                      WithTaggedCalls(std::string(SkipLineEnds(text)), turn));
}

class Qwen : public ChatForm {
 public:
  explicit Qwen(const Style& style)
      : default_system_(style.default_system),
        thinks_(style.name == "qwen3" && style.variant != "instruct") {
    const bool doubled = style.variant == "doubled braces";
    after_tools_ = absl::StrCat(kAfterTools, doubled ? "{" : "", kCallPattern,
                                doubled ? "}" : "", "\n</tool_call>");
  }

  Transcript Render(const Record& record) const override {
    const std::vector<Turn>& turns = record.turns;
    const int count = turns.size();
    const bool given = turns[0].role == Role::kSystem;
    Transcript out;
    AddSystem(given, record, out);
    int last_query = count;
    for (int i = 0; i < count; ++i) {
      if (IsQuery(turns[i])) last_query = i;
    }
    const auto is_result = [&](int i) {
      return i >= 0 && i < count && turns[i].role == Role::kTool;
    };
    for (int i = given; i < count; ++i) {
      const Turn& turn = turns[i];
      if (turn.role == Role::kAssistant) {
        out.Add("<|im_start|>assistant\n");
        out.Answer(thinks_
                       ? AnswerWithThought(turn, i > last_query, i + 1 == count)
                       : WithTaggedCalls(turn.content, turn),
                   turn);
        out.Add("\n");
      } else if (is_result(i)) {
        out.Add(is_result(i - 1) ? "" : "<|im_start|>user",
                "\n<tool_response>\n", turn.content, "\n</tool_response>",
                is_result(i + 1) ? "" : "<|im_end|>\n");
      } else {
        out.Add("<|im_start|>", turn.role == Role::kUser ? "user" : "system",
                "\n", WithInput(turn), "<|im_end|>\n");
      }
    }
    return out;
  }

  std::string Jinja() const override {
    return absl::StrCat(JinjaSet("default", default_system_),
                        JinjaSet("before_tools", kBeforeTools),
                        JinjaSet("after_tools", after_tools_),
                        "{%- set thinks = ", thinks_ ? "true" : "false",
                        " %}\n", TaggedCallsMacro(), kJinjaBody);
  }

 private:
  void AddSystem(bool given, const Record& record, Transcript& out) const {
    const bool has_prompt = given || !default_system_.empty();
    if (!has_prompt && record.tools.empty()) return;
    out.Add("<|im_start|>system\n",
            given ? record.turns[0].content : default_system_);
    if (!record.tools.empty()) {
      out.Add(has_prompt ? "\n\n" : "", kBeforeTools);
      for (const std::string& tool : record.tools) {
        out.Add("\n", ToJsonFilter(tool));
      }
      out.Add(after_tools_);
    }
    out.Add("<|im_end|>\n");
  }

  std::string default_system_;
  bool thinks_;
  std::string after_tools_;
};

}  // namespace

std::unique_ptr<ChatForm> QwenForm(const Style& style) {
  return std::make_unique<Qwen>(style);
}

}  // namespace traind
