#include "worker/data/formats/keys.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

using Keys = std::initializer_list<std::string_view>;

bool IsSeparator(char c) {
  return c == '_' || c == '-' || absl::ascii_isspace(c);
}

void Name(Use use, Keys keys, Vocabulary& words) {
  for (const std::string_view key : keys) {
    if (!key.empty())
      words.spellings.push_back({use, std::string(key), /*named=*/true});
  }
}

void Add(Use use, Keys keys, Vocabulary& words) {
  for (const std::string_view key : keys)
    words.spellings.push_back({use, std::string(key)});
}

void AddFlags(Vocabulary& words) {
  Add(Use::kTrain,
      {"weight", "train", "trainable", "is_trainable", "should_train",
       "use_for_training", "loss_weight", "sample_weight", "keep", "include"},
      words);
  Add(Use::kExclude,
      {"masked", "is_masked", "skip", "ignore", "exclude", "excluded",
       "do_not_train", "no_train", "deleted"},
      words);
}

void AddVerdicts(Vocabulary& words) {
  Add(Use::kTrain,
      {"kto_tag", "is_correct", "is_good", "desirable", "is_desirable",
       "thumbs_up", "is_chosen", "is_accepted", "approved"},
      words);
  Add(Use::kExclude, {"is_bad", "is_rejected", "undesirable", "thumbs_down"},
      words);
  Add(Use::kApproved,
      {"label", "correct", "correctness", "good", "accepted", "chosen"}, words);
  Add(Use::kDisapproved, {"bad", "rejected"}, words);
}

void AddReasoning(Vocabulary& words) {
  Add(Use::kReasoning,
      {"reasoning_content", "reasoning", "thinking", "think", "thought",
       "thoughts", "cot", "cot_content", "complex_cot", "chain_of_thought",
       "rationale", "reasoning_trace", "deepseek_reasoning", "scratchpad"},
      words);
}

// Beside a target, `source` is a text to work on, and not where it came from.
bool HasTarget(const v1::Columns& columns) {
  return absl::StartsWithIgnoreCase(columns.response(), "target");
}

void AddExchangeKeys(const v1::Columns& columns, Vocabulary& words) {
  if (HasTarget(columns) && SameKey(columns.prompt(), "instruction"))
    Add(Use::kContext, {"source", "source_text"}, words);
  Add(Use::kAside, {"url", "date", "model", "version", "filename"}, words);
  Add(Use::kContext,
      {"context", "contexts", "passage", "passages", "paragraph"}, words);
  Add(Use::kOptions,
      {"choices", "options", "answer_choices", "answer_options", "endings"},
      words);
  for (const std::string_view stem : {"", "option", "choice", "opt", "op"}) {
    for (const char label : std::string_view("abcdefghij0123456789")) {
      if (!stem.empty() || absl::ascii_isalpha(label))
        Add(Use::kOption, {std::string(stem) + label}, words);
    }
  }
}

void AddConversationKeys(const v1::Columns& columns, Vocabulary& words) {
  if (columns.system().empty()) {
    Add(Use::kSystem,
        {"system_prompt", "system_message", "system_instruction",
         "system_instructions", "sys_prompt", "system_msg"},
        words);
  }
  if (columns.reasoning().empty()) AddReasoning(words);
  if (columns.messages().empty()) {
    AddExchangeKeys(columns, words);
  } else {
    Add(Use::kReply,
        {"chosen", "chosen_response", "completion", "response", "output",
         "answer"},
        words);
    // It usually repeats the first turn, which only its value can show.
    Add(Use::kTag, {"prompt"}, words);
  }
  Add(Use::kRejected, {"rejected", "rejected_response"}, words);
  Add(Use::kTemplateKwargs, {"chat_template_kwargs"}, words);
  Add(Use::kDocuments, {"documents"}, words);
  AddVerdicts(words);
}

void AddTokenKeys(const v1::Columns& columns, Vocabulary& words) {
  if (columns.labels().empty()) Add(Use::kLabels, {"labels"}, words);
  Add(Use::kAttentionMask, {"attention_mask"}, words);
  Add(Use::kLossMask,
      {"completion_mask", "assistant_masks", "assistant_mask",
       "assistant_tokens_mask", "loss_mask", "label_mask", "labels_mask",
       "response_mask"},
      words);
  Add(Use::kPositionIds, {"position_ids"}, words);
  Add(Use::kSeqLengths, {"seq_lengths"}, words);
}

