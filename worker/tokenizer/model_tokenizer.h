#ifndef WORKER_TOKENIZER_MODEL_TOKENIZER_H_
#define WORKER_TOKENIZER_MODEL_TOKENIZER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

inline constexpr char kTokenizerConfigFile[] = "tokenizer_config.json";
inline constexpr char kChatTemplateFile[] = "chat_template.jinja";

// A tokenizer, with what the files beside it say.
struct ModelTokenizer {
  Tokenizer tokenizer;
  // Ends each text.
  int32_t end_token = 0;
  // Jinja source; empty if the model has none.
  std::string chat_template;
  // By name: what an exported model needs for Transformers to load it.
  std::map<std::string, std::string> files;
  // If it is from the hub.
  std::string commit;
};

// `model_end_token` serves if the tokenizer's own files name no end token.
absl::StatusOr<ModelTokenizer> LoadTokenizer(
    ModelFiles& files, std::optional<int32_t> model_end_token = std::nullopt);

// `reference` is a spec's `model.tokenizer`.
absl::StatusOr<ModelTokenizer> LoadTokenizer(const std::string& reference,
                                             const Notify& notify,
                                             const std::string& revision = "");

}  // namespace traind

#endif  // WORKER_TOKENIZER_MODEL_TOKENIZER_H_
