#ifndef WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_
#define WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/templates/chat_encoder.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// Describes how a source's conversations become training examples.
struct ChatTemplate {
  // Is the value of a source's `template`. It is empty if the template comes
  // from the source's `roles`, or is the model's own Jinja.
  std::string name;
  std::shared_ptr<const ChatEncoder> encoder;
  // Lists the tokens at which a model's turn is over.
  std::vector<int32_t> stop_tokens;
  // Lists the added tokens that the template writes, and the stop tokens.
  std::vector<int32_t> special_tokens;
  // Is a Jinja chat template with which Transformers renders the same text. If
  // the model's own template was chosen, this is that template.
  std::string jinja;
  // Is the template for conversations with tools, if they have their own.
  std::string tool_use;
  // Is the date that the template takes for today's, if it asks for one.
  std::string date;
  // Holds the source's `chat_template_kwargs` as JSON, if they apply.
  std::string kwargs;
  // Holds whole lines for the user.
  std::vector<std::string> notices;
};

// Returns the template that the source's `template` or `roles` gives. Otherwise
// it returns the model's own template, or `plain` if the model has none.
absl::StatusOr<ChatTemplate> ChooseTemplate(const v1::SourceSpec& source,
                                            const ModelTokenizer& model);

// Returns a warning that is worded to follow the name of a data file.
std::string_view DescribeOmission(Omission omission);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_CHAT_TEMPLATE_H_
