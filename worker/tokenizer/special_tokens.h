// Reads what the files beside a tokenizer.json say about added and special
// tokens, as Transformers does.
#ifndef WORKER_TOKENIZER_SPECIAL_TOKENS_H_
#define WORKER_TOKENIZER_SPECIAL_TOKENS_H_

#include <map>
#include <string>
#include <vector>

#include "worker/hub/json_file.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

inline constexpr char kDecoderKey[] = "added_tokens_decoder";

// Each is an empty object if the model lacks the file.
struct TokenFiles {
  // Is tokenizer_config.json. If it has kDecoderKey, the other two are unused.
  const Json& config;
  const Json& special_tokens_map;
  const Json& added_tokens;
};

struct DeclaredTokens {
  // Is Transformers' `special_tokens_map`.
  std::map<std::string, std::string> named;
  // Holds what Transformers adds to `tokenizer` or changes in it, in order.
  std::vector<AddedToken> to_add;
};

// Throws nlohmann's exceptions if a value has the wrong type.
DeclaredTokens ReadDeclaredTokens(const TokenFiles& files,
                                  const Tokenizer& tokenizer);

}  // namespace traind

#endif  // WORKER_TOKENIZER_SPECIAL_TOKENS_H_
