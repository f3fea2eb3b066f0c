#ifndef WORKER_DATA_TEMPLATES_CHAT_RENDERER_H_
#define WORKER_DATA_TEMPLATES_CHAT_RENDERER_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/civil_time.h"
#include "worker/data/templates/messages.h"
#include "worker/jinja/template.h"

namespace traind {

// Holds what a template sees besides the conversation.
struct TemplateSettings {
  // Maps names such as bos_token to their texts.
  std::map<std::string, std::string> special_tokens;
  // Holds `chat_template_kwargs` as a JSON object, or nothing.
  std::string kwargs;
  absl::CivilDay today;
};

// Renders conversations with a Jinja template, to the text that Transformers'
// `apply_chat_template` gives. It is thread-safe.
class ChatRenderer {
 public:
  // Tries the template on small conversations, to learn how it wants its
  // messages. Fails if it cannot render a question and an answer.
  static absl::StatusOr<ChatRenderer> Create(std::string_view source,
                                             TemplateSettings settings);

  // If the template refuses the turns as they are given, it gets them once more
  // in their normalized form. The marks' origins are those of ChatPart. A
  // sample may take fewer steps.
  absl::StatusOr<jinja::Rendering> Render(const Record& chat,
                                          bool add_generation_prompt,
                                          bool is_sample = false) const;

  // Renders a SampleChat, with whatever else the template insists on. The
  // result is empty if the template refuses the chat, and an error means that
  // it went past a limit. The turns count from the first one of `turns`.
  absl::StatusOr<jinja::Rendering> RenderSample(
      std::string_view turns, bool add_generation_prompt = false) const;

  // Returns true if the template writes only the first of a turn's calls.
  bool drops_later_calls() const { return drops_later_calls_; }
  const jinja::Template& source() const { return template_; }
  const TemplateSettings& settings() const { return settings_; }

 private:
  // Some templates refuse every conversation that lacks one of these.
  enum class Need { kNothing, kSystemPrompt, kTools, kReasoning };

  ChatRenderer(jinja::Template parsed, TemplateSettings settings)
      : template_(std::move(parsed)), settings_(std::move(settings)) {}

  absl::StatusOr<jinja::Rendering> RenderAs(const Record& chat,
                                            const MessageStyle& style,
                                            MessageForm form,
                                            bool add_generation_prompt,
                                            bool is_sample) const;
  Record WithNeed(Record sample) const;
  // Returns the text for `chat` in `style`, which is empty after a refusal.
  absl::StatusOr<std::string> Try(Record chat, const MessageStyle& style,
                                  MessageForm form) const;
  absl::Status LearnContents();
  absl::Status LearnCalls();
  absl::Status LearnRoles();

  jinja::Template template_;
  TemplateSettings settings_;
  MessageStyle style_;
  Need need_ = Need::kNothing;
  bool drops_later_calls_ = false;
};

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CHAT_RENDERER_H_
