// Gives a conversation to a Jinja template, as Transformers' `messages`,
// `tools` and further variables. Each string is labelled with its origin, so
// that it can be found in the template's output.
#ifndef WORKER_DATA_TEMPLATES_MESSAGES_H_
#define WORKER_DATA_TEMPLATES_MESSAGES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "worker/data/formats/record.h"
#include "worker/jinja/value.h"

namespace traind {

// Says which part of a conversation an origin stands for.
struct ChatPart {
  enum Field : uint8_t {
    // The tools and the record's further variables belong to no turn.
    kTools = 1,
    kVariables,
    kContent,
    kReasoning,
    kCallName,
    kCallArguments,
    kFields = 8,
  };

  static ChatPart Of(jinja::Origin origin) {
    return {static_cast<Field>(origin % kFields), origin / kFields};
  }
  jinja::Origin origin() const { return turn * kFields + field; }
  bool has_turn() const { return field >= kContent; }

  Field field;
  size_t turn = 0;
};

// Says how a template wants its messages.
struct MessageStyle {
  enum class NoContent { kEmpty, kAbsent, kNone };

  // These say whether a content may be a string, and a list of parts.
  bool takes_text = true;
  bool takes_parts = false;
  // These say whether a call's arguments may be an object, and JSON text.
  bool takes_argument_object = true;
  bool takes_argument_text = false;
  // Is the content of a turn that has only tool calls.
  NoContent no_content = NoContent::kEmpty;
  // Lists the roles, such as `developer`, that the template writes although
  // they are not among the usual four.
  std::vector<std::string> other_roles;
};

enum class MessageForm {
  // Each turn is as the file has it, as far as the style allows.
  kAsGiven,
  // Each turn has the usual keys only. Each call has an id of nine characters,
  // and each result names its call and its tool.
  kNormalized,
};

// Sets `messages`, `tools` and the record's own variables in the dict
// `variables`. The values refer to `chat`.
void AddChat(jinja::Context& context, const Record& chat,
             const MessageStyle& style, MessageForm form,
             const jinja::Value& variables);

// Sets each member of a JSON object in the dict `variables`.
void AddVariables(jinja::Context& context, std::string_view json,
                  const jinja::Value& variables, jinja::Origin origin = 0);

// Returns about how many bytes a record takes.
size_t BytesOf(const Record& record);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_MESSAGES_H_
