#include "worker/data/formats/conversations.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "worker/data/formats/json_string.h"
#include "worker/data/formats/lines.h"
#include "worker/data/formats/options.h"
#include "worker/data/formats/row_templates.h"

namespace traind {
namespace {

using Role = Turn::Role;

absl::Status BadExtra(std::string_view key, std::string_view expected) {
  return Failure("'", key, "' is not ", expected,
                 "; if it means something else, list it under columns.ignore");
}

std::string_view Trimmed(std::string_view text) {
  return absl::StripAsciiWhitespace(text);
}

bool SameTurn(const Turn& a, const Turn& b) {
  return a.role == b.role && Trimmed(a.content) == Trimmed(b.content);
}

void AppendParagraph(std::string_view paragraph, std::string& text) {
  absl::StrAppend(&text, text.empty() || paragraph.empty() ? "" : "\n\n",
                  paragraph);
}

// Returns the entries of a list of strings, or nothing for any other value.
std::optional<std::vector<std::string_view>> StringsOf(dom::element value) {
  dom::array list;
  if (value.get(list)) return std::nullopt;
  std::vector<std::string_view> strings;
  for (const dom::element entry : list) {
    if (entry.get(strings.emplace_back())) return std::nullopt;
  }
  return strings;
}

// Returns the text of an answer that is a string, a turn, or the last of a list
// of turns.
std::string_view AnswerIn(dom::element value) {
  if (dom::array turns; !value.get(turns)) {
    for (const dom::element turn : turns) value = turn;
  }
  if (dom::object turn; !value.get(turn))
    value = Find(turn, {"content", "value"}).value_or(value);
  return Trimmed(StringOf(value).value_or(""));
}

// Returns true if a list of parts with `text` looks like one of entities.
bool HasMoreThanText(dom::element parts) {
  dom::object part;
  if (parts.at(0).get(part)) return false;
  for (const auto [key, value] : part) {
    const bool is_text_type =
        key == "type" && StringOf(value).value_or("").ends_with("text");
    if (key != "text" && !is_text_type && HoldsSomething(value)) return true;
  }
  return false;
}

std::string AsFunctionTool(std::string_view declaration) {
  return absl::StrCat(R"({"type":"function","function":)", declaration, "}");
}

// Appends a tool of Gemini or Anthropic in the form that templates expect.
// Returns false for any other tool.
bool AddForeignTool(dom::object tool, std::vector<std::string>& tools) {
  const auto declared =
      Find(tool, {"functionDeclarations", "function_declarations"});
  if (dom::array list; declared && !declared->get(list)) {
    for (const dom::element entry : list)
      tools.push_back(AsFunctionTool(ToJson(entry)));
    return true;
  }
  if (!tool["input_schema"].is_object()) return false;
  std::vector<std::string> members;
  for (const auto [key, value] : tool) {
    members.push_back(absl::StrCat(
        Quote(key == "input_schema" ? "parameters" : key), ":", ToJson(value)));
  }
  tools.push_back(AsFunctionTool("{" + absl::StrJoin(members, ",") + "}"));
  return true;
}

class Conversation {
 public:
  Conversation(Fields& row, const v1::Columns& columns, TurnReader& reader,
               Reading& reading, Record& record,
               std::optional<Field*> answer = std::nullopt)
      : answer_(answer),
        row_(row),
        columns_(columns),
        reader_(reader),
        reading_(reading),
        record_(record),
        turns_(record.turns) {}

  absl::Status Read() {
    RETURN_IF_ERROR(AddTools());
    RETURN_IF_ERROR(columns_.prompt().empty() ? AddMessages() : AddExchange());
    RETURN_IF_ERROR(AddSystem());
    if (reading_.first_reader()) return absl::OkStatus();
    AddTemplateVariables();
    if (answer_) return absl::OkStatus();
    RETURN_IF_ERROR(AddReasoning());
    if (const std::string_view key = JudgingKey(); !key.empty())
      TrainOnlyLastAnswer(key);
    return absl::OkStatus();
  }

