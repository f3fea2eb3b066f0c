#include "worker/job/task.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/spec/task_spec.h"
#include "worker/job/remembered_prompt.h"

namespace traind {
namespace {

// A sample answer is a glance at the model, and every evaluation pays for it.
constexpr int kSampleTokens = 128;

// The prompt ends where the choices' tokens part from it. White space at its
// end counts as part of each choice, as it does in lm-evaluation-harness.
absl::Status EncodeChoices(const Record& record, const Tokenizer& tokenizer,
                           Prompter& prompter, Question& question) {
  std::vector<int32_t>& prompt = question.prompt;
  while (
      prompt.size() > 1 &&
      absl::StripAsciiWhitespace(tokenizer.Decode({&prompt.back(), 1})).empty())
    prompt.pop_back();
  for (const std::string& text : record.choices) {
    ASSIGN_OR_RETURN(std::vector<int32_t> whole,
                     prompter.EncodeContinued(record, text));
    const size_t common =
        std::ranges::mismatch(prompt, whole).in1 - prompt.begin();
    // A token is needed before the first one that is scored.
    if (common == 0 || whole.size() < 2)
      return Failure("the question is too short to stand before its choices");
    prompt.resize(std::min(common, whole.size() - 1));
    question.choices.push_back({text, std::move(whole)});
  }
  for (Choice& choice : question.choices)
    choice.tokens.erase(choice.tokens.begin(),
                        choice.tokens.begin() + std::ssize(prompt));
  question.right_choice = record.right_choice;
  return absl::OkStatus();
}

absl::StatusOr<Question> EncodeQuestion(const Task& task, const PromptRow& row,
                                        const Tokenizer& tokenizer,
                                        Prompter& prompter) {
  Question question{.place = row.place};
  Record record = row.record;
  if (task.spec.metric() == kExactMatch) {
    std::vector<std::string> answers = record.other_answers;
    answers.insert(answers.begin(), record.turns.back().content);
    for (const std::string& answer : answers) {
      ASSIGN_OR_RETURN(question.expected.emplace_back(),
                       task.matcher.ReduceExpected(answer));
    }
    record.turns.pop_back();
  }
  const Turn& asked = record.turns.back();
  question.text = absl::StrCat(asked.content, asked.input.empty() ? "" : "\n\n",
                               asked.input);
  if (question.text.empty()) return Failure("the question is empty");
  ASSIGN_OR_RETURN(question.prompt, prompter.Encode(record));
  if (!task.generates())
    RETURN_IF_ERROR(EncodeChoices(record, tokenizer, prompter, question));
  return question;
}

absl::StatusOr<Task> LoadTask(v1::TaskSpec& spec, const ModelSource& model,
                              const ChatTemplate* trained,
                              const Notify& notify) {
  if (!spec.system().empty() && trained == nullptr &&
      model.tokenizer.chat_template.empty())
    return BadSpec(
        "`system` needs a chat template, and neither the model nor the "
        "training data has one");
  ASSIGN_OR_RETURN(Prompter prompter, Prompter::Create({.system = spec.system(),
                                                        .raw = spec.raw()},
                                                       model, notify, trained));
  ASSIGN_OR_RETURN(const std::vector<PromptRow> rows,
                   ReadTaskRows(spec, notify));
  return EncodeTask(spec, rows, model, prompter);
}

}  // namespace

bool Task::generates() const { return spec.metric() != kChoice; }

uint32_t Task::Checksum() const {
  // The same questions may come from another path.
  v1::TaskSpec keys = spec;
  keys.clear_path();
  std::string all = keys.SerializeAsString();
  for (const Question& question : questions) {
    absl::StrAppend(&all, "\n", absl::StrJoin(question.prompt, ","), " ",
                    absl::StrJoin(question.expected, "\t"), " ",
                    question.right_choice);
    for (const Choice& choice : question.choices)
      absl::StrAppend(&all, " ", absl::StrJoin(choice.tokens, ","));
  }
  return static_cast<uint32_t>(absl::ComputeCrc32c(all));
}

absl::StatusOr<std::vector<PromptRow>> ReadTaskRows(v1::TaskSpec& spec,
                                                    const Notify& notify) {
  v1::SourceSpec source = SourceOf(spec);
  ASSIGN_OR_RETURN(
      std::vector<PromptRow> rows,
      ReadQuestions(
          source,
          spec.metric() == kChoice ? Purpose::kChoices : Purpose::kExamples,
          spec.has_limit() ? spec.limit() : std::numeric_limits<int64_t>::max(),
          notify));
  spec.set_path(source.path());
  return rows;
}

absl::StatusOr<Task> EncodeTask(const v1::TaskSpec& spec,
                                const std::vector<PromptRow>& rows,
                                const ModelSource& model, Prompter& prompter) {
  Task task{.spec = spec, .stop_tokens = prompter.stop_tokens()};
  ASSIGN_OR_RETURN(task.matcher, AnswerMatcher::Create(spec));
  for (const PromptRow& row : rows) {
    ASSIGN_OR_RETURN(
        Question question,
        Annotate(EncodeQuestion(task, row, model.tokenizer.tokenizer, prompter),
                 row.place));
    int64_t answer = spec.max_tokens();
    for (const Choice& choice : question.choices)
      answer = std::max(answer, std::ssize(choice.tokens));
    task.most_tokens =
        std::max(task.most_tokens, std::ssize(question.prompt) + answer);
    task.questions.push_back(std::move(question));
  }
  task.most_tokens =
      std::min(task.most_tokens, model.architecture.max_position_embeddings);
  return task;
}

absl::StatusOr<std::vector<Task>> LoadTasks(v1::EvalSpec& eval,
                                            const ModelSource& model,
                                            const ChatTemplate* trained,
                                            const Notify& notify) {
  std::vector<Task> tasks;
  for (v1::TaskSpec& spec : *eval.mutable_tasks()) {
    ASSIGN_OR_RETURN(Task task,
                     Annotate(LoadTask(spec, model, trained, notify),
                              absl::StrCat("eval.tasks[", tasks.size(), "]")));
    tasks.push_back(std::move(task));
  }
  if (eval.sample_prompts().empty()) return tasks;
  std::vector<PromptRow> rows;
  for (const std::string& prompt : eval.sample_prompts()) {
    rows.push_back({absl::StrCat("eval.sample_prompts[", rows.size(), "]"),
                    {.turns = {{Turn::Role::kUser, prompt}}}});
  }
  v1::TaskSpec samples;
  samples.set_max_tokens(kSampleTokens);
  // The model remembers by now what its export will.
  ASSIGN_OR_RETURN(const v1::SourceSpec remembered, RememberedPrompt(model));
  const bool chats =
      trained != nullptr || !model.tokenizer.chat_template.empty();
  ASSIGN_OR_RETURN(
      Prompter prompter,
      Annotate(Prompter::Create({.system = chats ? remembered.system() : ""},
                                model, notify, trained),
               "eval.sample_prompts"));
  ASSIGN_OR_RETURN(tasks.emplace_back(),
                   EncodeTask(samples, rows, model, prompter));
  return tasks;
}

}  // namespace traind
