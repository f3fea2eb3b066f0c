#ifndef WORKER_GENERATE_PROMPT_H_
#define WORKER_GENERATE_PROMPT_H_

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

// Turns conversations into the tokens after which a model is to answer.
class Prompter {
 public:
  // It reads the arguments about the template, the system prompt and the tools.
  // `model` must outlive the result.
  static absl::StatusOr<Prompter> Create(const GenerateArguments& arguments,
                                         const ModelSource& model,
                                         Notify notify);

  // Is false if prompts are texts to go on with.
  bool chats() const { return template_.has_value(); }
  // Each of these tokens ends an answer.
  const std::set<int32_t>& stop_tokens() const { return stop_tokens_; }

  // With a chat template, the ids end with its generation prompt. The chat's
  // own system prompt and tools win over those of the arguments. It fails
  // unless the ids leave room for an answer.
  absl::StatusOr<std::vector<int32_t>> Encode(Record chat);
  absl::StatusOr<std::vector<int32_t>> Encode(const std::string& question) {
    return Encode(Record{.turns = {{Turn::Role::kUser, question}}});
  }

 private:
  Prompter(const ModelSource& model, Notify notify)
      : model_(model), notify_(std::move(notify)) {}

  absl::Status TakeTemplate(const GenerateArguments& arguments);
  absl::Status FindStopTokens();
  absl::StatusOr<std::vector<int32_t>> EncodeText(const Record& chat) const;
  absl::StatusOr<std::vector<int32_t>> EncodeChat(const ChatEncoder& encoder,
                                                  Record chat);

  const ModelSource& model_;
  Notify notify_;
  std::optional<ChatTemplate> template_;
  std::string system_;
  std::vector<std::string> tools_;
  std::set<int32_t> stop_tokens_;
  // Holds the omissions that the user has been told of.
  std::set<Omission> told_;
};

}  // namespace traind

#endif  // WORKER_GENERATE_PROMPT_H_
