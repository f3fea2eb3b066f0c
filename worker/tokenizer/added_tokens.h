#ifndef WORKER_TOKENIZER_ADDED_TOKENS_H_
#define WORKER_TOKENIZER_ADDED_TOKENS_H_

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace traind {

// A token that is matched in the text before the pre-tokenizer splits it. The
// members are those of AddedToken in the `tokenizers` library.
struct AddedToken {
  // Neither of these covers the id. FromJson throws nlohmann's exceptions if a
  // value has the wrong type.
  static AddedToken FromJson(const nlohmann::json& token);
  nlohmann::json ToJson() const;

  bool operator==(const AddedToken&) const = default;

  std::string content;
  int32_t id = -1;
  // The token matches only where no letter, digit or underscore touches it.
  bool single_word = false;
  // The token takes the white space before it, or after it.
  bool lstrip = false;
  bool rstrip = false;
  // The token is matched after normalization.
  bool normalized = false;
  bool special = false;
};

// Finds added tokens in a text. Of those that start first, the longest wins.
class TokenTrie {
 public:
  struct Match {
    size_t begin, end;
    const AddedToken* token;
  };

  // Makes `spelling` stand for the token. An empty one never matches.
  void Insert(std::string_view spelling, const AddedToken& token);

  // Returns the first match from `from` on, whatever the token's options.
  std::optional<Match> Find(std::string_view text, size_t from = 0) const;

  // `token` is null for the text between the tokens.
  using Visitor = absl::FunctionRef<absl::Status(std::string_view piece,
                                                 const AddedToken* token)>;

  // Splits `text`, which must be valid UTF-8, by the tokens and their options.
  // A token's piece includes the white space that it strips.
  absl::Status Split(std::string_view text, Visitor visit) const;

 private:
  struct Node {
    // These two are parallel.
    std::string bytes;
    std::vector<int32_t> children;
    // Is the index in `tokens_` of the token that ends here, if any does.
    int32_t token = -1;
  };

  // Returns 0, which is the root and so nobody's child, if there is none.
  int32_t Child(int32_t node, char byte) const;
  // Returns the first position from `from` on at which a token could start.
  size_t NextStart(std::string_view text, size_t from) const;

  std::vector<Node> nodes_ = {Node()};
  std::array<bool, 256> starts_token_ = {};
  std::vector<AddedToken> tokens_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_ADDED_TOKENS_H_
