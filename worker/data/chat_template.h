#ifndef WORKER_DATA_CHAT_TEMPLATE_H_
#define WORKER_DATA_CHAT_TEMPLATE_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "worker/data/formats/record.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// A conversation's text, up to and including one of the assistant's turns.
struct Stretch {
  std::string context;
  // The stop token follows it.
  std::string answer;
  bool trained = false;
};

// How a conversation becomes one example.
struct ChatTemplate {
  struct Affixes {
    std::string prefix, suffix;
  };

  // The last stretch is what follows the last answer, and has none itself.
  std::vector<Stretch> Render(const Record& record) const;

  std::vector<int32_t> start_ids;
  // By Turn::Role. The assistant's suffix follows the stop token.
  std::array<Affixes, 4> roles;
  int32_t stop_token = 0;
  std::string before_input = "\n";
  // For a conversation without a system turn, by whether it opens with an
  // input.
  std::array<std::string, 2> default_system;
};

// `name` is a source's `template`. Empty means the model's own, which must be
// one that is recognised, and plain if the model has none.
std::string TemplateName(std::string_view name, const ModelTokenizer& model);
absl::StatusOr<ChatTemplate> ChooseTemplate(std::string_view name,
                                            const ModelTokenizer& model);

}  // namespace traind

#endif  // WORKER_DATA_CHAT_TEMPLATE_H_
