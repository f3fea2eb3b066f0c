#include "worker/evaluate/task_scorer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "worker/dist/progress_counters.h"
#include "worker/evaluate/prefix_batch.h"
#include "worker/generate/answer_printer.h"
#include "worker/generate/batch_generator.h"
#include "worker/generate/sampling_options.h"

namespace traind {
namespace {

// A job's generation cache takes at most this, or else one sequence's.
constexpr int64_t kCacheBytesInAJob = int64_t{2} << 30;

// A long question still runs together with some of its choices.
int64_t TokensOfAPass(const Task& task) {
  return std::max(kPromptTokensOfAPass,
                  task.generates()
                      ? task.most_tokens
                      : task.most_tokens + kPromptTokensOfAPass / 2);
}

// Attention runs on a copy in which every choice is whole. A pass also ends
// when that has this many tokens.
int64_t AttendedTokensOfAPass(const Task& task) {
  return 8 * TokensOfAPass(task);
}

// Has the model write an answer to each question, greedily.
class AnswerScorer : public TaskScorer {
 public:
  AnswerScorer(Options given, const SamplerOptions& sampling)
      : TaskScorer(std::move(given)),
        generator_(options().model, options().slots,
                   options().task.most_tokens) {
    for (const AddedToken& token : tokenizer().added_tokens()) {
      if (token.special) special_tokens_.insert(token.id);
    }
    const Task& task = options().task;
    for (const size_t index : options().questions) {
      const std::vector<int32_t>& prompt = task.questions[index].prompt;
      generator_.Add(
          {.prompt = prompt,
           .max_tokens = std::min<int64_t>(
               task.spec.max_tokens(), task.most_tokens - std::ssize(prompt)),
           .sampling = sampling,
           .ends =
               [this](std::span<const int32_t> answer) { return Ends(answer); },
           .done = [this, index](std::span<const int32_t> answer,
                                 bool ended) { Judge(index, answer, ended); }});
    }
  }

  absl::Status Step() override { return generator_.Step(); }

 private:
  const Tokenizer& tokenizer() const {
    return options().source.tokenizer.tokenizer;
  }

  // Returns where the first of the task's stop texts starts, or npos.
  size_t FindStop(std::string_view text) const {
    size_t first = std::string_view::npos;
    for (const std::string& stop : options().task.spec.stop())
      first = std::min(first, text.find(stop));
    return first;
  }

  bool Ends(std::span<const int32_t> answer) const {
    return options().task.stop_tokens.contains(answer.back()) ||
           (!options().task.spec.stop().empty() &&
            FindStop(TextOfAnswer(answer, tokenizer())) != std::string::npos);
  }

  void Judge(size_t index, std::span<const int32_t> answer, bool ended) {
    const Task& task = options().task;
    std::vector<int32_t> ids(answer.begin(), answer.end());
    if (task.stop_tokens.contains(ids.back())) ids.pop_back();
    std::erase_if(ids,
                  [this](int32_t id) { return special_tokens_.contains(id); });
    Outcome outcome{.answer = TextOfAnswer(ids, tokenizer()), .cut = !ended};
    outcome.answer = outcome.answer.substr(0, FindStop(outcome.answer));
    // An answer on which an expression gives up must not end a job.
    outcome.compared =
        task.matcher.Reduce(outcome.answer).value_or(std::nullopt);
    outcome.correct =
        outcome.compared && std::ranges::count(task.questions[index].expected,
                                               *outcome.compared) > 0;
    Finish(index, std::move(outcome));
  }

