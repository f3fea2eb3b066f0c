// Describes a tokenizer, its chat template and its stop tokens to llama.cpp.
#ifndef WORKER_EXPORT_GGUF_VOCABULARY_H_
#define WORKER_EXPORT_GGUF_VOCABULARY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/export/chat_setup.h"
#include "worker/export/gguf_format.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind::gguf {

struct Vocabulary {
  // Includes `general.name`, as llama.cpp's tokenizer depends on it.
  Metadata metadata;
  // Holds lines for the user about rare texts that llama.cpp gives other ids.
  std::vector<std::string> notices;
};

// `rows` is the number of embeddings, and `name` is the model's. It fails, and
// names the cause, if llama.cpp would give ordinary texts or chats other ids,
// or would miss a stop token.
absl::StatusOr<Vocabulary> DescribeVocabulary(const ModelTokenizer& model,
                                              const ChatSetup& chat,
                                              int64_t rows, std::string name);

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_VOCABULARY_H_
