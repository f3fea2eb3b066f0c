#include "worker/data/formats/shapes.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "worker/data/formats/json_values.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

namespace dom = simdjson::dom;
using Role = Turn::Role;

std::vector<std::string> KeysOf(dom::object object) {
  std::vector<std::string> keys;
  for (const auto [name, value] : object) keys.emplace_back(name);
  return keys;
}

std::string Describe(std::vector<std::string> keys) {
  keys.resize(std::min<size_t>(keys.size(), 12));
  for (std::string& key : keys) key.resize(std::min<size_t>(key.size(), 40));
  return absl::StrCat("the keys are [", absl::StrJoin(keys, ", "), "]");
}

// The last exact match, as most JSON readers take; else a loose one. Null
// counts as absent.
std::optional<dom::element> Find(dom::object object, std::string_view key) {
  std::optional<dom::element> exact, loose;
  for (const auto [name, value] : object) {
    if (name == key) exact = value;
    if (SameKey(name, key)) loose = value;
  }
  const std::optional<dom::element> found = exact ? exact : loose;
  return found && !found->is_null() ? found : std::nullopt;
}

bool HasKey(dom::object object, std::string_view key) {
  for (const auto [name, value] : object) {
    if (SameKey(name, key)) return true;
  }
  return false;
}

// Finds an optional key, such as `system`, that is read even though `columns`
// does not name it.
std::optional<dom::element> FindExtra(dom::object object,
                                      const v1::Columns& columns,
                                      std::string_view key) {
  const std::string_view name = key == "functions" ? "tools" : key;
  const bool taken = SameKey(key, columns.prompt()) ||
                     SameKey(key, columns.response()) ||
                     SameKey(key, columns.messages());
  return taken || std::ranges::count(columns.ignore(), name) > 0
             ? std::nullopt
             : Find(object, key);
}

absl::Status BadExtra(std::string_view key, std::string_view expected) {
  return Failure("'", key, "' is not ", expected,
                 "; if it means something else, list it under columns.ignore");
}

std::optional<dom::element> FindEither(dom::object object, std::string_view key,
                                       std::string_view other) {
  const std::optional<dom::element> found = Find(object, key);
  return found ? found : Find(object, other);
}

// Returns the text of a string, a number or OpenAI's list of content parts. An
// absent value gives "".
absl::StatusOr<std::string> TextOf(const std::optional<dom::element>& value,
                                   std::string_view key) {
  if (!value) return "";
  if (value->is_string())
    return std::string(value->get_string().value_unsafe());
  if (value->is_number()) return simdjson::to_string(*value);
  dom::array parts;
  if (value->get(parts)) return Failure("'", key, "' is not text");
  std::string text;
  for (const dom::element part : parts) {
    std::string_view words;
    if (part["text"].get(words)) return Failure("'", key, "' is not text");
    text += words;
  }
  return text;
}

absl::StatusOr<Role> RoleNamed(std::string_view name) {
  static constexpr std::pair<std::string_view, Role> kRoles[] = {
      {"system", Role::kSystem},       {"developer", Role::kSystem},
      {"user", Role::kUser},           {"human", Role::kUser},
      {"assistant", Role::kAssistant}, {"gpt", Role::kAssistant},
      {"model", Role::kAssistant},     {"function_call", Role::kAssistant},
      {"tool", Role::kTool},           {"function", Role::kTool},
      {"observation", Role::kTool},    {"function_response", Role::kTool}};
  for (const auto& [known, role] : kRoles) {
    if (SameKey(name, known)) return role;
  }
  return Failure("a turn has the unknown role '", name.substr(0, 40), "'");
}

// A value that may be given as JSON in a string, as in a table's cell.
class Unwrapped {
 public:
  explicit Unwrapped(dom::element given) : value_(given) {
    std::string_view text;
    if (given.get(text)) return;
    if (parser_.allocate(text.size(), kMaxRecordDepth) ||
        parser_.parse(text.data(), text.size()).get(*value_)) {
      value_.reset();
    }
  }

  // Returns nothing if the given string is not JSON.
  const std::optional<dom::element>& value() const { return value_; }

  // Returns the entries of a list, or else the value alone.
  std::vector<dom::element> Entries() const {
    dom::array list;
    if (value_->get(list)) return {*value_};
    std::vector<dom::element> entries;
    for (const dom::element entry : list) entries.push_back(entry);
    return entries;
  }

 private:
  dom::parser parser_;
  std::optional<dom::element> value_;
};

// Absent, or a blank string.
bool IsNothing(const std::optional<dom::element>& value) {
  std::string_view text;
  return !value || (!value->get(text) && IsBlank(text));
}

