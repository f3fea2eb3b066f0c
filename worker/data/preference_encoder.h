// Turns preferences into the tokens that TRL's trainers give them.
#ifndef WORKER_DATA_PREFERENCE_ENCODER_H_
#define WORKER_DATA_PREFERENCE_ENCODER_H_

#include <cstdint>
#include <vector>

#include "common/base/status.h"
#include "worker/data/formats/record.h"
#include "worker/data/shard_builder.h"

namespace traind {

// Holds a prompt with one of its answers.
struct EncodedAnswer {
  // Is empty if the preference lacks this answer.
  std::vector<int32_t> ids;
  // Counts the ids that the prompt alone starts with too. All others are
  // trained.
  size_t prompt_size = 0;
};

// Returns true if the preference is a text that its answers continue, and so
// takes no chat template.
bool IsPlainText(const Record& preference, const ShardRequest& request);

// Returns the prompt's turns, followed by `answer`.
Record ConversationOf(const Record& preference,
                      const std::vector<Turn>& answer);

// Encodes such a conversation, if IsPlainText holds.
absl::StatusOr<EncodedAnswer> EncodeAsText(const Record& conversation,
                                           const ShardRequest& request,
                                           WordCache& cache);

// Finds the answer in the `ids` that the chat template gave such a
// conversation. Its last `answer_turns` turns are the answer.
absl::StatusOr<EncodedAnswer> FindAnswer(Record conversation,
                                         size_t answer_turns,
                                         std::vector<int32_t> ids,
                                         const ShardRequest& request);

// Makes the changes that the request's objective asks for.
void AdaptToObjective(const ShardRequest& request, EncodedAnswer& chosen,
                      EncodedAnswer& rejected);

}  // namespace traind

#endif  // WORKER_DATA_PREFERENCE_ENCODER_H_
