// Declares the built-in renderers of chat templates.
#ifndef WORKER_DATA_TEMPLATES_FORM_H_
#define WORKER_DATA_TEMPLATES_FORM_H_

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/data/formats/record.h"

namespace traind {

// Holds the rendered text from the end of the previous answer up to and
// including the assistant's next answer.
struct Stretch {
  std::string context;
  // The stop token follows the answer, and is not part of this text.
  std::string answer;
  bool trained = false;
};

// Holds a rendered conversation. The last Stretch has only the text that
// follows the last answer.
struct Transcript {
  template <typename... Parts>
  void Add(const Parts&... parts) {
    absl::StrAppend(&stretches.back().context, parts...);
  }

  void Answer(std::string text, const Turn& turn) {
    stretches.back().answer = std::move(text);
    stretches.back().trained = turn.trained;
    stretches.emplace_back();
  }

  std::vector<Stretch> stretches{1};
};

struct Affixes {
  bool operator==(const Affixes&) const = default;

  std::string prefix, suffix;
};

// Holds everything that distinguishes one built-in template from another.
struct Style {
  bool operator==(const Style&) const = default;

  // Is the value of a source's `template`, or "roles".
  std::string name;
  // Selects a variant, if a model family has published several templates.
  std::string variant;
  // Is the default system prompt. Only chatml and qwen2.5 use it.
  std::string default_system;
  // Holds each role's prefix and suffix, indexed by Turn::Role, if `name` is
  // "roles".
  std::array<Affixes, 4> roles;
};

// Renders conversations in one chat format. Implementations must be
// thread-safe.
class ChatForm {
 public:
  virtual ~ChatForm() = default;

  // Returns an error if this format cannot express the conversation.
  virtual absl::Status Check(const Record& /*record*/) const {
    return absl::OkStatus();
  }
  virtual Transcript Render(const Record& record) const = 0;
  // Returns a Jinja template that gives the same text as Render. The template
  // may use the variable `stop`, which holds the stop token's text.
  virtual std::string Jinja() const = 0;
};

// Configures a format that puts fixed text around each turn. Tool definitions
// follow the system prompt between <tools> tags, and tool calls go between
// <tool_call> tags.
struct AffixOptions {
  // These are indexed by Turn::Role. The assistant's suffix follows the stop
  // token.
  std::array<Affixes, 4> roles;
  std::string before_stop;
  std::string before_input = "\n";
  // Holds the system prompts for a conversation that has no system turn. The
  // second is used if the first turn has an `input`, and the first otherwise.
  std::array<std::string, 2> default_system;
  // If this is set, the system prompt is wrapped in it and put at the start of
  // the next turn.
  std::optional<Affixes> merged_system;
  // Is true if whitespace is stripped from both ends of each turn.
  bool trim = false;
};

std::unique_ptr<ChatForm> AffixForm(AffixOptions options);
std::unique_ptr<ChatForm> QwenForm(const Style& style);
std::unique_ptr<ChatForm> Llama31Form();
// Returns the format of Mistral 7B v0.3 if `spaced` is true, and that of
// Mistral NeMo otherwise.
std::unique_ptr<ChatForm> MistralToolsForm(bool spaced);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_FORM_H_
