#include "worker/data/chat_template.h"

#include <optional>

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

// If `jinja` is ChatML, the system turn that it adds by default, or "".
std::optional<std::string> RecogniseChatMl(std::string jinja) {
  constexpr std::string_view kSystemStart = "<|im_start|>system";
  constexpr std::string_view kTurnEnd = "<|im_end|>";
  std::string system_turn;
  std::string default_clause;
  const size_t start = jinja.find(kSystemStart);
  const size_t end = jinja.find(kTurnEnd, start);
  if (end != std::string::npos) {
    const size_t size = end + kTurnEnd.size() - start;
    system_turn =
        absl::StrReplaceAll(jinja.substr(start, size), {{"\\n", "\n"}}) + "\n";
    if (system_turn.find_first_of("'\\") != std::string::npos) {
      return std::nullopt;  // More than a literal.
    }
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
  return system_turn;
}

}  // namespace

std::string TemplateName(std::string_view name, const ModelTokenizer& model) {
  if (!name.empty()) return std::string(name);
  return model.chat_template.empty() ? "plain" : "chatml";
}

absl::StatusOr<ChatTemplate> ChooseTemplate(std::string_view name,
                                            const ModelTokenizer& model) {
  if (TemplateName(name, model) == "plain") {
    return ChatTemplate{.start_ids = model.tokenizer.start_ids(),
                        .after_prompt = "\n",
                        .stop_token = model.end_token};
  }
  const std::optional<std::string> system_turn =
      RecogniseChatMl(model.chat_template);
  if (name.empty() && !system_turn) {
    return BadSpec(
        "the model's chat template is not recognised; set `template` to plain "
        "or chatml");
  }
  const std::optional<int32_t> stop = model.tokenizer.Find("<|im_end|>");
  if (!stop || !model.tokenizer.Find("<|im_start|>")) {
    return BadSpec(
        "the chatml template needs the tokens <|im_start|> and <|im_end|>, "
        "which the tokenizer lacks; set `template: plain`");
  }
  return ChatTemplate{
      .before_prompt = system_turn.value_or("") + "<|im_start|>user\n",
      .after_prompt = "<|im_end|>\n<|im_start|>assistant\n",
      .stop_token = *stop,
      .after_stop = "\n"};
}

}  // namespace traind
