#include "worker/data/chat_template.h"

#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

// Takes out the spelling in which copies of one template differ.
std::string Squeeze(std::string_view jinja) {
  return absl::StrReplaceAll(jinja, {{" ", ""}, {"\n", ""}, {"\\n", ""}});
}

// If `jinja` is ChatML, the system prompt that it adds by default, or "".
std::optional<std::string> RecogniseChatMl(std::string jinja) {
  constexpr std::string_view kSystemStart = "<|im_start|>system";
  constexpr std::string_view kTurnEnd = "<|im_end|>";
  std::string prompt;
  std::string default_clause;
  const size_t start = jinja.find(kSystemStart);
  const size_t end = jinja.find(kTurnEnd, start);
  if (end != std::string::npos) {
    const size_t size = end + kTurnEnd.size() - start;
    prompt =
        absl::StrReplaceAll(jinja.substr(start + kSystemStart.size(),
                                         end - start - kSystemStart.size()),
                            {{"\\n", "\n"}});
    if (!prompt.starts_with('\n') ||
        prompt.find_first_of("'\\") != std::string::npos) {
      return std::nullopt;  // More than a literal.
    }
    prompt.erase(0, 1);
    jinja.erase(start, size);
    default_clause =
        "{%ifloop.firstandmessages[0]['role']!='system'%}{{''}}{%endif%}";
  }
  const std::string expected = absl::StrCat(
      "{%formessageinmessages%}", default_clause,
      "{{'<|im_start|>'+message['role']+''+message['content']+'<|im_end|>'+''}}"
      "{%endfor%}{%ifadd_generation_prompt%}{{'<|im_start|>assistant'}}"
      "{%endif%}");
  if (Squeeze(jinja) != expected) return std::nullopt;
  return prompt;
}

// The form of Stanford's Alpaca.
ChatTemplate Alpaca(const ModelTokenizer& model) {
  constexpr char kTask[] = "Below is an instruction that describes a task";
  constexpr char kRequest[] =
      ". Write a response that appropriately completes the request.";
  return {.start_ids = model.tokenizer.start_ids(),
          .roles = {{{"", "\n\n"},
                     {"### Instruction:\n", "\n\n"},
                     {"### Response:\n", ""},
                     {"### Input:\n", "\n\n"}}},
          .stop_token = model.end_token,
          .before_input = "\n\n### Input:\n",
          .default_system = {
              absl::StrCat(kTask, kRequest),
              absl::StrCat(
                  kTask, ", paired with an input that provides further context",
                  kRequest)}};
}

std::string AnswerOf(const Turn& turn) {
  std::string answer = turn.content;
  for (const std::string& call : turn.tool_calls) {
    absl::StrAppend(&answer, answer.empty() ? "" : "\n", "<tool_call>\n", call,
                    "\n</tool_call>");
  }
  return answer;
}

}  // namespace

std::vector<Stretch> ChatTemplate::Render(const Record& record) const {
  std::span<const Turn> turns = record.turns;
  const bool has_system = turns[0].role == Turn::Role::kSystem;
  std::string system =
      has_system ? turns[0].content : default_system[!turns[0].input.empty()];
  if (!record.tools.empty()) {
    absl::StrAppend(&system, system.empty() ? "" : "\n\n", "<tools>\n",
                    record.tools, "\n</tools>");
  }
  std::vector<Stretch> stretches(1);
  if (has_system || !system.empty()) {
    stretches[0].context = roles[0].prefix + system + roles[0].suffix;
  }
  for (const Turn& turn : turns.subspan(has_system)) {
    const Affixes& affixes = roles[static_cast<int>(turn.role)];
    Stretch& open = stretches.back();
    open.context += affixes.prefix;
    if (turn.role == Turn::Role::kAssistant) {
      open.answer = AnswerOf(turn);
      open.trained = turn.trained;
      stretches.push_back({.context = affixes.suffix});
    } else {
      absl::StrAppend(&open.context, turn.content,
                      turn.input.empty() ? "" : before_input, turn.input,
                      affixes.suffix);
    }
  }
  return stretches;
}

std::string TemplateName(std::string_view name, const ModelTokenizer& model) {
  if (!name.empty()) return std::string(name);
  return model.chat_template.empty() ? "plain" : "chatml";
}

absl::StatusOr<ChatTemplate> ChooseTemplate(std::string_view name,
                                            const ModelTokenizer& model) {
  if (TemplateName(name, model) == "plain") {
    return ChatTemplate{
        .start_ids = model.tokenizer.start_ids(),
        .roles = {{{"", "\n"}, {"", "\n"}, {"", ""}, {"", "\n"}}},
        .stop_token = model.end_token};
  }
  if (name == "alpaca") return Alpaca(model);
  const std::optional<std::string> system =
      RecogniseChatMl(model.chat_template);
  if (name.empty() && !system) {
    return BadSpec(
        "the model's chat template is not recognised; set `template` to plain, "
        "alpaca or chatml");
  }
  const std::optional<int32_t> stop = model.tokenizer.Find("<|im_end|>");
  if (!stop || !model.tokenizer.Find("<|im_start|>")) {
    return BadSpec(
        "the chatml template needs the tokens <|im_start|> and <|im_end|>, "
        "which the tokenizer lacks; set `template: plain`");
  }
  return ChatTemplate{
      .roles = {{{"<|im_start|>system\n", "<|im_end|>\n"},
                 {"<|im_start|>user\n", "<|im_end|>\n"},
                 {"<|im_start|>assistant\n", "\n"},
                 {"<|im_start|>tool\n", "<|im_end|>\n"}}},
      .stop_token = *stop,
      .default_system = {system.value_or(""), system.value_or("")}};
}

}  // namespace traind
