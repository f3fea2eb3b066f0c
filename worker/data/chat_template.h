#ifndef WORKER_DATA_CHAT_TEMPLATE_H_
#define WORKER_DATA_CHAT_TEMPLATE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// How a prompt and its response become one example: `start_ids`, the prompt
// between its two strings, the response, and `stop_token`. Loss falls on the
// last two.
struct ChatTemplate {
  std::vector<int32_t> start_ids;
  std::string before_prompt;
  std::string after_prompt;
  int32_t stop_token = 0;
  // Follows the stop token, and is never trained.
  std::string after_stop;
};

// `name` is a source's `template`. Empty means the model's own, which must be
// one that is recognised, and plain if the model has none.
std::string TemplateName(std::string_view name, const ModelTokenizer& model);
absl::StatusOr<ChatTemplate> ChooseTemplate(std::string_view name,
                                            const ModelTokenizer& model);

}  // namespace traind

#endif  // WORKER_DATA_CHAT_TEMPLATE_H_
