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

// Describes how a conversation is rendered into one training example.
struct ChatTemplate {
  // Is the value of a source's `template`. It is empty if the template comes
  // from the source's `roles`.
  std::string name;
  std::shared_ptr<const ChatForm> form;
  // Each example begins with `start_ids` and then `start`, before the text that
  // `form` renders.
  std::vector<int32_t> start_ids;
  std::string start;
  // This token follows each of the assistant's answers.
  int32_t stop_token = 0;
  // Is a Jinja chat template with which Transformers renders the same text. If
  // the model's own template was chosen, this is that template.
  std::string jinja;
};

// Returns the template that the source's `template` or `roles` gives. Otherwise
// it returns the model's own template, or `plain` if the model has none. It
// fails if the model's template is needed but is not recognized.
absl::StatusOr<ChatTemplate> ChooseTemplate(const v1::SourceSpec& source,
                                            const ModelTokenizer& model);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_
