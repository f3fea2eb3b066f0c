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

// Holds a tokenizer and the settings from the files beside it, such as
// tokenizer_config.json.
struct ModelTokenizer {
  Tokenizer tokenizer;
  // Is the EOS token, which is appended to each text.
  int32_t end_token = 0;
  // Holds the chat template's Jinja source. It is empty if the model has none.
  std::string chat_template;
  // Maps file names to contents, for the tokenizer files that Transformers
  // needs in an exported model.
  std::map<std::string, std::string> files;
  // Is the hub commit of the tokenizer's files. It is empty for local files.
  std::string commit;
};

// `model_end_token` is used if the tokenizer's own files name no EOS token.
absl::StatusOr<ModelTokenizer> LoadTokenizer(
    ModelFiles& files, std::optional<int32_t> model_end_token = std::nullopt);

// `reference` is the value of a spec's `model.tokenizer`.
absl::StatusOr<ModelTokenizer> LoadTokenizer(const std::string& reference,
                                             const Notify& notify,
                                             const std::string& revision = "");

}  // namespace traind

#endif  // WORKER_TOKENIZER_MODEL_TOKENIZER_H_