Vocabulary WithoutSpellings(const v1::Columns& columns, bool first_reader) {
  Vocabulary words{.first_reader = first_reader};
  words.ignored.assign(columns.ignore().begin(), columns.ignore().end());
  if (words.Ignores("tools")) words.ignored.emplace_back("functions");
  return words;
}

// Finds the shape of records from their keys.
class Detector {
 public:
  Detector(const std::vector<std::string>& keys, v1::Columns& columns)
      : keys_(keys), columns_(columns) {}

  // Returns the first of the candidates that is a key, or "".
  std::string First(Keys candidates) const {
    for (const std::string_view candidate : candidates) {
      for (const std::string& key : keys_) {
        if (SameKey(key, candidate)) return std::string(candidate);
      }
    }
    return "";
  }

  bool FindFirstShapes() {
    return Messages({"messages", "conversations"}) ||
           Exchange({"instruction"}, {"output", "response"}) ||
           Exchange({"prompt"}, {"response", "completion"}) ||
           Exchange({"question"}, {"answer"}) || Text();
  }

  // A text beside token ids wins, unless the ids come with their own labels.
  bool FindAnyShape() {
    const bool labelled =
        !First({"labels", "completion_mask", "assistant_masks", "loss_mask"})
             .empty();
    return (labelled && Tokens()) || FindFirstShapes() ||
           Exchange(
               {"instruction", "prompt", "question", "query", "problem",
                "question_stem", "input", "inputs", "input_text", "text_input"},
               {"output", "response", "completion", "chosen", "chosen_response",
                "solution", "answer", "answers", "answerKey", "outputs",
                "output_text", "target", "targets", "target_text"}) ||
           Exchange({"user", "human"}, {"assistant", "bot"}) ||
           Messages({"conversation", "contents", "chat", "dialog", "dialogue",
                     "turns", "chosen"}) ||
           Tokens();
  }

  // A pair may also leave its prompt inside both answers.
  bool FindPair() {
    if (!FindAnswers()) return false;
    if (!Prompt({"instruction", "prompt", "question", "query", "problem"}) &&
        !Messages({"conversations", "messages", "conversation"}))
      Prompt({"input"});
    return true;
  }

  bool FindLabel() {
    if (columns_.label().empty()) {
      columns_.set_label(First({"label", "kto_tag", "desirable", "is_desirable",
                                "is_good", "thumbs_up"}));
    }
    return !columns_.label().empty();
  }

  bool FindChoices() {
    return Exchange({"question", "prompt", "query", "question_stem",
                     "instruction", "problem", "ctx"},
                    {"answer_index", "answer", "answerKey", "label", "gold"});
  }

  bool FindPrompt() {
    return Messages({"messages", "conversations"}) ||
           Prompt({"prompt", "instruction", "question", "query", "problem"});
  }

  // These two fill in the side that a template leaves open.
  bool FindPromptBesideTemplate() {
    return Prompt({"instruction", "prompt", "question", "query", "problem",
                   "input", "inputs", "input_text", "text", "user", "human"});
  }
  bool FindAnswerBesideTemplate(Purpose purpose) {
    if (purpose == Purpose::kPairs || purpose == Purpose::kPreferences) {
      if (columns_.label().empty() && FindAnswers()) return true;
      if (purpose == Purpose::kPairs) return false;
    }
    columns_.set_response(
        purpose == Purpose::kChoices
            ? First({"answer_index", "answer", "answerKey", "label", "gold"})
            : First({"response", "completion", "output", "answer", "chosen",
                     "chosen_response", "solution", "answers", "answerKey",
                     "outputs", "output_text", "target", "targets",
                     "target_text", "assistant", "bot"}));
    if (purpose == Purpose::kExamples && columns_.response().empty())
      columns_.set_response(First({"label"}));
    return !columns_.response().empty();
  }

 private:
  bool FindAnswers() {
    const std::string chosen =
        First({"chosen", "chosen_response", "response_chosen"});
    const std::string rejected =
        First({"rejected", "rejected_response", "response_rejected"});
    if (chosen.empty() || rejected.empty()) return false;
    columns_.set_chosen(chosen);
    columns_.set_rejected(rejected);
    return true;
  }

