#ifndef WORKER_JOB_PROMPTER_H_
#define WORKER_JOB_PROMPTER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/cli/generate_arguments.h"
#include "worker/data/formats/record.h"
#include "worker/data/templates/chat_template.h"
#include "worker/model/model_source.h"

namespace traind {

// Returns a source with the `template` and the `chat_template_kwargs` that the
// arguments give.
absl::StatusOr<v1::SourceSpec> TemplateKeys(const PromptArguments& arguments);

// Returns true if Prompter::Encode failed because the prompt is too long.
bool IsPromptTooLong(const absl::Status& status);

// Turns conversations into the tokens after which a model is to answer.
class Prompter {
 public:
  // `model` must outlive the result. `trained`, unless it is null, takes the
  // place of the model's own chat template. Arguments without a system prompt
  // take the one that the model remembers.
  static absl::StatusOr<Prompter> Create(const PromptArguments& arguments,
                                         const ModelSource& model,
                                         Notify notify,
                                         const ChatTemplate* trained = nullptr);

  // Is false if prompts are texts to go on with.
  bool chats() const { return template_.has_value(); }
  // Each of these tokens ends an answer.
  const std::set<int32_t>& stop_tokens() const { return stop_tokens_; }

  // Takes the system prompt that another model remembers, if it has none.
  void BorrowSystem(const std::string& system);

  // With a chat template, the ids end with its generation prompt. The chat's
  // own system prompt and tools win over those of the arguments. It fails
  // unless the ids leave room for an answer.
  absl::StatusOr<std::vector<int32_t>> Encode(Record chat) {
    return EncodeContinued(std::move(chat), "");
  }
  absl::StatusOr<std::vector<int32_t>> Encode(const std::string& question) {
    return Encode(Record{.turns = {{Turn::Role::kUser, question}}});
  }
  // Works like Encode, with the start of an answer after the prompt. Without a
  // chat template, a space stands between the two.
  absl::StatusOr<std::vector<int32_t>> EncodeContinued(Record chat,
                                                       std::string_view answer);

 private:
  Prompter(const ModelSource& model, Notify notify)
      : model_(model), notify_(std::move(notify)) {}

  absl::Status TakeTemplate(const ChatTemplate& chosen,
                            const PromptArguments& arguments);
  absl::Status FindStopTokens();
  absl::StatusOr<std::vector<int32_t>> EncodeText(
      const Record& chat, std::string_view answer) const;
  absl::StatusOr<std::vector<int32_t>> EncodeChat(const ChatEncoder& encoder,
                                                  Record chat,
                                                  std::string_view answer);

  const ModelSource& model_;
  Notify notify_;
  std::optional<ChatTemplate> template_;
  std::string system_;
  // Is true until the user has been told that `system_` is the remembered one.
  bool system_is_untold_ = false;
  std::vector<std::string> tools_;
  std::set<int32_t> stop_tokens_;
  // Holds the omissions that the user has been told of.
  std::set<Omission> told_;
};

}  // namespace traind

#endif  // WORKER_JOB_PROMPTER_H_
