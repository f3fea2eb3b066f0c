#ifndef WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_
#define WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/templates/form.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// How a conversation becomes one example.
struct ChatTemplate {
  // As a source's `template` has it; empty for its `roles`.
  std::string name;
  std::shared_ptr<const ChatForm> form;
  // These ids, and then this text, precede the form's.
  std::vector<int32_t> start_ids;
  std::string start;
  // Follows each answer.
  int32_t stop_token = 0;
  // Makes Transformers write conversations likewise. It is the model's own if
  // that is the one chosen.
  std::string jinja;
};

// The template that the source names or describes; else the model's own, which
// must be one that is recognised; else plain.
absl::StatusOr<ChatTemplate> ChooseTemplate(const v1::SourceSpec& source,
                                            const ModelTokenizer& model);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_
