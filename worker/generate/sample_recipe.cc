#include "worker/generate/sample_recipe.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "worker/data/permutation.h"
#include "worker/job/prompter.h"
#include "worker/job/remembered_prompt.h"

namespace traind {

absl::StatusOr<SampleRecipe> SampleRecipe::Create(const Job& job,
                                                  const Notify& notify) {
  const v1::GenerateSpec& generate = job.spec.replay().generate();
  SampleRecipe recipe;
  recipe.seed_ = job.spec.replay().seed();
  recipe.temperature_ = generate.temperature();
  recipe.max_tokens_ = generate.max_tokens();
  recipe.max_seq_len_ = job.spec.data().max_seq_len();
  // The samples are to keep what the starting model does, so it is asked as its
  // own training asked it.
  ASSIGN_OR_RETURN(const v1::SourceSpec remembered,
                   RememberedPrompt(job.model));
  const bool chats = !job.model.tokenizer.chat_template.empty();
  ASSIGN_OR_RETURN(
      Prompter prompter,
      Prompter::Create({.system = chats ? remembered.system() : ""}, job.model,
                       notify));
  if (prompter.chats() || !generate.prompts().empty())
    recipe.answer_ends_ = prompter.stop_tokens();

  if (!generate.prompts().empty()) {
    ASSIGN_OR_RETURN(
        std::vector<PromptRow> rows,
        ReadPromptsFor(job.model, generate.prompts(), /*given=*/std::nullopt,
                       /*flag=*/"", notify));
    for (PromptRow& row : rows) {
      ASSIGN_OR_RETURN(
          const std::vector<int32_t> ids,
          Annotate(prompter.Encode(std::move(row.record)), row.place));
      if (std::ssize(ids) >= recipe.max_seq_len_) {
        return BadSpec(row.place, ": the prompt has ", ids.size(),
                       " tokens, which leaves no room for an answer within "
                       "data.max_seq_len");
      }
      recipe.prompts_.push_back(ids);
    }
    return recipe;
  }
  if (!prompter.chats()) {
    ASSIGN_OR_RETURN(recipe.prompts_.emplace_back(), prompter.Encode(""));
    recipe.drops_first_token_ =
        job.model.tokenizer.tokenizer.start_ids().empty();
    if (recipe.drops_first_token_ &&
        recipe.max_seq_len_ < job.model.architecture.max_position_embeddings)
      ++recipe.max_seq_len_;
    return recipe;
  }

  // The template is what two different questions have in common.
  ASSIGN_OR_RETURN(const std::vector<int32_t> one, prompter.Encode("What"));
  ASSIGN_OR_RETURN(const std::vector<int32_t> other, prompter.Encode("How"));
  const auto question = std::ranges::mismatch(one, other).in1;
  const auto rest =
      std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend())
          .first;
  if (question == one.end() || rest == one.rbegin()) {
    return BadSpec(
        "the chat template shows no end of the user's turn, so the model "
        "cannot write questions; give replay.generate.prompts");
  }
  std::vector<int32_t>& before =
      recipe.prompts_.emplace_back(one.begin(), question);
  if (before.empty()) before = {job.model.tokenizer.end_token};
  recipe.after_question_.assign(rest.base(), one.end());
  if (const int64_t fixed = before.size() + recipe.after_question_.size();
      fixed + 2 > recipe.max_seq_len_) {
    return BadSpec("the chat template alone has ", fixed,
                   " tokens, so data.max_seq_len leaves no room for a sample");
  }
  recipe.question_ends_ = recipe.answer_ends_;
  const Tokenizer& tokenizer = job.model.tokenizer.tokenizer;
  for (const int32_t id : one) {
    if (tokenizer.IsAdded(id)) recipe.question_ends_.insert(id);
  }
  return recipe;
}

std::string SampleRecipe::Describe() const {
  std::string text =
      absl::StrCat(seed_, " ", absl::Hex(std::bit_cast<uint64_t>(temperature_)),
                   " ", max_tokens_, " ", most_tokens(), " ",
                   drops_first_token_, " ", absl::StrJoin(after_question_, ","),
                   " ", absl::StrJoin(answer_ends_, ","), " ",
                   absl::StrJoin(question_ends_, ","));
  for (const std::vector<int32_t>& prompt : prompts_)
    absl::StrAppend(&text, " ", absl::StrJoin(prompt, ","));
  return text;
}

int64_t SampleRecipe::most_tokens() const {
  const int64_t longest =
      std::ranges::max(prompts_ | std::views::transform(std::ranges::ssize));
  return std::min<int64_t>(max_seq_len_,
                           longest + std::ssize(after_question_) + max_tokens_);
}

size_t SampleRecipe::EndOfQuestion(std::span<const int32_t> question) const {
  const size_t size = after_question_.size();
  if (question.size() >= size &&
      std::ranges::equal(question.last(size), after_question_))
    return size;
  return question_ends_.contains(question.back()) ? 1 : 0;
}

void SampleRecipe::Request(int64_t index, BatchGenerator& generator,
                           Receiver receive) const {
  const std::vector<int32_t>& prompt = prompts_[index % std::ssize(prompts_)];
  const uint64_t seed = CombineKeys(seed_, index);
  if (after_question_.empty())
    return RequestAnswer(prompt, max_tokens_, seed, generator,
                         std::move(receive));
  const auto answer = [=, this, &generator](std::span<const int32_t> question,
                                            bool /*stopped*/) {
    question = question.first(question.size() - EndOfQuestion(question));
    std::vector<int32_t> whole = prompt;
    whole.insert(whole.end(), question.begin(), question.end());
    whole.insert(whole.end(), after_question_.begin(), after_question_.end());
    RequestAnswer(std::move(whole), max_tokens_ - std::ssize(question),
                  CombineKeys(seed, 1), generator, receive);
  };
  // The question leaves at least half of the room to the answer.
  const int64_t room =
      most_tokens() - std::ssize(prompt) - std::ssize(after_question_);
  generator.Add({.prompt = prompt,
                 .max_tokens = room / 2,
                 .sampling = {.temperature = temperature_, .seed = seed},
                 .ends =
                     [this](std::span<const int32_t> question) {
                       return EndOfQuestion(question) > 0;
                     },
                 .done = answer});
}

void SampleRecipe::RequestAnswer(std::vector<int32_t> prompt,
                                 int64_t max_tokens, uint64_t seed,
                                 BatchGenerator& generator,
                                 Receiver receive) const {
  const int64_t size = std::ssize(prompt);
  const auto done = [this, prompt, size, receive = std::move(receive)](
                        std::span<const int32_t> answer, bool /*stopped*/) {
    GeneratedSample sample{prompt, size};
    if (drops_first_token_) sample.tokens.clear();
    sample.tokens.insert(sample.tokens.end(), answer.begin(), answer.end());
    receive(std::move(sample));
  };
  generator.Add({.prompt = std::move(prompt),
                 .max_tokens = std::min(max_tokens, max_seq_len_ - size),
                 .sampling = {.temperature = temperature_, .seed = seed},
                 .ends =
                     [this](std::span<const int32_t> answer) {
                       return answer_ends_.contains(answer.back());
                     },
                 .done = done});
}

}  // namespace traind
