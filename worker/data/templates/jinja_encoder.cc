#include "worker/data/templates/jinja_encoder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "worker/data/templates/jinja_text.h"

namespace traind {
namespace {

using Role = Turn::Role;

// A template may drop this much of a text, such as the tags and line ends
// around its reasoning, without losing anything of its meaning.
constexpr size_t kHarmlessBytes = 32;

Omission LostContentOf(const Turn& turn, const Record& chat) {
  if (turn.role == Role::kSystem) return Omission::kSystemPrompt;
  if (turn.role == Role::kUser) return Omission::kUserText;
  if (turn.role == Role::kTool) return Omission::kToolResults;
  return absl::StrContains(turn.content, "</think>")
             ? LostReasoningOf(turn, chat)
             : Omission::kAnswerText;
}

// Returns true if the output has fewer of a content's bytes than it should.
bool IsCut(const Turn& turn, size_t written) {
  const std::string_view text = Trim(turn.content);
  if (written == 0) return !text.empty();
  if (turn.role == Role::kTool) return false;
  // Even a short thought counts, so only its tags may be missing.
  const size_t end = text.rfind("</think>");
  if (end == std::string_view::npos)
    return written + kHarmlessBytes < text.size();
  const std::string_view thought =
      Trim(absl::StripPrefix(text.substr(0, end), "<think>"));
  return !thought.empty() &&
         written <= text.size() - end - std::string_view("</think>").size();
}

std::vector<Omission> OmissionsOf(const Record& chat,
                                  const jinja::Rendering& rendering,
                                  bool drops_later_calls) {
  std::vector<size_t> written(chat.turns.size() * ChatPart::kFields);
  for (const jinja::Mark& mark : rendering.marks)
    written[mark.origin] += mark.end - mark.begin;
  std::vector<Omission> omissions;
  if (!chat.tools.empty() && written[ChatPart::kTools] == 0)
    omissions.push_back(Omission::kTools);
  for (size_t i = 0; i < chat.turns.size(); ++i) {
    const Turn& turn = chat.turns[i];
    const auto bytes = [&](ChatPart::Field field) {
      return written[ChatPart{field, i}.origin()];
    };
    if (IsCut(turn, bytes(ChatPart::kContent)))
      omissions.push_back(LostContentOf(turn, chat));
    if (!Trim(turn.reasoning).empty() && bytes(ChatPart::kReasoning) == 0)
      omissions.push_back(LostReasoningOf(turn, chat));
    size_t names = 0;
    for (const ToolCall& call : turn.tool_calls) names += call.name.size();
    if (bytes(ChatPart::kCallName) < names ||
        (drops_later_calls && turn.tool_calls.size() > 1)) {
      omissions.push_back(Omission::kToolCalls);
    }
  }
  return omissions;
}

}  // namespace

absl::StatusOr<std::unique_ptr<JinjaEncoder>> JinjaEncoder::Create(
    std::string_view source, std::string_view tool_use,
    const TemplateSettings& settings, const Tokenizer& tokenizer) {
  auto encoder = std::make_unique<JinjaEncoder>();
  const auto add = [&](std::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(ChatRenderer renderer,
                     ChatRenderer::Create(text, settings));
    ASSIGN_OR_RETURN(TurnLayout layout, TurnLayout::Learn(renderer, tokenizer));
    encoder->variants_.push_back({std::move(renderer), std::move(layout)});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add(source));
  if (!tool_use.empty()) RETURN_IF_ERROR(Annotate(add(tool_use), "tool_use"));
  return encoder;
}

absl::StatusOr<jinja::Rendering> JinjaEncoder::Run(
    const Record& chat, bool add_generation_prompt) const {
  return Annotate(VariantFor(chat).renderer.Render(chat, add_generation_prompt),
                  "the chat template fails");
}

absl::StatusOr<EncodedChat> JinjaEncoder::Encode(const Record& chat,
                                                 const Tokenizer& tokenizer,
                                                 WordCache& cache) const {
  ASSIGN_OR_RETURN(const jinja::Rendering rendering, Run(chat, false));
  const auto& [renderer, layout] = VariantFor(chat);
  EncodedChat out{
      .omissions = OmissionsOf(chat, rendering, renderer.drops_later_calls())};
  if (!ReadsAll(chat.template_variables))
    out.omissions.push_back(Omission::kVariables);
  std::vector<size_t> ends;
  RETURN_IF_ERROR(tokenizer.EncodeWithOffsets(
      rendering.text, Tokenizer::After::kNothing, cache, out.ids, ends));
  out.trained.resize(ends.size());
  // Each token that overlaps a span is trained. One that takes no bytes, such
  // as a prefix space, goes with the byte that follows it.
  const std::vector<Span> spans = layout.TrainedSpans(rendering, chat);
  auto span = spans.begin();
  for (size_t i = 0, start = 0; i < ends.size(); start = ends[i++]) {
    while (span != spans.end() && span->end <= start) ++span;
    if (span == spans.end()) break;
    out.trained[i] = std::max(ends[i], start + 1) > span->begin;
  }
  return out;
}

absl::StatusOr<std::vector<int32_t>> JinjaEncoder::EncodeContinued(
    const Record& chat, std::string_view answer,
    const Tokenizer& tokenizer) const {
  ASSIGN_OR_RETURN(const jinja::Rendering rendering, Run(chat, true));
  WordCache cache;
  std::vector<int32_t> ids;
  RETURN_IF_ERROR(tokenizer.Encode(absl::StrCat(rendering.text, answer),
                                   Tokenizer::After::kNothing, cache, ids));
  return ids;
}

absl::StatusOr<std::string> JinjaEncoder::Render(const Record& chat,
                                                 const Tokenizer&) const {
  ASSIGN_OR_RETURN(jinja::Rendering rendering, Run(chat, false));
  return std::move(rendering.text);
}

bool JinjaEncoder::Reads(std::string_view name) const {
  return std::ranges::any_of(variants_, [&](const Variant& variant) {
    return variant.renderer.source().Reads(name);
  });
}

bool JinjaEncoder::ReadsAll(std::string_view variables) const {
  if (variables.empty()) return true;
  const auto object = nlohmann::json::parse(variables, nullptr, false);
  for (const auto& [name, value] : object.items()) {
    if (!Reads(name)) return false;
  }
  return true;
}

}  // namespace traind
