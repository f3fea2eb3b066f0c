#include "worker/data/templates/form_encoder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "worker/jinja/strings.h"

namespace traind {
namespace {

using After = Tokenizer::After;

// A form writes everything but the reasoning, for which only some have a place.
std::vector<Omission> OmissionsOf(const Record& chat,
                                  const std::vector<Stretch>& stretches) {
  std::vector<Omission> omissions;
  if (!chat.template_variables.empty())
    omissions.push_back(Omission::kVariables);
  auto stretch = stretches.begin();
  for (const Turn& turn : chat.turns) {
    if (turn.role != Turn::Role::kAssistant) continue;
    const std::string& answer = (stretch++)->answer;
    if (!absl::StrContains(answer, jinja::StripSpaces(turn.reasoning)) ||
        (absl::StrContains(turn.content, "</think>") &&
         !absl::StrContains(answer, "</think>"))) {
      omissions.push_back(LostReasoningOf(turn, chat));
    }
  }
  return omissions;
}

// The stop token is not tokenized with the text, so it cannot strip the spaces
// beside it by itself.
void StripAround(const AddedToken& stop, std::vector<Stretch>& stretches) {
  for (size_t i = 0; i + 1 < stretches.size(); ++i) {
    std::string& before = stretches[i].answer;
    std::string& after = stretches[i + 1].context;
    if (stop.lstrip)
      before.resize(jinja::StripSpaces(before, jinja::Side::kRight).size());
    if (stop.rstrip)
      after = std::string(jinja::StripSpaces(after, jinja::Side::kLeft));
  }
}

class Encoder : public ChatEncoder {
 public:
  Encoder(std::unique_ptr<ChatForm> form, FormTokens tokens)
      : form_(std::move(form)), tokens_(std::move(tokens)) {}

  absl::StatusOr<EncodedChat> Encode(const Record& chat,
                                     const Tokenizer& tokenizer,
                                     WordCache& cache) const override {
    ASSIGN_OR_RETURN(std::vector<Stretch> stretches, StretchesOf(chat));
    EncodedChat out{.ids = tokens_.start_ids,
                    .omissions = OmissionsOf(chat, stretches)};
    if (const AddedToken* stop = tokenizer.FindAdded(StopText(tokenizer)))
      StripAround(*stop, stretches);
    After after = AfterStart();
    for (const Stretch& stretch : stretches) {
      // An answer is tokenised with its context, as Transformers would. It
      // starts where the ids part from those of the context alone.
      std::vector<int32_t> ids, context;
      RETURN_IF_ERROR(tokenizer.Encode(stretch.context + stretch.answer, after,
                                       cache, ids));
      if (stretch.trained)
        RETURN_IF_ERROR(
            tokenizer.Encode(stretch.context, after, cache, context));
      out.trained.resize(
          out.ids.size() +
          (std::ranges::mismatch(ids, context).in1 - ids.begin()));
      out.ids.insert(out.ids.end(), ids.begin(), ids.end());
      if (&stretch != &stretches.back()) out.ids.push_back(tokens_.stop);
      out.trained.resize(out.ids.size(), stretch.trained);
      after = After::kAddedToken;
    }
    return out;
  }

  absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const Record& chat, const Tokenizer& tokenizer) const override {
    // The context's end is tokenised as it is before an answer, whose first
    // token may take a space from it.
    ASSIGN_OR_RETURN(std::vector<int32_t> ids,
                     EncodeContinued(chat, "a", tokenizer));
    ids.pop_back();
    return ids;
  }

  absl::StatusOr<std::vector<int32_t>> EncodeContinued(
      const Record& chat, std::string_view answer,
      const Tokenizer& tokenizer) const override {
    Record answered = chat;
    answered.turns.push_back({Turn::Role::kAssistant, "a"});
    ASSIGN_OR_RETURN(std::vector<Stretch> stretches, StretchesOf(answered));
    stretches.pop_back();
    stretches.back().answer = answer;
    WordCache cache;
    std::vector<int32_t> ids = tokens_.start_ids;
    After after = AfterStart();
    for (const Stretch& stretch : stretches) {
      RETURN_IF_ERROR(tokenizer.Encode(stretch.context + stretch.answer,
                                       std::exchange(after, After::kAddedToken),
                                       cache, ids));
      if (&stretch != &stretches.back()) ids.push_back(tokens_.stop);
    }
    return ids;
  }

  absl::StatusOr<std::string> Render(
      const Record& chat, const Tokenizer& tokenizer) const override {
    ASSIGN_OR_RETURN(const std::vector<Stretch> stretches, StretchesOf(chat));
    std::string text = tokenizer.Decode(tokens_.start_ids);
    for (const Stretch& stretch : stretches) {
      absl::StrAppend(&text, stretch.context, stretch.answer,
                      &stretch == &stretches.back() ? "" : StopText(tokenizer));
    }
    return text;
  }

 private:
  absl::StatusOr<std::vector<Stretch>> StretchesOf(const Record& chat) const {
    RETURN_IF_ERROR(form_->Check(chat));
    std::vector<Stretch> stretches = form_->Render(chat).stretches;
    stretches[0].context.insert(0, tokens_.start);
    return stretches;
  }

  After AfterStart() const {
    return tokens_.start_ids.empty() ? After::kNothing : After::kAddedToken;
  }

  std::string StopText(const Tokenizer& tokenizer) const {
    return tokenizer.Decode({&tokens_.stop, 1});
  }

  const std::unique_ptr<ChatForm> form_;
  const FormTokens tokens_;
};

}  // namespace

std::unique_ptr<ChatEncoder> FormEncoder(std::unique_ptr<ChatForm> form,
                                         FormTokens tokens) {
  return std::make_unique<Encoder>(std::move(form), std::move(tokens));
}

}  // namespace traind