 private:
  absl::Status AddMessages() {
    const bool in_answer = columns_.messages().empty();
    const Field* given =
        in_answer ? answer_.value_or(nullptr) : row_.Take(Use::kMessages);
    if (!given) return row_.Missing(Use::kMessages, columns_.messages());
    const std::string_view key = in_answer ? given->key : columns_.messages();
    const Unwrapped list(given->value, reading_);
    if (!reader_.IsTurns(list)) {
      const std::string_view text = StringOf(given->value).value_or("");
      return Failure(
          "'", key, "' is not a list of turns with roles",
          !list.value() && text.starts_with("[{'")
              ? "; it has Python's quotes, but is cut short or damaged"
              : "; if it is something else, name the right keys under "
                "`columns`");
    }
    RETURN_IF_ERROR(reader_.Add(list, /*trained=*/true, turns_));
    if (in_answer) return absl::OkStatus();
    if (answer_) {
      while (turns_.size() > 1 && turns_.back().role == Role::kAssistant)
        turns_.pop_back();
      return *answer_ ? AddResponse(**answer_) : absl::OkStatus();
    }
    const bool rejected = turns_.size() > 1 && !SameKey(key, "chosen") &&
                          IsRejected(turns_.back());
    if (rejected) turns_.pop_back();
    if (!rejected && turns_.back().role == Role::kAssistant)
      return absl::OkStatus();
    for (Field* reply : row_.All(Use::kReply)) {
      if (!HoldsSomething(reply->value) || reply->value.is_bool()) continue;
      reply->read = true;
      judging_key_ = reply->key;
      return AddResponse(*reply);
    }
    if (!rejected) return absl::OkStatus();
    return Failure(
        "the last answer is the one under 'rejected', and there is no "
        "'chosen'");
  }

  bool IsRejected(const Turn& turn) {
    return turn.trained && !turn.content.empty() &&
           std::ranges::any_of(
               row_.All(Use::kRejected), [&](const Field* field) {
                 return AnswerIn(field->value) == Trimmed(turn.content);
               });
  }

  // The prompt and the response may each be turns, as TRL has them.
  absl::Status AddExchange() {
    RETURN_IF_ERROR(AddHistory());
    const Field* prompt = row_.Take(Use::kPrompt);
    if (!prompt) return row_.Missing(Use::kPrompt, columns_.prompt());
    ASSIGN_OR_RETURN(const bool has_turns,
                     AddIfTurns(*prompt, /*trained=*/false, turns_));
    // A template gives the whole prompt.
    const bool is_made = IsMade(prompt->key);
    if (!has_turns) {
      Turn turn{Role::kUser};
      ASSIGN_OR_RETURN(turn.content, TextOf(prompt));
      if (!is_made) RETURN_IF_ERROR(AddInput(turn));
      turns_.push_back(std::move(turn));
    }
    const size_t asked = turns_.size();
    if (answer_ == nullptr) return absl::OkStatus();
    const Field* response = answer_ ? *answer_ : row_.Take(Use::kResponse);
    if (!response) return row_.Missing(Use::kResponse, columns_.response());
    RETURN_IF_ERROR(AddResponse(*response));
    if (has_turns || is_made || turns_.size() != asked + 1)
      return absl::OkStatus();
    Turn& question = turns_[asked - 1];
    ASSIGN_OR_RETURN(
        const std::string options,
        ReadOptions(row_, reading_, question.content,
                    response->value.is_number(), turns_.back().content));
    AppendParagraph(options, question.input);
    return absl::OkStatus();
  }

  // Returns false, and adds nothing, unless the field holds turns.
  absl::StatusOr<bool> AddIfTurns(const Field& field, bool trained,
                                  std::vector<Turn>& turns) {
    if (const auto text = StringOf(field.value);
        text && (!text->starts_with('[') || IsMade(field.key))) {
      return false;
    }
    const Unwrapped list(field.value, reading_);
    if (!reader_.HoldsTurns(field.value, list)) return false;
    RETURN_IF_ERROR(reader_.Add(list, trained, turns));
    return true;
  }

  // Alpaca has its earlier exchanges as pairs.
  absl::Status AddHistory() {
    const Field* given = row_.Take(Use::kHistory);
    if (!given || IsBlankString(given->value)) return absl::OkStatus();
    constexpr char kExpected[] = "a list of turns or of pairs of texts";
    const Unwrapped list(given->value, reading_);
    if (!list.list()) return BadExtra("history", kExpected);
    if (!reading_.first_reader() && reader_.IsTurns(list))
      return reader_.Add(list, /*trained=*/true, turns_);
    for (const dom::element pair : list.Entries()) {
      std::string_view asked, answered;
      if (pair.at(0).get(asked) || pair.at(1).get(answered))
        return BadExtra("history", kExpected);
      turns_.push_back({Role::kUser, std::string(asked)});
      turns_.push_back({.role = Role::kAssistant,
                        .content = std::string(answered),
                        .trained = true});
    }
    return absl::OkStatus();
  }