absl::StatusOr<ToolCall> ToolCallOf(dom::element value) {
  dom::object object;
  if (value.get(object)) return Failure("a tool call is not an object");
  ToolCall call{.arguments = "{}"};
  ASSIGN_OR_RETURN(call.id, TextOf(Find(object, "id"), "id"));
  if (dom::object inner; !value["function"].get(inner)) object = inner;
  ASSIGN_OR_RETURN(call.name, TextOf(Find(object, "name"), "name"));
  if (call.name.empty()) return Failure("a tool call has no name");
  const auto given = FindEither(object, "arguments", "parameters");
  if (IsNothing(given)) return call;
  const Unwrapped arguments(*given);
  if (!arguments.value())
    return Failure("a tool call's arguments are not JSON");
  call.arguments = simdjson::to_string(*arguments.value());
  return call;
}

absl::Status ReadToolCalls(const std::optional<dom::element>& given,
                           Turn& turn) {
  if (IsNothing(given)) return absl::OkStatus();
  if (turn.role != Role::kAssistant) {
    return given->is_array() && given->at(0).error()
               ? absl::OkStatus()
               : Failure("only the assistant can call a tool");
  }
  const Unwrapped calls(*given);
  if (!calls.value()) return Failure("a tool call is not JSON");
  for (const dom::element call : calls.Entries()) {
    ASSIGN_OR_RETURN(turn.tool_calls.emplace_back(), ToolCallOf(call));
  }
  return absl::OkStatus();
}

absl::StatusOr<Turn> TurnOf(dom::element value) {
  dom::object message;
  if (value.get(message)) return Failure("a turn is not an object");
  ASSIGN_OR_RETURN(const std::string name,
                   TextOf(FindEither(message, "role", "from"), "role"));
  Turn turn{};
  ASSIGN_OR_RETURN(turn.role, RoleNamed(name));
  const auto content = FindEither(message, "content", "value");
  if (SameKey(name, "function_call")) {
    RETURN_IF_ERROR(ReadToolCalls(content, turn));
  } else if (turn.role == Role::kTool && content && content->is_object()) {
    turn.content = simdjson::to_string(*content);
  } else {
    ASSIGN_OR_RETURN(turn.content, TextOf(content, "content"));
  }
  RETURN_IF_ERROR(
      ReadToolCalls(FindEither(message, "tool_calls", "function_call"), turn));
  ASSIGN_OR_RETURN(turn.reasoning, TextOf(Find(message, "reasoning_content"),
                                          "reasoning_content"));
  ASSIGN_OR_RETURN(turn.call_id,
                   TextOf(Find(message, "tool_call_id"), "tool_call_id"));
  double weight = 1;
  if (const auto given = Find(message, "weight");
      given && (given->get(weight) || (weight != 0 && weight != 1))) {
    return Failure("a turn's weight is neither 0 nor 1");
  }
  turn.trained = turn.role == Role::kAssistant && weight == 1;
  const bool needs_content =
      turn.trained || turn.role == Role::kUser || turn.role == Role::kTool;
  if (!content && turn.tool_calls.empty() &&
      (needs_content || !HasKey(message, "content"))) {
    return Failure("a turn has no content, or it is null; ",
                   Describe(KeysOf(message)));
  }
  if (turn.trained && turn.content.empty() && turn.tool_calls.empty()) {
    return Failure("a turn of the assistant is empty");
  }
  return turn;
}

bool IsTurns(const std::optional<dom::element>& value) {
  dom::object first;
  return value && value->is_array() && !value->at(0).get(first) &&
         FindEither(first, "role", "from");
}

absl::Status AddTurns(dom::array list, bool trained, Record& record) {
  for (const dom::element value : list) {
    ASSIGN_OR_RETURN(Turn turn, TurnOf(value));
    turn.trained &= trained;
    const bool null_system =
        turn.role == Role::kSystem && value["content"].is_null();
    if (!null_system) record.turns.push_back(std::move(turn));
  }
  return record.turns.empty() ? Failure("there is no turn") : absl::OkStatus();
}

absl::Status Missing(dom::object object, const std::string& key) {
  if (HasKey(object, key)) return Failure("'", key, "' is not text");
  return Failure("'", key, "' is missing; ", Describe(KeysOf(object)));
}

absl::StatusOr<std::string> RequireText(dom::object object,
                                        const std::string& key,
                                        bool may_be_empty) {
  const std::optional<dom::element> value = Find(object, key);
  if (!value) return Missing(object, key);
  ASSIGN_OR_RETURN(std::string text, TextOf(value, key));
  if (text.empty() && !may_be_empty) return Failure("'", key, "' is empty");
  return text;
}

