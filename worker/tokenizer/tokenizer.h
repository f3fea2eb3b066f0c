#ifndef WORKER_TOKENIZER_TOKENIZER_H_
#define WORKER_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/tokenizer/bpe.h"
#include "worker/tokenizer/normalizer.h"
#include "worker/tokenizer/pattern.h"

namespace traind {

// Gives the ids of Hugging Face's `tokenizers` for a BPE tokenizer.json.
// Thread-safe.
class Tokenizer {
 public:
  // Refuses, by name, a component that it does not implement.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view text,
                                            std::string_view origin);

  // What precedes a text. Tokenizers that put a space before one go by this.
  enum class After {
    kNothing,
    kAddedToken,
    // Text that ends in a letter, while this one starts with a space.
    kText,
  };

  // Appends the ids of valid UTF-8, without `start_ids`.
  absl::Status Encode(std::string_view text, After after, WordCache& cache,
                      std::vector<int32_t>& ids) const;
  std::string Decode(std::span<const int32_t> ids) const;
  std::optional<int32_t> Find(std::string_view token) const;
  // The part of `text` that is its first added token; empty if it has none.
  std::string_view FirstAddedToken(std::string_view text) const;

  // What the tokenizer puts before each text, such as a BOS token.
  const std::vector<int32_t>& start_ids() const { return start_ids_; }
  // The highest id plus one.
  int32_t size() const { return token_bytes_.size(); }

 private:
  // One stage of the pre-tokenizer.
  struct Stage {
    enum class Prefix { kNever, kFirst, kAlways };

    // Stands for a space, and goes before a piece that lacks it.
    std::string space = " ";
    Prefix prefix = Prefix::kNever;
    std::optional<Pattern> pattern;
  };

  // Tokens that are found in the text before it is cut up.
  struct AddedTokens {
    absl::Status Compile();

    std::map<std::string, int32_t, std::less<>> ids;
    std::optional<Pattern> pattern;
  };

  struct Output {
    WordCache& cache;
    std::vector<int32_t>& ids;
  };
  using Rest = absl::FunctionRef<absl::Status(std::string_view, After)>;

  absl::Status Read(const nlohmann::json& root);
  absl::Status ReadPreTokenizer(const nlohmann::json& stage);
  absl::Status ReadMetaspace(const nlohmann::json& stage);
  absl::Status ReadPostProcessor(const nlohmann::json& processor);
  absl::Status ReadAddedTokens(const nlohmann::json& tokens);
  absl::Status AddToken(const std::string& bytes, int64_t id);

  static absl::Status TakeAdded(const AddedTokens& added, std::string_view text,
                                After after, Output out, Rest rest);
  absl::Status EncodeFromStage(size_t stage, std::string_view text, After after,
                               Output out) const;

  Bpe bpe_;
  Normalizer normalizer_;
  bool byte_level_ = false;
  std::vector<Stage> stages_;
  // Those found in the text as it is, and those found once it is normalised.
  AddedTokens raw_tokens_, normalized_tokens_;
  std::map<std::string, int32_t, std::less<>> added_tokens_;
  std::vector<int32_t> start_ids_;
  std::vector<std::string> token_bytes_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKENIZER_H_