  absl::Status AddInput(Turn& turn) {
    ASSIGN_OR_RETURN(turn.input, TextOf(row_.Take(Use::kInput)));
    const bool first_reader = reading_.first_reader();
    for (Field* field : row_.All(Use::kContext)) {
      absl::StatusOr<std::string> context = TextOf(field);
      if (const auto list = StringsOf(field->value); list && !first_reader)
        context = absl::StrJoin(*list, "\n\n");
      if (!context.ok()) {
        if (first_reader) return BadExtra("context", "text");
        continue;
      }
      field->read = true;
      // A prompt that was built from the context needs no second copy.
      if (first_reader || !absl::StrContains(turn.content, *context) ||
          !absl::StrContains(*context, ' ')) {
        AppendParagraph(*context, turn.input);
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddResponse(const Field& response) {
    if (reading_.first_reader()) {
      ASSIGN_OR_RETURN(const bool has_turns,
                       AddIfTurns(response, /*trained=*/true, turns_));
      return has_turns ? absl::OkStatus()
                       : AddAnswer(TextOf(&response), response);
    }
    if (reading_.json_answers() && OnlyResemblesTurns(response.value))
      return AddAnswer(JsonTextOf(response.value), response);
    std::vector<Turn> reply;
    ASSIGN_OR_RETURN(const bool has_turns,
                     AddIfTurns(response, /*trained=*/true, reply));
    if (has_turns) {
      Join(std::move(reply), response.key);
      return absl::OkStatus();
    }
    // LLaMA-Factory has a preference pair's answers as single turns.
    if (dom::object turn;
        !response.value.get(turn) && Find(turn, {"role", "from"})) {
      return reader_.AddOne(response.value, turns_);
    }
    if (SameKey(response.key, "answers") || SameKey(response.key, "answer"))
      return AddOneOfAnswers(response);
    return AddAnswer(TextOfAnswer(response), response);
  }

  // A label may have a key such as `from` or `role`, and be no turn.
  bool OnlyResemblesTurns(dom::element value) {
    dom::element first = value;
    if (value.is_array() && value.at(0).get(first)) return false;
    dom::object object;
    if (first.get(object)) return false;
    const bool resembles = value.is_array()
                               ? reader_.IsTurns(Unwrapped(value, reading_))
                               : Find(object, {"role", "from"}).has_value();
    return resembles && !reader_.HasRoleOrContent(object);
  }

  absl::StatusOr<std::string> TextOfAnswer(const Field& response) {
    const dom::element value = response.value;
    if (value.is_bool()) return ToJson(value);
    absl::StatusOr<std::string> text = TextOf(&response);
    if (!reading_.json_answers() || !(value.is_array() || value.is_object()))
      return text;
    // In a pair, an empty list is the answer that says nothing.
    if (!text.ok() || (value.at(0).error() && !answer_))
      return JsonTextOf(value);
    if (HasMoreThanText(value)) {
      reading_.Remark(absl::StrCat(
          "has a list under ", Quoted(response.key),
          " that is taken for the parts of a text, so only each `text` is "
          "read; for its JSON, set `response` to a template with `tojson`"));
    }
    return text;
  }

  absl::Status AddAnswer(absl::StatusOr<std::string> text,
                         const Field& response) {
    RETURN_IF_ERROR(text.status());
    // In a pair, to say nothing is an answer too.
    if (text->empty() && !answer_)
      return Failure(Quoted(response.key), " is empty");
    if (SameKey(response.key, "chosen") && !answer_ && !reading_.first_reader())
      RemovePrompt(*text);
    turns_.push_back({.role = Role::kAssistant,
                      .content = *std::move(text),
                      .trained = true});
    return absl::OkStatus();
  }

  // An answer may begin with its prompt by chance, but hardly both of a pair.
  void RemovePrompt(std::string& chosen) {
    const std::string_view prompt = Trimmed(turns_.back().content);
    const auto repeats = [&](std::string_view answer) {
      return answer.size() > prompt.size() && answer.starts_with(prompt);
    };
    if (prompt.empty() || !repeats(Trimmed(chosen))) return;
    const auto rejected = row_.All(Use::kRejected);
    if (!rejected.empty() && repeats(AnswerIn(rejected[0]->value))) {
      chosen = std::string(Trimmed(Trimmed(chosen).substr(prompt.size())));
      return;
    }
    reading_.Remark(
        "has a text under 'chosen' that starts with its prompt, which is "
        "then trained as part of the answer; remove it from 'chosen'");
  }

  // SQuAD and its like list the answers that count as right. xLAM has its tool
  // calls under the same key.
  absl::Status AddOneOfAnswers(const Field& response) {
    const bool plural = SameKey(response.key, "answers");
    if (response.value.is_bool())
      return AddAnswer(ToJson(response.value), response);
    if (!plural && response.value.is_string())
      return AddAnswer(TextOf(&response), response);
    const Unwrapped given(response.value, reading_);
    dom::element list = given.value().value_or(response.value);
    if (!record_.tools.empty() && list.at(0)["name"].is_string()) {
      turns_.push_back({.role = Role::kAssistant, .trained = true});
      return reader_.AddToolCalls(list, turns_.back());
    }
    if (dom::element texts; !list["text"].get(texts)) list = texts;
    const auto answers = StringsOf(list);
    if (!answers) return AddAnswer(TextOfAnswer(response), response);
    if (answers->empty()) {
      record_.skip = Record::Skip::kBlank;
      return absl::OkStatus();
    }
    if (std::ranges::count(*answers, answers->front()) < std::ssize(*answers)) {
      reading_.Remark(absl::StrCat(kSeveralAnswers, Quoted(response.key),
                                   ", of which only the first is trained"));
    }
    record_.other_answers.assign(answers->begin() + 1, answers->end());
    return AddAnswer(std::string(answers->front()), response);
  }

  // Appends a response that is a list of turns. It may be the whole
  // conversation, and the prompt's turns must not appear twice then.
  void Join(std::vector<Turn> reply, std::string_view key) {
    const auto repeat =
        std::ranges::find_end(reply, std::span(turns_).last(1), SameTurn);
    auto rest = reply.begin();
    if (!repeat.empty() && repeat.end() != reply.end()) {
      // The first repeat is the prompt's if all before it agree too.
      const auto agreed = std::ranges::mismatch(turns_, reply, SameTurn);
      rest = agreed.in1 == turns_.end() ? agreed.in2 : repeat.end();
      // The reply may know more of the start, such as a system turn.
      if (rest - reply.begin() > std::ssize(turns_)) {
        Turn last = std::move(turns_.back());
        turns_.pop_back();
        const bool keeps_system = !turns_.empty() &&
                                  turns_[0].role == Role::kSystem &&
                                  reply[0].role != Role::kSystem;
        turns_.resize(keeps_system ? 1 : 0);
        turns_.insert(turns_.end(), reply.begin(), rest - 1);
        for (Turn& turn : turns_) turn.trained = false;
        turns_.push_back(std::move(last));
      }
    } else if (reply[0].role == Role::kUser || reply[0].role == Role::kSystem) {
      reading_.Remark(absl::StrCat(
          "has turns under ", Quoted(key),
          " that start with another prompt, so the example has both; if they "
          "are the whole conversation, name them under `columns.messages`"));
    }
    turns_.insert(turns_.end(), std::make_move_iterator(rest),
                  std::make_move_iterator(reply.end()));
  }

  absl::Status AddSystem() {
    for (Field* field : row_.All(Use::kSystem)) {
      absl::StatusOr<std::string> system = TextOf(field);
      // Gemini has a turn here.
      if (!reading_.first_reader() &&
          (!system.ok() || system->starts_with('{'))) {
        const Unwrapped turn(field->value, reading_);
        if (turn.object() &&
            (!system.ok() || Find(*turn.object(), {"parts"}))) {
          if (const auto parts =
                  Find(*turn.object(), {"parts", "content", "text"}))
            system = TextOf(parts, field->key);
        }
      }
      if (!system.ok()) {
        if (SameKey(field->key, "system") || !columns_.system().empty())
          return BadExtra(field->key, "text");
        continue;
      }
      field->read = true;
      if (system->empty()) continue;
      if (turns_[0].role != Role::kSystem) {
        turns_.insert(turns_.begin(), {Role::kSystem, *std::move(system)});
      } else if (!absl::StrContains(turns_[0].content, Trimmed(*system))) {
        reading_.Remark(absl::StrCat(
            "has a second system prompt under ", Quoted(field->key),
            ", which is not read; join the two, or list it under "
            "`columns.ignore`"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddTools() {
    for (Field* field : row_.All(Use::kTools)) {
      field->read = true;
      RETURN_IF_ERROR(AddToolsOf(field->value));
      if (reading_.first_reader() || !record_.tools.empty()) break;
    }
    return absl::OkStatus();
  }

  absl::Status AddToolsOf(dom::element given) {
    if (IsBlankString(given)) return absl::OkStatus();
    constexpr char kExpected[] = "a list of JSON objects";
    const Unwrapped tools(given, reading_);
    if (!tools.value()) return BadExtra("tools", kExpected);
    for (const dom::element entry : tools.Entries()) {
      const Unwrapped tool(entry, reading_);
      if (!tool.object()) return BadExtra("tools", kExpected);
      if (reading_.first_reader() ||
          !AddForeignTool(*tool.object(), record_.tools)) {
        record_.tools.push_back(ToJson(*tool.value()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddReasoning() {
    const auto answer = std::ranges::find(turns_.rbegin(), turns_.rend(),
                                          Role::kAssistant, &Turn::role);
    if (answer == turns_.rend()) return absl::OkStatus();
    for (Field* field : row_.All(Use::kReasoning)) {
      std::string text(StringOf(field->value).value_or(""));
      if (const auto steps = StringsOf(field->value)) {
        text = absl::StrJoin(*steps, "\n");
      } else if (!field->value.is_string()) {
        if (!columns_.reasoning().empty()) return BadExtra(field->key, "text");
        continue;
      }
      // Some data sets have a switch under this key.
      if (SameKey(text, "on") || SameKey(text, "off") || TruthOfWord(text))
        continue;
      const std::string_view thought = Trimmed(absl::StripSuffix(
          absl::StripPrefix(Trimmed(text), "<think>"), "</think>"));
      if (answer->reasoning.empty() &&
          !absl::StrContains(answer->content, thought)) {
        answer->reasoning = thought;
        answer->original.clear();
        field->read = true;
      } else {
        field->read = absl::StrContains(answer->content, thought) ||
                      Trimmed(answer->reasoning) == thought;
      }
    }
    return absl::OkStatus();
  }

  void AddTemplateVariables() {
    std::vector<std::string> members;
    for (Field* field : row_.All(Use::kDocuments)) {
      const Unwrapped documents(field->value, reading_);
      field->read = documents.list().has_value();
      if (field->read && HoldsSomething(field->value))
        members.push_back(R"("documents":)" + ToJson(*documents.value()));
    }
    const bool has_documents = !members.empty();
    for (Field* field : row_.All(Use::kTemplateKwargs)) {
      const Unwrapped given(field->value, reading_);
      const std::optional<dom::object> variables = given.object();
      if (!variables) continue;
      field->read = true;
      for (const auto [name, value] : *variables) {
        if (name != "documents" || !has_documents)
          members.push_back(absl::StrCat(Quote(name), ":", ToJson(value)));
      }
    }
    if (!members.empty())
      record_.template_variables = "{" + absl::StrJoin(members, ",") + "}";
  }

  // Returns the key that singles out the last answer, if the row has one. In
  // preference data, nobody has judged the answers before it.
  std::string_view JudgingKey() {
    if (!judging_key_.empty()) return judging_key_;
    if (SameKey(columns_.response(), "chosen") ||
        SameKey(columns_.messages(), "chosen")) {
      return "chosen";
    }
    for (const Field* rejected : row_.All(Use::kRejected)) {
      if (HoldsSomething(rejected->value) && !TruthOf(rejected->value, true))
        return rejected->key;
    }
    std::string_view key;
    if (turns_.size() > 2) {
      ForEachFlag(row_, [&](const Field& flag, bool /*trains*/) {
        if (SameKey(flag.key, "label") || SameKey(flag.key, "kto_tag"))
          key = flag.key;
      });
    }
    return key;
  }

  void TrainOnlyLastAnswer(std::string_view key) {
    const auto answer = std::ranges::find(turns_.rbegin(), turns_.rend(),
                                          Role::kAssistant, &Turn::role);
    bool changed = false;
    for (auto turn =
             std::ranges::find(answer, turns_.rend(), Role::kUser, &Turn::role);
         turn != turns_.rend(); ++turn) {
      changed |= std::exchange(turn->trained, false);
    }
    if (!changed) return;
    reading_.Remark(absl::StrCat(
        "has ", Quoted(key),
        ", which singles out the last answer, so the earlier answers are "
        "context and are not trained"));
  }

  // Is unset if the columns say where the last answer is.
  const std::optional<Field*> answer_;
  Fields& row_;
  const v1::Columns& columns_;
  TurnReader& reader_;
  Reading& reading_;
  Record& record_;
  std::vector<Turn>& turns_;
  std::string_view judging_key_;
};

}  // namespace

absl::Status ReadConversation(Fields& row, const v1::Columns& columns,
                              TurnReader& turns, Reading& reading,
                              Record& record) {
  return Conversation(row, columns, turns, reading, record).Read();
}

absl::Status ReadConversationWith(Field* answer, Fields& row,
                                  const v1::Columns& columns, TurnReader& turns,
                                  Reading& reading, Record& record) {
  return Conversation(row, columns, turns, reading, record, answer).Read();
}

}  // namespace traind