// Alpaca's earlier exchanges, as pairs.
absl::Status AddHistory(const std::optional<dom::element>& given,
                        Record& record) {
  if (IsNothing(given)) return absl::OkStatus();
  constexpr char kExpected[] = "a list of pairs of texts";
  const Unwrapped list(*given);
  dom::array history;
  if (!list.value() || list.value()->get(history))
    return BadExtra("history", kExpected);
  for (const dom::element pair : history) {
    std::string_view asked, answered;
    if (pair.at(0).get(asked) || pair.at(1).get(answered)) {
      return BadExtra("history", kExpected);
    }
    record.turns.push_back({Role::kUser, std::string(asked)});
    record.turns.push_back({.role = Role::kAssistant,
                            .content = std::string(answered),
                            .trained = true});
  }
  return absl::OkStatus();
}

// Returns true if the value is a list of turns. Inside a string, the first turn
// must also be valid, because an answer may itself be JSON with roles.
bool HoldsTurns(dom::element given, const Unwrapped& unwrapped) {
  if (!IsTurns(unwrapped.value())) return false;
  return !given.is_string() ||
         TurnOf(unwrapped.value()->at(0).value_unsafe()).ok();
}

absl::StatusOr<std::string> InputOf(dom::object object,
                                    const v1::Columns& columns) {
  const std::string& key = columns.input();
  if (key.empty()) return "";
  ASSIGN_OR_RETURN(std::string input, TextOf(Find(object, key), key));
  if (key != "input") return input;
  const auto context = TextOf(FindExtra(object, columns, "context"), "context");
  if (!context.ok()) return BadExtra("context", "text");
  return absl::StrCat(input, input.empty() || context->empty() ? "" : "\n\n",
                      *context);
}

// The prompt and the response may each be turns, as TRL has them.
absl::Status AddExchange(dom::object object, const v1::Columns& columns,
                         Record& record) {
  RETURN_IF_ERROR(AddHistory(FindExtra(object, columns, "history"), record));
  for (const Role role : {Role::kUser, Role::kAssistant}) {
    const bool answers = role == Role::kAssistant;
    const std::string& key = answers ? columns.response() : columns.prompt();
    const std::optional<dom::element> value = Find(object, key);
    if (std::string_view text;
        value && (value->get(text) || text.starts_with('['))) {
      if (const Unwrapped list(*value); HoldsTurns(*value, list)) {
        RETURN_IF_ERROR(AddTurns(list.value()->get_array().value_unsafe(),
                                 answers, record));
        continue;
      }
    }
    Turn turn{.role = role, .trained = answers};
    ASSIGN_OR_RETURN(turn.content, RequireText(object, key, !answers));
    if (!answers) {
      ASSIGN_OR_RETURN(turn.input, InputOf(object, columns));
    }
    record.turns.push_back(std::move(turn));
  }
  return absl::OkStatus();
}

absl::Status AddSystemAndTools(dom::object object, const v1::Columns& columns,
                               Record& record) {
  const auto system = TextOf(FindExtra(object, columns, "system"), "system");
  if (!system.ok()) return BadExtra("system", "text");
  if (!system->empty() && record.turns[0].role != Role::kSystem) {
    record.turns.insert(record.turns.begin(), {Role::kSystem, *system});
  }
  std::optional<dom::element> given = FindExtra(object, columns, "tools");
  if (!given) given = FindExtra(object, columns, "functions");
  if (IsNothing(given)) return absl::OkStatus();
  constexpr char kExpected[] = "a list of JSON objects";
  const Unwrapped tools(*given);
  if (!tools.value()) return BadExtra("tools", kExpected);
  for (const dom::element entry : tools.Entries()) {
    const Unwrapped tool(entry);
    if (!tool.value() || !tool.value()->is_object())
      return BadExtra("tools", kExpected);
    record.tools.push_back(simdjson::to_string(*tool.value()));
  }
  return absl::OkStatus();
}

// Returns true if a number that may be read as text would not be printed as it
// was written in the file.
bool HasFraction(dom::element root, const v1::Columns& columns) {
  dom::object object;
  if (root.get(object)) return false;
  for (const auto [name, value] : object) {
    if (value.type() == dom::element_type::DOUBLE &&
        (columns.ByteSizeLong() == 0 || ReadsKey(columns, name)))
      return true;
  }
  return false;
}

