#ifndef WORKER_DATA_TEMPLATES_FORM_ENCODER_H_
#define WORKER_DATA_TEMPLATES_FORM_ENCODER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/data/templates/chat_encoder.h"
#include "worker/data/templates/form.h"

namespace traind {

struct FormTokens {
  // Each example begins with `start_ids` and then `start`, before the text that
  // the form renders.
  std::vector<int32_t> start_ids;
  std::string start;
  // Follows each answer. It is an id because no text may give it, as with the
  // `bytes` tokenizer.
  int32_t stop = 0;
};

// Returns the encoder of a built-in template.
std::unique_ptr<ChatEncoder> FormEncoder(std::unique_ptr<ChatForm> form,
                                         FormTokens tokens);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_FORM_ENCODER_H_