  bool Messages(Keys keys) {
    columns_.set_messages(First(keys));
    return !columns_.messages().empty();
  }

  bool Text() {
    columns_.set_text(First({"text"}));
    return !columns_.text().empty();
  }

  bool Tokens() {
    columns_.set_input_ids(First({"input_ids"}));
    if (columns_.input_ids().empty()) return false;
    // A later row without labels must not be trained whole.
    if (columns_.labels().empty()) columns_.set_labels(First({"labels"}));
    return true;
  }

  bool Exchange(Keys prompts, Keys responses) {
    if (First(responses).empty() || !Prompt(prompts)) return false;
    columns_.set_response(First(responses));
    return true;
  }

  bool Prompt(Keys prompts) {
    if (First(prompts).empty()) return false;
    columns_.set_prompt(First(prompts));
    // Other records may have an input that this one lacks.
    const auto is_input = [](const std::string& key) {
      return SameKey(key, "input");
    };
    if (!is_input(columns_.prompt()) && !is_input(columns_.system()) &&
        std::ranges::none_of(columns_.ignore(), is_input)) {
      columns_.set_input("input");
    }
    return true;
  }

  const std::vector<std::string>& keys_;
  v1::Columns& columns_;
};

absl::StatusOr<v1::Columns> DetectBesideTemplates(
    v1::Columns columns, std::vector<std::string> keys, Purpose purpose,
    const TemplatedKeys& templated) {
  Detector detector(keys, columns);
  const std::string found = DescribeKeys(keys);
  for (const std::string& key :
       {columns.prompt(), columns.response(), columns.chosen(),
        columns.rejected(), columns.label()}) {
    if (!key.empty() && !IsMade(key) && detector.First({key}).empty())
      return Failure("'", key, "' is missing; ", found);
  }
  const Vocabulary words = WithoutSpellings(columns, /*first_reader=*/false);
  const bool lacks_answer = purpose != Purpose::kPrompts &&
                            columns.response().empty() &&
                            columns.chosen().empty();
  // What the prompt shows is not its answer.
  std::erase_if(keys, [&](const std::string& key) {
    return words.Ignores(key) || SameKey(key, columns.system()) ||
           SameKey(key, columns.reasoning()) ||
           (lacks_answer && templated.Names(key));
  });
  if (columns.prompt().empty() && !detector.FindPromptBesideTemplate()) {
    return Failure("expected a prompt beside `response`, but ", found,
                   "; name it under `columns.prompt`, or set `prompt`");
  }
  const bool answers =
      !lacks_answer || detector.FindAnswerBesideTemplate(purpose);
  if (purpose == Purpose::kPairs && columns.chosen().empty()) {
    return Failure("expected chosen and rejected beside `prompt`, but ", found,
                   "; name them under `columns`");
  }
  if (!answers) {
    return Failure("expected an answer beside `prompt`, but ", found,
                   "; name it under `columns.response`, or set `response`");
  }
  if (purpose == Purpose::kPreferences && columns.chosen().empty() &&
      !detector.FindLabel()) {
    return Failure("expected a label for the answer, but ", found,
                   "; name it under `columns.label`");
  }
  return columns;
}

}  // namespace

bool TemplatedKeys::Names(std::string_view written) const {
  return std::ranges::any_of(
      named, [&](const std::string& key) { return SameKey(written, key); });
}

bool Vocabulary::Matches(std::string_view written,
                         const Spelling& spelling) const {
  if (spelling.named || first_reader) return SameKey(written, spelling.key);
  return std::ranges::equal(
      written | std::views::filter(std::not_fn(IsSeparator)),
      spelling.key | std::views::filter(std::not_fn(IsSeparator)), {},
      absl::ascii_tolower);
}

bool Vocabulary::Ignores(std::string_view written) const {
  return std::ranges::any_of(
      ignored, [&](const std::string& key) { return SameKey(written, key); });
}

