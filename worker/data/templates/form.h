// The forms in which models read conversations.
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

// A conversation's text, up to and including one of the assistant's turns.
struct Stretch {
  std::string context;
  // The stop token follows it.
  std::string answer;
  bool trained = false;
};

// Its last stretch is what follows the last answer, and has none itself.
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

// All that tells one template from another.
struct Style {
  bool operator==(const Style&) const = default;

  // A source's `template`, or "roles".
  std::string name;
  // Where a family's published templates differ.
  std::string variant;
  // For chatml and qwen2.5.
  std::string default_system;
  // For "roles", by Turn::Role.
  std::array<Affixes, 4> roles;
};

// Thread-safe.
class ChatForm {
 public:
  virtual ~ChatForm() = default;

  // Why the form cannot write this conversation, if so.
  virtual absl::Status Check(const Record& /*record*/) const {
    return absl::OkStatus();
  }
  virtual Transcript Render(const Record& record) const = 0;
  // Gives the same text as Render. It may use the variable `stop`.
  virtual std::string Jinja() const = 0;
};

// A form that puts fixed text around each turn. Tools follow the system prompt
// between <tools> tags, and calls are between <tool_call> tags.
struct AffixOptions {
  // By Turn::Role. The assistant's suffix follows the stop token.
  std::array<Affixes, 4> roles;
  std::string before_stop;
  std::string before_input = "\n";
  // For a conversation without a system turn, by whether it opens with an
  // input.
  std::array<std::string, 2> default_system;
  // The system prompt, with these around it, goes into the next turn.
  std::optional<Affixes> merged_system;
  // Takes the white space off both ends of each turn.
  bool trim = false;
};

std::unique_ptr<ChatForm> AffixForm(AffixOptions options);
std::unique_ptr<ChatForm> QwenForm(const Style& style);
std::unique_ptr<ChatForm> Llama31Form();
// That of Mistral 7B v0.3; without `spaced`, that of Mistral NeMo.
std::unique_ptr<ChatForm> MistralToolsForm(bool spaced);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_FORM_H_
