#include "worker/data/preference_encoder.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace traind {
namespace {

// The last token of a prompt may merge with the start of its answer.
EncodedAnswer Split(std::vector<int32_t> ids,
                    const std::vector<int32_t>& prompt) {
  const size_t shared = std::ranges::mismatch(ids, prompt).in1 - ids.begin();
  return {std::move(ids), shared};
}

void EndWith(int32_t token, EncodedAnswer& answer) {
  if (answer.ids.size() == answer.prompt_size || answer.ids.back() != token)
    answer.ids.push_back(token);
}

}  // namespace

bool IsPlainText(const Record& preference, const ShardRequest& request) {
  const bool has_template = !request.tokenizer.chat_template.empty() ||
                            !request.source.template_().empty() ||
                            request.source.has_roles();
  return preference.as_text == Record::AsText::kAlways ||
         (preference.as_text == Record::AsText::kWithoutTemplate &&
          !has_template);
}

Record ConversationOf(const Record& preference,
                      const std::vector<Turn>& answer) {
  Record conversation{.turns = preference.turns,
                      .tools = preference.tools,
                      .template_variables = preference.template_variables};
  conversation.turns.insert(conversation.turns.end(), answer.begin(),
                            answer.end());
  return conversation;
}

absl::StatusOr<EncodedAnswer> EncodeAsText(const Record& conversation,
                                           const ShardRequest& request,
                                           WordCache& cache) {
  const Tokenizer& tokenizer = request.tokenizer.tokenizer;
  const std::string& text = conversation.turns[0].content;
  std::vector<int32_t> prompt = tokenizer.start_ids(), ids = prompt;
  RETURN_IF_ERROR(
      tokenizer.Encode(text, Tokenizer::After::kNothing, cache, prompt));
  RETURN_IF_ERROR(tokenizer.Encode(text + conversation.turns[1].content,
                                   Tokenizer::After::kNothing, cache, ids));
  EncodedAnswer answer = Split(std::move(ids), prompt);
  EndWith(request.tokenizer.end_token, answer);
  return answer;
}

absl::StatusOr<EncodedAnswer> FindAnswer(Record conversation,
                                         size_t answer_turns,
                                         std::vector<int32_t> ids,
                                         const ShardRequest& request) {
  conversation.turns.resize(conversation.turns.size() - answer_turns);
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt,
                   request.chat_template->encoder->EncodePrompt(
                       conversation, request.tokenizer.tokenizer));
  return Split(std::move(ids), prompt);
}

void AdaptToObjective(const ShardRequest& request, EncodedAnswer& chosen,
                      EncodedAnswer& rejected) {
  if (request.objective == ObjectiveType::kKto) return;
  if (HasReference(request.objective)) {
    chosen.prompt_size = rejected.prompt_size =
        std::min(chosen.prompt_size, rejected.prompt_size);
    return;
  }
  // TRL's ORPO and SimPO put every sequence between the start and the end
  // token, even one that a chat template has closed already.
  const ModelTokenizer& model = request.tokenizer;
  const auto name = model.special_tokens.find("bos_token");
  const std::optional<int32_t> start =
      name != model.special_tokens.end()
          ? model.tokenizer.IdOfName(name->second)
          : std::nullopt;
  for (EncodedAnswer* answer : {&chosen, &rejected}) {
    EndWith(model.end_token, *answer);
    if (!start || answer->ids[0] == *start) continue;
    answer->ids.insert(answer->ids.begin(), *start);
    ++answer->prompt_size;
  }
}

}  // namespace traind
