#include "worker/data/templates/messages.h"

#include <array>
#include <initializer_list>
#include <utility>

#include "worker/data/templates/call_ids.h"
#include "worker/data/templates/jinja_text.h"
#include "worker/jinja/json.h"
#include "worker/jinja/text_builder.h"

namespace traind {
namespace {

using jinja::Value;
using Role = Turn::Role;

class MessageMaker {
 public:
  MessageMaker(jinja::Context& context, const MessageStyle& style,
               MessageForm form)
      : context_(context),
        style_(style),
        normalized_(form == MessageForm::kNormalized) {}

  Value Make(const Turn& turn, size_t index) {
    index_ = index;
    const bool as_given = !normalized_ && !turn.original.empty();
    const Value message = as_given ? jinja::FromJson(context_, turn.original,
                                                     Of(ChatPart::kContent))
                                   : jinja::NewDict(context_);
    // Transformers drops the members that are null.
    jinja::Array<jinja::Entry>& entries = message.entries();
    entries.size -= std::ranges::remove_if(entries.view(), &Value::is_none,
                                           &jinja::Entry::value)
                        .size();
    // Only the content counts as such, and not a name or an id.
    for (auto& [key, value] : entries.view()) {
      if (value.is_string()) value = Value::String(value.text());
    }
    SetRole(turn, message);
    SetContent(turn, message, as_given);
    SetReasoning(turn, message);
    SetCalls(turn, message);
    if (turn.role == Role::kTool) SetAnsweredCall(turn, message);
    return message;
  }

 private:
  jinja::Origin Of(ChatPart::Field field) const {
    return ChatPart{field, index_}.origin();
  }

  // The result is undefined unless `dict` is one and has the key.
  Value Get(const Value& dict, std::string_view key) {
    const Value* value = dict.is_dict()
                             ? jinja::Find(context_, dict, Value::String(key))
                             : nullptr;
    return value == nullptr ? Value() : *value;
  }

  void Set(const Value& dict, std::string_view key, const Value& value) {
    jinja::Set(context_, dict, Value::String(key), value);
  }

  Value Dict(std::initializer_list<std::pair<const char*, Value>> members) {
    const Value dict = jinja::NewDict(context_);
    for (const auto& [key, value] : members) Set(dict, key, value);
    return dict;
  }

  void SetRole(const Turn& turn, const Value& message) {
    static constexpr std::array kNames = {"system", "user", "assistant",
                                          "tool"};
    const Value given = Get(message, "role");
    if (given.is_string() &&
        std::ranges::count(style_.other_roles, given.text()) > 0) {
      return;
    }
    Set(message, "role", Value::String(kNames[static_cast<int>(turn.role)]));
  }

  void SetContent(const Turn& turn, const Value& message, bool as_given) {
    const Value given = Get(message, "content");
    if (turn.content.empty() && as_given && given.is_undefined()) return;
    if (given.is_dict() || (given.is_list_or_tuple() && style_.takes_parts))
      return;
    if (turn.content.empty() && !turn.tool_calls.empty() && !as_given) {
      using enum MessageStyle::NoContent;
      if (style_.no_content == kNone) Set(message, "content", Value::None());
      if (style_.no_content != kEmpty) return;
    }
    Value content = turn.input.empty()
                        ? Value::String(turn.content, Of(ChatPart::kContent))
                        : jinja::CopyString(context_, WithInput(turn),
                                            Of(ChatPart::kContent));
    if (!style_.takes_text) {
      content = jinja::NewList(
          context_, std::array{Dict(
                        {{"type", Value::String("text")}, {"text", content}})});
    }
    Set(message, "content", content);
  }

  // Templates differ in the key that they read, so Transformers gives both.
  void SetReasoning(const Turn& turn, const Value& message) {
    constexpr std::array kKeys = {"reasoning_content", "thinking", "reasoning"};
    const auto is_given = [&](const char* key) {
      return Get(message, key).is_string();
    };
    if (turn.reasoning.empty() && std::ranges::none_of(kKeys, is_given)) return;
    const Value text = Value::String(turn.reasoning, Of(ChatPart::kReasoning));
    if (is_given("reasoning")) Set(message, "reasoning", text);
    Set(message, "thinking", text);
    Set(message, "reasoning_content", text);
  }