Vocabulary RecordVocabulary(const v1::Columns& columns, bool first_reader) {
  Vocabulary words = WithoutSpellings(columns, first_reader);
  Name(Use::kText, {columns.text()}, words);
  Name(Use::kMessages, {columns.messages()}, words);
  Name(Use::kPrompt, {columns.prompt()}, words);
  Name(Use::kResponse, {columns.response()}, words);
  Name(Use::kChosen, {columns.chosen()}, words);
  Name(Use::kRejected, {columns.rejected()}, words);
  Name(Use::kVerdict, {columns.label()}, words);
  Name(Use::kInput, {columns.input()}, words);
  Name(Use::kInputIds, {columns.input_ids()}, words);
  const bool converses = columns.text().empty() && columns.input_ids().empty();
  if (converses) {
    Name(Use::kSystem, {columns.system()}, words);
    Name(Use::kReasoning, {columns.reasoning()}, words);
    if (columns.system().empty()) Add(Use::kSystem, {"system"}, words);
    Add(Use::kTools, {"tools", "functions"}, words);
    Add(Use::kHistory, {"history"}, words);
  }
  if (first_reader) {
    if (columns.input() == "input") Add(Use::kContext, {"context"}, words);
    return words;
  }
  if (converses) AddConversationKeys(columns, words);
  if (!columns.input_ids().empty()) {
    Name(Use::kLabels, {columns.labels()}, words);
    AddTokenKeys(columns, words);
  }
  AddFlags(words);
  Add(Use::kTag, {"category", "domain", "origin", "split", "dataset", ""},
      words);
  if (!HasTarget(columns)) Add(Use::kTag, {"source"}, words);
  // In an exchange, these may be part of the task.
  if (columns.prompt().empty())
    Add(Use::kTag, {"language", "lang", "length"}, words);
  return words;
}

Vocabulary TurnVocabulary(const v1::Columns& columns, bool first_reader) {
  Vocabulary words = WithoutSpellings(columns, first_reader);
  Name(Use::kRole, {"role", "from"}, words);
  Name(Use::kContent, {"content", "value"}, words);
  Add(Use::kToolCalls, {"tool_calls", "function_call"}, words);
  Add(Use::kCallId, {"tool_call_id"}, words);
  if (first_reader) {
    Add(Use::kReasoning, {"reasoning_content"}, words);
    Add(Use::kTrain, {"weight"}, words);
    return words;
  }
  Name(Use::kRole, {"speaker", "sender", "author"}, words);
  Name(Use::kContent, {"parts", "text", "message", "utterance"}, words);
  Add(Use::kToolCalls, {"function_calls"}, words);
  Add(Use::kCallId, {"call_id", "tool_use_id"}, words);
  AddReasoning(words);
  Add(Use::kReasoning, {"tool_plan"}, words);
  AddFlags(words);
  AddVerdicts(words);
  Add(Use::kTrain,
      {"training", "loss", "loss_mask", "step_loss_mask", "loss_scale",
       "has_loss", "compute_loss", "calculate_loss", "train_on", "learn",
       "label"},
      words);
  Add(Use::kExclude, {"no_loss", "ignore_loss", "mask_loss"}, words);
  // Trainers disagree on whether a `mask` of 1 keeps a turn or hides it.
  Add(Use::kDisapproved, {"mask"}, words);
  Add(Use::kTag, {"type", "language", "lang"}, words);
  return words;
}

