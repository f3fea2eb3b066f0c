#ifndef WORKER_EXPORT_CHAT_SETUP_H_
#define WORKER_EXPORT_CHAT_SETUP_H_

#include <cstdint>
#include <string>
#include <vector>

#include "worker/model/model_source.h"

namespace traind {

// Holds what a server must know to let a model converse.
struct ChatSetup {
  // Lists the tokens that end an answer, each once. The chat template's come
  // first.
  std::vector<int32_t> stop_tokens;
  // Is a short conversation as the chat template writes it. It is empty if the
  // model has no template, or one that traind cannot run.
  std::string sample;
};

ChatSetup FindChatSetup(const ModelSource& model);

}  // namespace traind

#endif  // WORKER_EXPORT_CHAT_SETUP_H_
