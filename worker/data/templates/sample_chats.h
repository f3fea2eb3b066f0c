// Makes the small conversations by which traind learns how a template behaves.
#ifndef WORKER_DATA_TEMPLATES_SAMPLE_CHATS_H_
#define WORKER_DATA_TEMPLATES_SAMPLE_CHATS_H_

#include <string_view>

#include "worker/data/formats/record.h"

namespace traind {

inline constexpr char kSampleQuestion[] = "Qwertz";
inline constexpr char kSampleAnswer[] = "Zyxw";
inline constexpr char kSampleFunction[] = "tide_level";
inline constexpr char kSampleCallId[] = "a1b2c3d4e";
inline constexpr char kSampleArguments[] = R"({"port":"Oban"})";
inline constexpr char kSampleReasoning[] = "Hmm";
inline constexpr char kSampleTool[] =
    R"({"type":"function","function":{"name":"tide_level",)"
    R"("description":"Reads a gauge.","parameters":{"type":"object",)"
    R"("properties":{"port":{"type":"string","description":"A port."}},)"
    R"("required":["port"]}}})";

// Each letter of `turns` is a turn: s for the system, u for the user, a for an
// answer, r for an answer with reasoning, c for a tool call, and t for its
// result. A conversation with a call has a tool.
inline Record SampleChat(std::string_view turns) {
  using Role = Turn::Role;
  Record chat;
  for (const char letter : turns) {
    Turn& turn = chat.turns.emplace_back(
        Turn{.role = Role::kAssistant, .content = kSampleAnswer});
    if (letter == 's') turn = {Role::kSystem, "Sysprompt"};
    if (letter == 'u') turn = {Role::kUser, kSampleQuestion};
    if (letter == 't')
      turn = {.role = Role::kTool, .content = "High", .call_id = kSampleCallId};
    if (letter == 'r') turn.reasoning = kSampleReasoning;
    if (letter == 'c') {
      turn.content.clear();
      turn.tool_calls = {{kSampleFunction, kSampleArguments, kSampleCallId}};
      chat.tools = {kSampleTool};
    }
    turn.trained = turn.role == Role::kAssistant;
  }
  return chat;
}

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_SAMPLE_CHATS_H_