absl::Status ExplainSyntax(simdjson::error_code error, std::string_view json) {
  if (error == simdjson::UTF8_ERROR) return Failure(kNotUtf8);
  if (error == simdjson::CAPACITY) {
    return Failure("the record is over ", kMaxRecordBytes >> 20, " MiB");
  }
  if (error == simdjson::DEPTH_ERROR) {
    return Failure("the record is nested over ", kMaxRecordDepth, " deep");
  }
  json = absl::StripAsciiWhitespace(json);
  std::string_view hint = "check its quotes, commas and brackets";
  if (error == simdjson::STRING_ERROR)
    hint = "a string has a bad escape, or half of a surrogate pair";
  if (json.starts_with("```")) hint = "remove the Markdown fence";
  if (json.starts_with('#') || json.starts_with("//"))
    hint = "JSON has no comments";
  if (json.ends_with(',') || json.ends_with(",}"))
    hint = "remove the last comma";
  return Failure("not valid JSON; ", hint);
}

}  // namespace

absl::StatusOr<v1::Columns> ChooseColumns(
    const v1::Columns& given, const std::vector<std::string>& keys) {
  const auto has = [&](std::string_view key) {
    return std::ranges::any_of(
        keys, [&](const std::string& name) { return SameKey(name, key); });
  };
  v1::Columns columns = given;
  if (given.ByteSizeLong() > 0) {
    for (const std::string& key :
         {given.prompt(), given.response(), given.text(), given.messages()}) {
      if (key.empty() || has(key)) continue;
      return Failure("'", key, "' is missing; ", Describe(keys));
    }
    return columns;
  }
  for (const char* key : {"messages", "conversations"}) {
    if (!has(key)) continue;
    columns.set_messages(key);
    return columns;
  }
  for (const auto& [prompt, response] : {std::pair("instruction", "output"),
                                         {"instruction", "response"},
                                         {"prompt", "response"},
                                         {"prompt", "completion"},
                                         {"question", "answer"}}) {
    if (!has(prompt) || !has(response)) continue;
    columns.set_prompt(prompt);
    columns.set_response(response);
    // Other records may have an input that this one lacks.
    columns.set_input("input");
    return columns;
  }
  columns.set_text("text");
  if (has("text")) return columns;
  return Failure(
      "expected prompt and response or completion, question and answer, "
      "instruction and output, messages, conversations, or text, but ",
      Describe(keys), "; name the right ones under `columns`");
}

bool ReadsKey(const v1::Columns& columns, std::string_view key) {
  const auto among = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::any_of(keys, [&](std::string_view known) {
      return !known.empty() && SameKey(key, known);
    });
  };
  if (!columns.text().empty()) return among({columns.text()});
  return among({columns.prompt(), columns.response(), columns.input(),
                columns.messages(), "context", "history", "system", "tools",
                "functions"});
}

struct RecordParser::Buffers {
  dom::parser record{kMaxRecordBytes};
};

RecordParser::RecordParser(v1::Columns columns)
    : columns_(std::move(columns)), buffers_(std::make_unique<Buffers>()) {
  // Should it fail, so will parsing.
  std::ignore = buffers_->record.allocate(1 << 16, kMaxRecordDepth);
}

RecordParser::~RecordParser() = default;

absl::StatusOr<Record> RecordParser::Parse(std::string_view json) {
  dom::element root;
  const auto parse = [&](std::string_view text) {
    return buffers_->record.parse(text.data(), text.size()).get(root);
  };
  const simdjson::error_code error = parse(json);
  const bool again =
      error ? json.size() <= kMaxRecordBytes : HasFraction(root, columns_);
  if ((again ? parse(QuoteNumbers(json)) : error) != simdjson::SUCCESS)
    return ExplainSyntax(error, json);
  dom::object object;
  if (root.get(object)) return Failure("expected a JSON object");
  if (columns_.ByteSizeLong() == 0) {
    ASSIGN_OR_RETURN(columns_, ChooseColumns({}, KeysOf(object)));
  }

  Record record;
  if (!columns_.text().empty()) {
    ASSIGN_OR_RETURN(record.text, RequireText(object, columns_.text(), false));
    return record;
  }
  if (const std::string& key = columns_.messages(); key.empty()) {
    RETURN_IF_ERROR(AddExchange(object, columns_, record));
  } else {
    const std::optional<dom::element> given = Find(object, key);
    if (!given) return Missing(object, key);
    const Unwrapped list(*given);
    if (!IsTurns(list.value())) {
      return Failure("'", key, "' is not a list of turns with roles");
    }
    RETURN_IF_ERROR(
        AddTurns(list.value()->get_array().value_unsafe(), true, record));
  }
  RETURN_IF_ERROR(AddSystemAndTools(object, columns_, record));
  return record;
}

}  // namespace traind