  BatchGenerator generator_;
  // These are no part of an answer's text.
  absl::flat_hash_set<int32_t> special_tokens_;
};

int64_t CountCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8,
                               [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Takes the choice that the model finds likeliest after each question.
class ChoiceScorer : public TaskScorer {
 public:
  explicit ChoiceScorer(Options given)
      : TaskScorer(std::move(given)), order_(options().questions) {
    // Questions that start alike come together, and share that start.
    std::ranges::stable_sort(
        order_, {}, [this](size_t index) -> const std::vector<int32_t>& {
          return options().task.questions[index].prompt;
        });
  }

  absl::Status Step() override {
    NoteProgress();
    const Decoder& model = options().model;
    if (idle()) {
      model.Evaluate(TokenBatch::Filler());
      return absl::OkStatus();
    }
    const TokenBatch batch = NextBatch();
    const at::Tensor losses = model.Evaluate(batch).cpu();
    // A question's choices may be spread over several passes.
    for (std::span rest(losses.const_data_ptr<float>(), batch.targets.size());
         !rest.empty();) {
      const size_t index = order_[outcomes().size()];
      const Question& question = options().task.questions[index];
      const size_t count =
          question.choices[log_likelihoods_.size()].tokens.size();
      log_likelihoods_.push_back(
          -std::accumulate(rest.begin(), rest.begin() + count, 0.0));
      if (!std::isfinite(log_likelihoods_.back()))
        return Failure("the model's logits are not finite");
      rest = rest.subspan(count);
      if (log_likelihoods_.size() == question.choices.size())
        Finish(index, Choose(question));
    }
    return absl::OkStatus();
  }

 private:
  // Starts at the first choice that has no log-likelihood yet.
  TokenBatch NextBatch() const {
    PrefixBatch builder(options().model.architecture().CanSharePrompts());
    size_t first = log_likelihoods_.size();
    for (const size_t index : std::span(order_).subspan(outcomes().size())) {
      const Question& question = options().task.questions[index];
      for (const Choice& choice :
           std::span(question.choices).subspan(std::exchange(first, 0))) {
        std::vector<int32_t> sequence = question.prompt;
        sequence.insert(sequence.end(), choice.tokens.begin(),
                        choice.tokens.end());
        const int64_t size = builder.batch().size(),
                      added = builder.CountNew(sequence);
        if (size > 0 && added > 0 &&
            (size + added > TokensOfAPass(options().task) ||
             builder.attended_tokens() + std::ssize(sequence) >
                 AttendedTokensOfAPass(options().task)))
          return builder.batch();
        builder.Add(sequence, std::ssize(choice.tokens));
      }
    }
    return builder.batch();
  }

  // Of equally likely choices, the first wins.
  Outcome Choose(const Question& question) {
    std::vector<double> scores = log_likelihoods_;
    for (size_t i = 0; i < scores.size() && options().task.spec.normalize();
         ++i)
      scores[i] /= CountCharacters(question.choices[i].text);
    const size_t chosen = std::ranges::max_element(scores) - scores.begin();
    return {.correct = chosen == question.right_choice,
            .log_likelihoods = std::exchange(log_likelihoods_, {}),
            .chosen = chosen};
  }

  std::vector<size_t> order_;
  // These are of the first question that is not done.
  std::vector<double> log_likelihoods_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TaskScorer>> TaskScorer::Create(
    Options options) {
  if (!options.task.generates())
    return std::make_unique<ChoiceScorer>(std::move(options));
  ASSIGN_OR_RETURN(const SamplerOptions sampling,
                   ChooseSampling({}, options.source.export_files));
  return std::make_unique<AnswerScorer>(std::move(options), sampling);
}

ScoringShape ScoringShape::InAJob(const Task& task, const Architecture& model,
                                  at::ScalarType type) {
  if (!task.generates()) {
    // The copy has a layer's queries, keys, values and outputs.
    return {.slots = 1,
            .tokens = TokensOfAPass(task),
            .bytes = 4 * AttendedTokensOfAPass(task) * model.hidden_size *
                     static_cast<int64_t>(c10::elementSize(type))};
  }
  // A sequence also has its logits, on the device and on the host.
  const int64_t slot_bytes = CacheBytesOfASlot(model, type, task.most_tokens) +
                             2 * sizeof(float) * model.vocab_size;
  const int slots = std::clamp<int64_t>(
      kCacheBytesInAJob / slot_bytes, 1,
      std::min<int64_t>(kDefaultBatchSize, std::ssize(task.questions)));
  return {slots, TokensOfAPass(task) + slots, slots * slot_bytes};
}

}  // namespace traind
