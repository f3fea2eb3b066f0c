#include "worker/data/formats/turns.h"

#include <algorithm>
#include <utility>

#include "worker/data/formats/lines.h"

namespace traind {
namespace {

using Role = Turn::Role;
using Words = std::initializer_list<std::string_view>;

bool Among(std::string_view word, Words known) {
  return std::ranges::find(known, word) != known.end();
}

struct RoleName {
  std::string_view name;
  Role role;
  // Is true if the turn's content is a tool call.
  bool calls = false;
};

absl::StatusOr<RoleName> RoleNamed(std::string_view name, bool first_reader) {
  static constexpr RoleName kFirst[] = {
      {"user", Role::kUser},        {"assistant", Role::kAssistant},
      {"system", Role::kSystem},    {"human", Role::kUser},
      {"gpt", Role::kAssistant},    {"model", Role::kAssistant},
      {"developer", Role::kSystem}, {"function_call", Role::kAssistant, true},
      {"tool", Role::kTool},        {"function", Role::kTool},
      {"observation", Role::kTool}, {"function_response", Role::kTool}};
  static constexpr RoleName kLater[] = {
      {"prompter", Role::kUser},
      {"ai", Role::kAssistant},
      {"bot", Role::kAssistant},
      {"chatbot", Role::kAssistant},
      {"chatgpt", Role::kAssistant},
      {"bard", Role::kAssistant},
      {"bing", Role::kAssistant},
      {"tool_call", Role::kAssistant, true},
      {"ipython", Role::kTool},
      {"environment", Role::kTool},
      {"tool_response", Role::kTool},
      {"tool_result", Role::kTool},
      {"tool_results", Role::kTool},
      {"tool_output", Role::kTool},
      {"function-response", Role::kTool},
      {"function-call", Role::kAssistant, true}};
  for (const RoleName& known : kFirst) {
    if (SameKey(name, known.name)) return known;
  }
  for (const RoleName& known : kLater) {
    if (!first_reader && SameKey(name, known.name)) return known;
  }
  return Failure("a turn has the unknown role ", Quoted(name));
}

std::string_view TypeOf(dom::object part) {
  const std::optional<dom::element> type = Find(part, {"type"});
  return type ? StringOf(*type).value_or("") : "";
}

bool IsMedia(dom::object part) {
  const std::string_view type = TypeOf(part);
  const auto in_type = [&](std::string_view word) {
    return absl::StrContains(type, word);
  };
  if (!type.empty()) {
    return std::ranges::any_of(
        Words{"image", "audio", "video", "file", "document"}, in_type);
  }
  return Find(part, {"image", "image_url", "audio", "video", "document",
                     "inlineData", "inline_data", "fileData", "file_data"})
      .has_value();
}

std::optional<dom::element> FindResult(dom::object part) {
  return Find(part, {"functionResponse", "function_response", "toolResult"});
}

// Returns true if a tool's output is a list of parts, and so not data.
bool IsParts(dom::element value) {
  dom::object first;
  if (value.at(0).get(first)) return false;
  return Among(TypeOf(first), {"text", "output_text", "input_text", "image",
                               "image_url", "tool_result"}) ||
         (first.size() == 1 && Find(first, {"text"})) || FindResult(first);
}

absl::Status NotText(std::string_view what) {
  return Failure("a part of a turn is not text, but ", what,
                 "; traind trains on text only");
}

// Reads Anthropic's `tool_result`, Gemini's `functionResponse` or Bedrock's
// `toolResult`.
absl::StatusOr<Turn> ResultOf(dom::element value) {
  dom::object result;
  if (value.get(result)) return Failure("a tool's result is not an object");
  Turn turn{Role::kTool};
  ASSIGN_OR_RETURN(
      turn.call_id,
      TextOf(Find(result, {"tool_use_id", "toolUseId", "id"}), "id"));
  const auto output = Find(result, {"content", "response"});
  if (!output) return turn;
  if (!output->is_string() && !IsParts(*output)) {
    turn.content = ToJson(*output);
    return turn;
  }
  ASSIGN_OR_RETURN(turn.content, TextOf(output, "content"));
  return turn;
}

}  // namespace

bool TurnReader::IsTurns(const Unwrapped& list) {
  dom::element first;
  if (!list.list() || list.list()->at(0).get(first)) return false;
  if (reading_.first_reader() && first.is_string()) return false;
  const Unwrapped turn(first, reading_);
  if (!turn.object()) return false;
  fields_.Bind(*turn.object());
  return fields_.Take(Use::kRole) != nullptr ||
         (!reading_.first_reader() && Find(*turn.object(), {"parts"}));
}

bool TurnReader::HasRoleOrContent(dom::object object) {
  fields_.Bind(object);
  return fields_.Has(Use::kContent) ||
         RoleNamed(TextOf(fields_.Take(Use::kRole)).value_or(""),
                   reading_.first_reader())
             .ok();
}

bool TurnReader::HoldsTurns(dom::element given, const Unwrapped& list) {
  if (!IsTurns(list)) return false;
  if (!given.is_string()) return true;
  const Unwrapped first(list.list()->at(0).value_unsafe(), reading_);
  if (!Find(*first.object(), {"role", "from"}) ||
      (!Find(*first.object(), {"content", "value"}) &&
       Find(*first.object(), {"text", "message", "utterance"}) &&
       !reading_.first_reader())) {
    return false;
  }
  std::vector<Turn> turns;
  return AddMessage(*first.value(), turns).ok();
}

absl::Status TurnReader::Add(const Unwrapped& list, bool trained,
                             std::vector<Turn>& turns) {
  const size_t start = turns.size();
  const dom::array entries = *list.list();
  turns.reserve(start + entries.size());
  for (const dom::element entry : entries) {
    // The datasets library stores turns with differing keys as JSON strings.
    if (entry.is_string() && !reading_.first_reader()) {
      const Unwrapped inner(entry, reading_);
      RETURN_IF_ERROR(AddOne(inner.value().value_or(entry), turns));
    } else {
      RETURN_IF_ERROR(AddOne(entry, turns));
    }
  }
  for (size_t i = start; i < turns.size(); ++i) turns[i].trained &= trained;
  return turns.empty() ? Failure("there is no turn") : absl::OkStatus();
}

absl::Status TurnReader::AddOne(dom::element value, std::vector<Turn>& turns) {
  RETURN_IF_ERROR(AddMessage(value, turns));
  fields_.ReportUnread([&](const Field& field) {
    // A template may read the names, and without them the text is still whole.
    if (Among(field.key, {"name", "tool_name"})) return true;
    if (!turns.empty() && StringOf(field.value) == turns.back().content)
      return false;
    RemarkOnKey("turn", field.key);
    return true;
  });
  return absl::OkStatus();
}

absl::Status TurnReader::AddMessage(dom::element value,
                                    std::vector<Turn>& turns) {
  dom::object message;
  if (value.get(message)) return Failure("a turn is not an object");
  fields_.Bind(message);
  const Field* role = fields_.Take(Use::kRole);
  const Field* content = fields_.Take(Use::kContent);
  ASSIGN_OR_RETURN(std::string name, TextOf(role));
  // Gemini takes a turn without a role for the user's.
  if (!role && content && content->key == "parts") name = "user";
  ASSIGN_OR_RETURN(const RoleName named,
                   RoleNamed(name, reading_.first_reader()));
  native_ = !reading_.first_reader() && role && role->key == "role" &&
            (!content || content->key == "content") && !fields_.has_ignored() &&
            Among(name, {"user", "assistant", "system", "tool", "developer",
                         "ipython"});

  Turn turn{named.role};
  const size_t start = turns.size();
  if (content) {
    RETURN_IF_ERROR(named.calls ? AddToolCalls(content->value, turn)
                                : ReadContent(*content, turn, turns));
  }
  for (Field* calls : fields_.All(Use::kToolCalls)) {
    calls->read = true;
    if (HoldsSomething(calls->value))
      native_ &= calls->key == "tool_calls" && calls->value.is_array();
    RETURN_IF_ERROR(AddToolCalls(calls->value, turn));
    if (reading_.first_reader() || !turn.tool_calls.empty()) break;
  }
  ASSIGN_OR_RETURN(turn.call_id, TextOf(fields_.Take(Use::kCallId)));
  RETURN_IF_ERROR(ReadReasoning(turn));
  RETURN_IF_ERROR(ReadFlags(turn));

  const bool acts = !turn.tool_calls.empty() ||
                    (!turn.reasoning.empty() && !reading_.first_reader());
  const bool needs_content =
      turn.trained || turn.role == Role::kUser || turn.role == Role::kTool;
  const auto is_content = [](const Field& field) {
    return SameKey(field.key, "content");
  };
  if (!content && !acts &&
      (needs_content || std::ranges::none_of(fields_.fields(), is_content))) {
    return Failure("a turn has no content, or it is null; ",
                   DescribeKeys(fields_.Keys()));
  }
  if (turn.content.empty() && !acts) {
    const bool only_results = turns.size() > start;
    if (only_results) return absl::OkStatus();
    if (turn.trained) return Failure("a turn of the assistant is empty");
  }
  if (turn.role == Role::kSystem && value["content"].is_null())
    return absl::OkStatus();
  if (native_ && NeedsOriginal(name)) turn.original = ToJson(value);
  turns.push_back(std::move(turn));
  return absl::OkStatus();
}

bool TurnReader::NeedsOriginal(std::string_view role) const {
  const std::vector<Field>& fields = fields_.fields();
  const auto is_plain = [](const Field& field) {
    return field.value.is_string() && Among(field.key, {"role", "content"});
  };
  return Among(role, {"developer", "ipython"}) || fields.size() != 2 ||
         !std::ranges::all_of(fields, is_plain);
}

absl::Status TurnReader::ReadContent(const Field& content, Turn& turn,
                                     std::vector<Turn>& results) {
  const dom::element value = content.value;
  const bool is_data =
      reading_.first_reader()
          ? value.is_object()
          : !value.is_string() && !value.is_number() && !IsParts(value);
  if (turn.role == Role::kTool && is_data) {
    turn.content = ToJson(value);
  } else if (dom::array parts; !reading_.first_reader() && !value.get(parts)) {
    for (const dom::element part : parts)
      RETURN_IF_ERROR(ReadPart(part, turn, results));
  } else if (value.is_object() && !reading_.first_reader()) {
    native_ = false;
    return ReadPart(value, turn, results);
  } else {
    native_ &= value.is_string();
    ASSIGN_OR_RETURN(turn.content, TextOf(value, "content"));
  }
  return absl::OkStatus();
}

absl::Status TurnReader::ReadPart(dom::element value, Turn& turn,
                                  std::vector<Turn>& results) {
  dom::object part;
  if (value.get(part)) {
    native_ = false;
    // The datasets library stores parts with differing keys as JSON strings.
    const Unwrapped inner(value, reading_);
    if (inner.object() && Find(*inner.object(), {"type", "text"}))
      return ReadPart(*inner.value(), turn, results);
    ASSIGN_OR_RETURN(const std::string text, TextOf(value, "content"));
    turn.content += text;
    return absl::OkStatus();
  }
  if (IsMedia(part)) return NotText("an image, a sound or a file");
  const std::string_view type = TypeOf(part);
  auto call = Find(part, {"functionCall", "function_call", "toolUse"});
  auto result = FindResult(part);
  if (type == "tool_use" || type == "tool_call") call = value;
  if (type == "tool_result") result = value;
  if (!call && !result) return ReadTextPart(part, type, turn);
  native_ = false;
  if (call) return AddToolCalls(*call, turn);
  if (turn.role == Role::kAssistant)
    return Failure("a tool's result is inside a turn of the assistant");
  ASSIGN_OR_RETURN(results.emplace_back(), ResultOf(*result));
  return absl::OkStatus();
}

absl::Status TurnReader::ReadTextPart(dom::object part, std::string_view type,
                                      Turn& turn) {
  const auto words =
      Find(part, {"text", "value", "content", "thinking", "reasoning"});
  const auto thought = Find(part, {"thought"});
  const bool reasons = Among(type, {"thinking", "reasoning", "thought"}) ||
                       (thought && TruthOf(*thought, true).value_or(false));
  if (type == "redacted_thinking") {
    native_ = false;
    reading_.Remark(
        "has a part of the type 'redacted_thinking', which cannot be trained "
        "and is left out");
    return absl::OkStatus();
  }
  if (!words) {
    return NotText(type.empty() ? "an object without 'text'"
                                : "of the type " + Quoted(type));
  }
  if (reasons && turn.role != Role::kAssistant)
    return Failure("only a turn of the assistant can have reasoning");
  native_ &= type == "text" && !reasons && part["text"].is_string();
  ASSIGN_OR_RETURN(const std::string text, TextOf(words, "content"));
  (reasons ? turn.reasoning : turn.content) += text;
  for (const auto [key, member] : part) {
    if (!HoldsSomething(member) || StringOf(member) == text ||
        Among(key, {"type", "text", "value", "content", "thinking", "thought",
                    "signature", "thoughtSignature", "cache_control"}) ||
        IsBookkeeping(key) || fields_.Ignores(key)) {
      continue;
    }
    RemarkOnKey("part of a turn", key);
  }
  return absl::OkStatus();
}

absl::Status TurnReader::AddToolCalls(dom::element given, Turn& turn) {
  if (IsBlankString(given)) return absl::OkStatus();
  if (turn.role != Role::kAssistant) {
    const bool none = reading_.first_reader()
                          ? given.is_array() && given.at(0).error()
                          : !HoldsSomething(given);
    return none ? absl::OkStatus()
                : Failure("only the assistant can call a tool");
  }
  const Unwrapped calls(given, reading_);
  if (!calls.value()) return Failure("a tool call is not JSON");
  for (const dom::element entry : calls.Entries()) {
    const Unwrapped call(entry, reading_);
    native_ &= !entry.is_string();
    ASSIGN_OR_RETURN(
        turn.tool_calls.emplace_back(),
        ToolCallOf(reading_.first_reader() ? entry
                                           : call.value().value_or(entry)));
  }
  return absl::OkStatus();
}

absl::StatusOr<ToolCall> TurnReader::ToolCallOf(dom::element value) {
  dom::object object;
  if (value.get(object)) return Failure("a tool call is not an object");
  ToolCall call{.arguments = "{}"};
  auto id = Find(object, {"id"});
  if (!id && !reading_.first_reader())
    id = Find(object, {"toolUseId", "call_id"});
  ASSIGN_OR_RETURN(call.id, TextOf(id, "id"));
  if (dom::object inner; !value["function"].get(inner)) object = inner;
  ASSIGN_OR_RETURN(call.name, TextOf(Find(object, {"name"}), "name"));
  if (call.name.empty()) return Failure("a tool call has no name");
  auto given = Find(object, {"arguments"});
  if (!given) {
    given = reading_.first_reader()
                ? Find(object, {"parameters"})
                : Find(object, {"parameters", "args", "input"});
    native_ &= !given;
  }
  if (!given) {
    for (const auto [key, member] : object) {
      if (HoldsSomething(member) && !Among(key, {"name", "type"}) &&
          !IsBookkeeping(key) && !fields_.Ignores(key)) {
        RemarkOnKey("tool call", key);
      }
    }
  }
  if (!given || IsBlankString(*given)) return call;
  const Unwrapped arguments(*given, reading_);
  if (!arguments.value())
    return Failure("a tool call's arguments are not JSON");
  native_ &= !arguments.is_python();
  call.arguments = ToJson(*arguments.value());
  return call;
}

absl::Status TurnReader::ReadReasoning(Turn& turn) {
  if (reading_.first_reader()) {
    ASSIGN_OR_RETURN(turn.reasoning, TextOf(fields_.Take(Use::kReasoning)));
    return absl::OkStatus();
  }
  if (turn.role != Role::kAssistant) return absl::OkStatus();
  for (Field* field : fields_.All(Use::kReasoning)) {
    const absl::StatusOr<std::string> text = TextOf(field);
    if (!text.ok()) continue;
    if (turn.reasoning.empty()) turn.reasoning = *text;
    field->read = turn.reasoning == *text;
  }
  return absl::OkStatus();
}

absl::Status TurnReader::ReadFlags(Turn& turn) {
  turn.trained = turn.role == Role::kAssistant;
  if (!fields_.has_flags()) return absl::OkStatus();
  ForEachFlag(fields_, [&](Field& flag, bool trains) {
    if (reading_.first_reader() && !flag.value.is_number()) return;
    flag.read = true;
    turn.trained &= trains;
    // Files for OpenAI's service often give every turn a weight of 1.
    if (trains && turn.role != Role::kAssistant &&
        !SameKey(flag.key, "weight")) {
      reading_.Remark(absl::StrCat(
          "has a turn that is not the assistant's, which ", Quoted(flag.key),
          " marks for training; it is trained only with `train_on: all`"));
    }
  });
  for (const Field* flag : fields_.All(Use::kTrain)) {
    if (!flag->read && SameKey(flag->key, "weight") &&
        (reading_.first_reader() || !IsBlankString(flag->value))) {
      return Failure("a turn's weight is neither 0 nor 1");
    }
  }
  return absl::OkStatus();
}

void TurnReader::RemarkOnKey(std::string_view where, std::string_view key) {
  reading_.Remark(absl::StrCat(
      "has a ", where, " with the key ", Quoted(key), ", which is not read; ",
      SameKey(key, "mask") ? "write true for a turn that is not to be trained"
                           : "move what it says into the content",
      ", or list it under `columns.ignore`"));
}

}  // namespace traind
