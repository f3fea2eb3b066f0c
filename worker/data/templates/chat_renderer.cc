#include "worker/data/templates/chat_renderer.h"

#include "absl/strings/match.h"
#include "worker/data/templates/sample_chats.h"

namespace traind {
namespace {

using jinja::Value;

// Some templates compare every turn with every other, so each turn raises the
// limits by more than its size.
constexpr size_t kAllowanceForTurn = 1024;

// A template is tried on dozens of samples, which must not multiply the time
// that a hostile one can take.
constexpr size_t kStepsForSample = 100'000;

// Printing a list of parts, instead of reading it, shows the key in quotes.
bool HasAnswer(std::string_view text) {
  return absl::StrContains(text, kSampleAnswer) &&
         !absl::StrContains(text, "'type'") &&
         !absl::StrContains(text, "\"type\"");
}

}  // namespace

absl::StatusOr<ChatRenderer> ChatRenderer::Create(std::string_view source,
                                                  TemplateSettings settings) {
  ASSIGN_OR_RETURN(jinja::Template parsed, jinja::Template::Parse(source));
  ChatRenderer renderer(std::move(parsed), std::move(settings));
  RETURN_IF_ERROR(renderer.LearnContents());
  RETURN_IF_ERROR(renderer.LearnCalls());
  RETURN_IF_ERROR(renderer.LearnRoles());
  return renderer;
}

absl::StatusOr<jinja::Rendering> ChatRenderer::RenderAs(
    const Record& chat, const MessageStyle& style, MessageForm form,
    bool add_generation_prompt, bool is_sample) const {
  const auto make_variables = [&](jinja::Context& context) {
    const Value variables = jinja::NewDict(context);
    const auto set = [&](std::string_view name, const Value& value) {
      jinja::Set(context, variables, Value::String(name), value);
    };
    set("tools", Value::None());
    set("documents", Value::None());
    for (const auto& [name, text] : settings_.special_tokens)
      set(name, Value::String(text));
    if (!settings_.kwargs.empty())
      AddVariables(context, settings_.kwargs, variables);
    AddChat(context, chat, style, form, variables);
    set("add_generation_prompt", Value::Bool(add_generation_prompt));
    return variables;
  };
  jinja::RenderOptions options{
      .input_bytes = BytesOf(chat) + kAllowanceForTurn * chat.turns.size(),
      .today = settings_.today};
  if (is_sample) options.base_steps = kStepsForSample;
  return template_.Render(make_variables, options);
}

absl::StatusOr<jinja::Rendering> ChatRenderer::Render(
    const Record& chat, bool add_generation_prompt, bool is_sample) const {
  auto given = RenderAs(chat, style_, MessageForm::kAsGiven,
                        add_generation_prompt, is_sample);
  if (given.ok() || absl::IsResourceExhausted(given.status())) return given;
  return RenderAs(chat, style_, MessageForm::kNormalized, add_generation_prompt,
                  is_sample);
}

absl::StatusOr<jinja::Rendering> ChatRenderer::RenderSample(
    std::string_view turns, bool add_generation_prompt) const {
  auto rendering = Render(WithNeed(SampleChat(turns)), add_generation_prompt,
                          /*is_sample=*/true);
  if (absl::IsResourceExhausted(rendering.status())) return rendering;
  if (!rendering.ok()) return jinja::Rendering();
  for (jinja::Mark& mark : rendering->marks) {
    const ChatPart part = ChatPart::Of(mark.origin);
    if (need_ != Need::kSystemPrompt || !part.has_turn()) continue;
    mark.origin =
        part.turn == 0 ? 0 : ChatPart{part.field, part.turn - 1}.origin();
  }
  return rendering;
}

Record ChatRenderer::WithNeed(Record sample) const {
  std::vector<Turn>& turns = sample.turns;
  if (need_ == Need::kSystemPrompt && turns[0].role != Turn::Role::kSystem)
    turns.insert(turns.begin(), SampleChat("s").turns[0]);
  if (need_ == Need::kTools) sample.tools = {kSampleTool};
  for (Turn& turn : turns) {
    if (need_ == Need::kReasoning && turn.role == Turn::Role::kAssistant)
      turn.reasoning = kSampleReasoning;
  }
  return sample;
}

absl::StatusOr<std::string> ChatRenderer::Try(Record chat,
                                              const MessageStyle& style,
                                              MessageForm form) const {
  const auto rendering = RenderAs(WithNeed(std::move(chat)), style, form, false,
                                  /*is_sample=*/true);
  if (absl::IsResourceExhausted(rendering.status())) return rendering.status();
  return rendering.ok() ? rendering->text : "";
}

absl::Status ChatRenderer::LearnContents() {
  const Record chat = SampleChat("ua");
  using enum Need;
  for (const Need need : {kNothing, kSystemPrompt, kTools, kReasoning}) {
    need_ = need;
    ASSIGN_OR_RETURN(const std::string from_text,
                     Try(chat, {}, MessageForm::kNormalized));
    ASSIGN_OR_RETURN(
        const std::string from_parts,
        Try(chat, {.takes_text = false}, MessageForm::kNormalized));
    style_.takes_text = absl::StrContains(from_text, kSampleAnswer);
    style_.takes_parts = HasAnswer(from_parts);
    if (style_.takes_text || style_.takes_parts) return absl::OkStatus();
  }
  RETURN_IF_ERROR(
      RenderAs(chat, {}, MessageForm::kNormalized, false, /*is_sample=*/true)
          .status());
  return Failure("it does not write the assistant's turns");
}

absl::Status ChatRenderer::LearnCalls() {
  using enum MessageStyle::NoContent;
  const Record chat = SampleChat("ucta");
  for (const MessageStyle::NoContent no_content : {kEmpty, kAbsent, kNone}) {
    MessageStyle style = style_;
    style.no_content = no_content;
    ASSIGN_OR_RETURN(const std::string from_object,
                     Try(chat, style, MessageForm::kNormalized));
    style.takes_argument_object = false;
    ASSIGN_OR_RETURN(const std::string from_text,
                     Try(chat, style, MessageForm::kNormalized));
    // A template that wants an object would write the text with escapes.
    style.takes_argument_text =
        absl::StrContains(from_text, R"("port": "Oban")");
    style.takes_argument_object = absl::StrContains(from_object, "Oban");
    if (style.takes_argument_object || style.takes_argument_text) {
      style_ = style;
      break;
    }
  }
  Record two_calls = SampleChat("uc");
  two_calls.turns[1].tool_calls.push_back({"moon_phase", "{}", "f5g6h7i8j"});
  ASSIGN_OR_RETURN(const std::string text,
                   Try(two_calls, style_, MessageForm::kNormalized));
  drops_later_calls_ = !text.empty() && !absl::StrContains(text, "moon_phase");
  return absl::OkStatus();
}

absl::Status ChatRenderer::LearnRoles() {
  for (const auto& [role, turns, index] : {std::tuple("developer", "sua", 0),
                                           {"ipython", "ucta", 2},
                                           {"function", "ucta", 2},
                                           {"observation", "ucta", 2}}) {
    Record chat = SampleChat(turns);
    Turn& turn = chat.turns[index];
    turn.original = absl::StrCat(R"({"role":")", role, R"(","content":""})");
    MessageStyle style = style_;
    style.other_roles = {role};
    ASSIGN_OR_RETURN(const std::string text,
                     Try(chat, style, MessageForm::kAsGiven));
    if (absl::StrContains(text, turn.content))
      style_.other_roles.emplace_back(role);
  }
  return absl::OkStatus();
}

}  // namespace traind