  void SetCalls(const Turn& turn, const Value& message) {
    if (turn.tool_calls.empty()) return;
    const Value given = Get(message, "tool_calls");
    const bool usable = given.is_list_or_tuple() &&
                        given.items().size() == turn.tool_calls.size() &&
                        std::ranges::all_of(given.items(), &Value::is_dict);
    jinja::Array<Value> calls;
    for (const ToolCall& call : turn.tool_calls) {
      const Value entry = usable ? given.items()[calls.size] : NewCall(call);
      for (auto& [key, value] : entry.entries().view()) {
        if (value.is_string()) value = Value::String(value.text());
      }
      const Value inner = Get(entry, "function");
      FillFunction(call, inner.is_dict() ? inner : entry);
      calls.Add(context_, entry);
    }
    Set(message, "tool_calls", Value::List(calls.view()));
  }

  Value NewCall(const ToolCall& call) {
    const Value entry = Dict({{"type", Value::String("function")},
                              {"function", jinja::NewDict(context_)}});
    const std::string id = normalized_ ? ids_.OfCall(call) : call.id;
    if (!id.empty()) Set(entry, "id", jinja::CopyString(context_, id));
    return entry;
  }

  void FillFunction(const ToolCall& call, const Value& function) {
    Set(function, "name", Value::String(call.name, Of(ChatPart::kCallName)));
    const jinja::Origin origin = Of(ChatPart::kCallArguments);
    const Value given = Get(function, "arguments");
    Value arguments = jinja::FromJson(context_, call.arguments, origin);
    if (given.is_string() && style_.takes_argument_text) {
      arguments = Value::String(given.text(), origin);
    } else if (!style_.takes_argument_object) {
      arguments =
          Value::String(jinja::ToJson(context_, arguments).text(), origin);
    }
    Set(function, "arguments", arguments);
  }

  void SetAnsweredCall(const Turn& turn, const Value& message) {
    if (normalized_) {
      const CallIds::Call call = ids_.OfResult(turn);
      Set(message, "tool_call_id", jinja::CopyString(context_, call.id));
      Set(message, "name", jinja::CopyString(context_, call.name));
    } else if (!turn.call_id.empty()) {
      Set(message, "tool_call_id", Value::String(turn.call_id));
    }
  }

  jinja::Context& context_;
  const MessageStyle& style_;
  const bool normalized_;
  size_t index_ = 0;
  CallIds ids_;
};

}  // namespace

void AddChat(jinja::Context& context, const Record& chat,
             const MessageStyle& style, MessageForm form,
             const Value& variables) {
  if (!chat.template_variables.empty()) {
    AddVariables(context, chat.template_variables, variables,
                 ChatPart{ChatPart::kVariables}.origin());
  }
  MessageMaker maker(context, style, form);
  jinja::Array<Value> messages;
  messages.Reserve(context, chat.turns.size());
  for (const Turn& turn : chat.turns)
    messages.Add(context, maker.Make(turn, messages.size));
  jinja::Set(context, variables, Value::String("messages"),
             Value::List(messages.view()));
  if (chat.tools.empty()) return;
  jinja::Array<Value> tools;
  for (const std::string& tool : chat.tools) {
    tools.Add(context, jinja::FromJson(context, tool,
                                       ChatPart{ChatPart::kTools}.origin()));
  }
  jinja::Set(context, variables, Value::String("tools"),
             Value::List(tools.view()));
}

void AddVariables(jinja::Context& context, std::string_view json,
                  const Value& variables, jinja::Origin origin) {
  for (const auto& [name, value] :
       jinja::FromJson(context, json, origin).entries().view()) {
    jinja::Set(context, variables, name, value);
  }
}

size_t BytesOf(const Record& record) {
  size_t bytes =
      sizeof record + record.text.size() + record.template_variables.size();
  for (const std::string& tool : record.tools) bytes += tool.size();
  for (const Turn& turn : record.turns) {
    bytes += sizeof turn + turn.content.size() + turn.input.size() +
             turn.reasoning.size() + turn.original.size();
    for (const ToolCall& call : turn.tool_calls) bytes += call.arguments.size();
  }
  return bytes;
}

}  // namespace traind
