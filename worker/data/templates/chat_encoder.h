#ifndef WORKER_DATA_TEMPLATES_CHAT_ENCODER_H_
#define WORKER_DATA_TEMPLATES_CHAT_ENCODER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/data/formats/record.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

// Names a part of a conversation that a template did not write.
enum class Omission {
  kSystemPrompt,
  kTools,
  kToolCalls,
  kToolResults,
  // The reasoning of an answer after the user's last turn.
  kReasoning,
  // The reasoning of an answer before it, which most templates drop on purpose.
  kEarlierReasoning,
  kUserText,
  kAnswerText,
  kVariables,
};

struct EncodedChat {
  std::vector<int32_t> ids;
  // Says for each id whether it belongs to an answer that is to be trained.
  std::vector<bool> trained;
  // May list one omission several times.
  std::vector<Omission> omissions;
};

// Turns conversations into tokens by one chat template. Implementations are
// thread-safe. Each call must get the tokenizer that the encoder was made for.
// An error means that the template refuses this conversation, unless it is
// RESOURCE_EXHAUSTED, which means that the template itself is at fault.
class ChatEncoder {
 public:
  virtual ~ChatEncoder() = default;

  virtual absl::StatusOr<EncodedChat> Encode(const Record& chat,
                                             const Tokenizer& tokenizer,
                                             WordCache& cache) const = 0;

  // Returns the ids after which a model is to write the assistant's next turn.
  virtual absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const Record& chat, const Tokenizer& tokenizer) const = 0;

  // Returns the ids of that prompt with the start of an answer after it, which
  // may change how the prompt's end is tokenized.
  virtual absl::StatusOr<std::vector<int32_t>> EncodeContinued(
      const Record& chat, std::string_view answer,
      const Tokenizer& tokenizer) const = 0;

  // Returns the text that Encode tokenizes.
  virtual absl::StatusOr<std::string> Render(
      const Record& chat, const Tokenizer& tokenizer) const = 0;
};

// Returns the omission for the reasoning of `turn`, which must be in `chat`.
inline Omission LostReasoningOf(const Turn& turn, const Record& chat) {
  for (const Turn* later = &turn; later <= &chat.turns.back(); ++later) {
    if (later->role == Turn::Role::kUser) return Omission::kEarlierReasoning;
  }
  return Omission::kReasoning;
}

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CHAT_ENCODER_H_
