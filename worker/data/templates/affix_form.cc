#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "worker/data/templates/form.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {
namespace {

using Role = Turn::Role;

constexpr char kJinjaBody[] = R"({%- set given = messages[0].role == "system" %}
{%- set turns = messages[1:] if given else messages %}
{%- set usual = default_with_input if before_input in (messages[0].content or "") else default %}
{%- set system = messages[0].content if given else usual %}
{%- if tools %}
  {%- set system = system ~ ("\n\n" if system else "") ~ "<tools>\n" ~ tools | tojson ~ "\n</tools>" %}
{%- endif %}
{%- set has_system = given or system %}
{%- if has_system and not merged %}
  {{- affixes.system[0] ~ (system | trim if trims else system) ~ affixes.system[1] }}
{%- endif %}
{%- for message in turns %}
  {%- set text = message.content or "" %}
  {%- if loop.first and has_system and merged %}
    {%- set text = merged[0] ~ system ~ merged[1] ~ text %}
  {%- endif %}
  {{- affixes[message.role][0] ~ with_calls(text | trim if trims else text, message) }}
  {{- before_stop ~ stop if message.role == "assistant" else "" }}
  {{- affixes[message.role][1] }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- affixes.assistant[0].rstrip(" ") }}
{%- endif %}
)";

std::string AsList(const Affixes& affixes) {
  return absl::StrCat("[", Quote(affixes.prefix), ", ", Quote(affixes.suffix),
                      "]");
}

class Affixed : public ChatForm, private AffixOptions {
 public:
  explicit Affixed(AffixOptions options) : AffixOptions(std::move(options)) {}

  Transcript Render(const Record& record) const override {
    std::span<const Turn> turns = record.turns;
    const bool given = turns[0].role == Role::kSystem;
    std::string system =
        given ? turns[0].content : default_system[!turns[0].input.empty()];
    if (!record.tools.empty()) {
      absl::StrAppend(&system, system.empty() ? "" : "\n\n", "<tools>\n[",
                      ToJsonFilter(absl::StrJoin(record.tools, ",")),
                      "]\n</tools>");
    }
    Transcript out;
    std::string lead;
    if (given || !system.empty()) {
      if (merged_system) {
        lead = merged_system->prefix + system + merged_system->suffix;
      } else {
        out.Add(roles[0].prefix, Tidy(system), roles[0].suffix);
      }
    }
    for (const Turn& turn : turns.subspan(given)) {
      const Affixes& affixes = roles[static_cast<int>(turn.role)];
      const std::string text =
          Tidy(std::exchange(lead, "") + WithInput(turn, before_input));
      out.Add(affixes.prefix);
      if (turn.role == Role::kAssistant) {
        out.Answer(WithTaggedCalls(text, turn) + before_stop, turn);
      } else {
        out.Add(text);
      }
      out.Add(affixes.suffix);
    }
    return out;
  }

  std::string Jinja() const override {
    return absl::StrCat(
        JinjaSet("before_stop", before_stop),
        JinjaSet("before_input", before_input),
        JinjaSet("default", default_system[0]),
        JinjaSet("default_with_input", default_system[1]),
        "{%- set affixes = {\"system\": ", AsList(roles[0]),
        ", \"user\": ", AsList(roles[1]), ", \"assistant\": ", AsList(roles[2]),
        ", \"tool\": ", AsList(roles[3]), "} %}\n{%- set merged = ",
        merged_system ? AsList(*merged_system) : "none",
        " %}\n{%- set trims = ", trim ? "true" : "false", " %}\n",
        TaggedCallsMacro(), kJinjaBody);
  }

 private:
  std::string Tidy(std::string_view text) const {
    return std::string(trim ? Trim(text) : text);
  }
};

}  // namespace

std::unique_ptr<ChatForm> AffixForm(AffixOptions options) {
  return std::make_unique<Affixed>(std::move(options));
}

}  // namespace traind