absl::StatusOr<v1::Columns> DetectColumns(const v1::Columns& given,
                                          std::vector<std::string> keys,
                                          bool first_reader, Purpose purpose,
                                          const TemplatedKeys& templated) {
  if (IsMade(given.prompt()) || IsMade(given.response()))
    return DetectBesideTemplates(given, std::move(keys), purpose, templated);
  v1::Columns columns = given;
  Detector detector(keys, columns);
  const bool named = NamesShape(given);
  for (const std::string& key :
       {given.prompt(), given.response(), given.text(), given.messages(),
        given.input_ids(), given.labels(), given.chosen(), given.rejected(),
        given.label()}) {
    if (!named || key.empty() || !detector.First({key}).empty()) continue;
    return Failure("'", key, "' is missing; ", DescribeKeys(keys));
  }
  if (NamesShape(given, purpose)) return columns;
  const std::string found = DescribeKeys(keys);
  const Vocabulary words = WithoutSpellings(given, first_reader);
  std::erase_if(keys, [&](const std::string& key) {
    return words.Ignores(key) || SameKey(key, given.system()) ||
           SameKey(key, given.reasoning());
  });
  constexpr char kAdvice[] = "; name the right ones under `columns`";
  if (purpose == Purpose::kPrompts) {
    if (detector.FindPrompt()) return columns;
    return Failure("expected prompt or messages, but ", found);
  }
  if (purpose == Purpose::kChoices) {
    if (detector.FindChoices()) return columns;
    return Failure("expected question, choices and answer, but ", found,
                   kAdvice);
  }
  if (purpose == Purpose::kExamples) {
    if (first_reader ? detector.FindFirstShapes() : detector.FindAnyShape())
      return columns;
    return Failure(
        "expected prompt and response or completion, question and answer, "
        "instruction and output, messages, conversations, text, or input_ids, "
        "but ",
        found, kAdvice);
  }
  if (!named && given.label().empty() && detector.FindPair()) return columns;
  const std::string wrong = absl::StrCat(
      "expected chosen and rejected",
      purpose == Purpose::kPairs ? "" : ", or an answer with a label",
      named ? ", which `columns` does not name" : ", but " + found);
  if (!named && !detector.FindAnyShape()) return Failure(wrong, kAdvice);
  const bool labelled = columns.text().empty() && columns.input_ids().empty() &&
                        detector.FindLabel();
  if (labelled && purpose == Purpose::kPreferences) return columns;
  return Failure(wrong, "; such data suits trainer.objective.type: ",
                 labelled ? "kto" : "sft");
}

bool NamesShape(const v1::Columns& columns, Purpose purpose) {
  if (IsMade(columns.prompt()) || IsMade(columns.response())) {
    if (columns.prompt().empty()) return false;
    if (purpose != Purpose::kPrompts && columns.response().empty())
      return !columns.chosen().empty();
  }
  if (!columns.chosen().empty()) return true;
  const bool converses =
      !columns.messages().empty() || !columns.prompt().empty();
  if (purpose == Purpose::kPairs || purpose == Purpose::kPreferences)
    return converses && !columns.label().empty();
  return converses || !columns.text().empty() || !columns.input_ids().empty();
}

bool IsBookkeeping(std::string_view key) {
  const auto among = [](std::string_view word, Keys known) {
    return std::ranges::count(known, word) > 0;
  };
  const std::string word = Squeeze(key);
  if (among(word, {"id",           "uid",
                   "uuid",         "guid",
                   "qid",          "idx",
                   "index",        "row",
                   "indexlevel0",  "unnamed:0",
                   "url",          "sourceurl",
                   "timestamp",    "date",
                   "created",      "createdat",
                   "updatedat",    "createddate",
                   "hash",         "md5",
                   "sha256",       "license",
                   "licence",      "datasetname",
                   "datasource",   "filename",
                   "filepath",     "dump",
                   "model",        "modelname",
                   "numtokens",    "tokencount",
                   "numturns",     "languagescore",
                   "version",      "finishreason",
                   "tokentypeids", "paralleltoolcalls"})) {
    return true;
  }
  // An id of something else may be the answer, or the record's picture.
  if (std::ranges::any_of(
          Keys{"answer", "label", "correct", "class", "image", "audio",
               "video"},
          [&](std::string_view stem) { return word.starts_with(stem); })) {
    return false;
  }
  key = absl::StripAsciiWhitespace(key);
  const bool camel_case = (key.ends_with("Id") || key.ends_with("ID")) &&
                          key.size() > 2 &&
                          absl::ascii_islower(key[key.size() - 3]);
  return camel_case ||
         std::ranges::any_of(Keys{"_id", " id", "_uuid", "_hash", "_timestamp"},
                             [&](std::string_view end) {
                               return absl::EndsWithIgnoreCase(key, end);
                             });
}

std::string Squeeze(std::string_view key) {
  std::string word = absl::AsciiStrToLower(key);
  std::erase_if(word, IsSeparator);
  return word;
}

std::string Quoted(std::string_view key) {
  return absl::StrCat("'", key.substr(0, 40), "'");
}

std::string DescribeKeys(std::vector<std::string> keys) {
  keys.resize(std::min<size_t>(keys.size(), 12));
  for (std::string& key : keys) key.resize(std::min<size_t>(key.size(), 40));
  return absl::StrCat("the keys are [", absl::StrJoin(keys, ", "), "]");
}

}  // namespace traind
