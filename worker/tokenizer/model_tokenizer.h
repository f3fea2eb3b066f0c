#ifndef WORKER_TOKENIZER_MODEL_TOKENIZER_H_
#define WORKER_TOKENIZER_MODEL_TOKENIZER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/hub/json_file.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

inline constexpr char kTokenizerConfigFile[] = "tokenizer_config.json";
inline constexpr char kChatTemplateFile[] = "chat_template.jinja";
inline constexpr char kToolUseTemplateFile[] =
    "additional_chat_templates/tool_use.jinja";
inline constexpr char kChatTemplateJsonFile[] = "chat_template.json";

// Holds a tokenizer and the settings from the files beside it, such as
// tokenizer_config.json.
struct ModelTokenizer {
  Tokenizer tokenizer;
  // Is the EOS token, which is appended to each text.
  int32_t end_token = 0;
  // Is Transformers' `special_tokens_map`, which maps a name such as bos_token
  // to that token's text. Its eos_token is the text of `end_token`.
  std::map<std::string, std::string> special_tokens;
  // Holds the chat template's Jinja source. It is empty if the model has none.
  std::string chat_template;
  // Holds the template named `tool_use`, which Transformers takes for a
  // conversation with tools. It is empty if the model has none.
  std::string tool_use_template;
  // Maps file names to contents, for the tokenizer files that Transformers
  // needs in an exported model. They hold all that decides the ids.
  std::map<std::string, std::string> files;
  // Is the hub commit of the tokenizer's files. It is empty for local files.
  std::string commit;
  // Is a warning if Transformers would give a conversation other ids.
  std::string caveat;
};

// `templates` is a config's `chat_template`: one template, which is named
// `default`, a list of named ones, or a map from their names.
std::optional<std::string> TemplateNamed(const Json& templates,
                                         const std::string& name);

// `model_end_token` is used if the tokenizer's own files name no EOS token.
//
// `first_reader` is the result of IsFirstReader. Under those rules only
// tokenizer.json adds tokens, and the only chat template is the default one of
// chat_template.jinja or the config.
absl::StatusOr<ModelTokenizer> LoadTokenizer(
    ModelFiles& files, std::optional<int32_t> model_end_token = std::nullopt,
    bool first_reader = false);

// `reference` is the value of a spec's `model.tokenizer`.
absl::StatusOr<ModelTokenizer> LoadTokenizer(const std::string& reference,
                                             const Notify& notify,
                                             const std::string& revision = "",
                                             bool first_reader = false);

// Makes each text an added token, in the tokenizer and in its files, and
// returns the ids. A text that is a token already keeps its id.
absl::StatusOr<std::vector<int32_t>> AddTokens(
    const std::vector<std::string>& texts, ModelTokenizer& model);

// Returns the tokenizer as an earlier job had it, with only the first `size`
// ids. The result's `files` serve as a cache key, and are not for an export.
absl::StatusOr<ModelTokenizer> EarlierTokenizer(const ModelTokenizer& model,
                                                int32_t size,
                                                bool first_reader);

}  // namespace traind

#endif  // WORKER_TOKENIZER_MODEL_TOKENIZER_H_
