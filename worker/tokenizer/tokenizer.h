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

// Encodes text to the same ids as Hugging Face's `tokenizers` library, for a
// BPE tokenizer.json. It is thread-safe.
class Tokenizer {
 public:
  // Parses a tokenizer.json. If that uses a component which is not implemented,
  // the error names the component.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view text,
                                            std::string_view origin);

  // Says what precedes a text. A tokenizer that adds a prefix space uses this
  // to decide whether to add one.
  enum class After {
    kNothing,
    kAddedToken,
    // The text continues one that ends in a letter, and itself starts with a
    // space.
    kText,
  };

  // Appends the ids of `text`, which must be valid UTF-8. It does not add
  // `start_ids`.
  absl::Status Encode(std::string_view text, After after, WordCache& cache,
                      std::vector<int32_t>& ids) const;
  std::string Decode(std::span<const int32_t> ids) const;
  std::optional<int32_t> Find(std::string_view token) const;
  // Returns the first added token that occurs in `text`, as a part of `text`.
  // The result is empty if there is none.
  std::string_view FirstAddedToken(std::string_view text) const;

  // Returns the ids that the tokenizer puts before each text, such as a BOS
  // token.
  const std::vector<int32_t>& start_ids() const { return start_ids_; }
  // Returns the highest id plus one.
  int32_t size() const { return token_bytes_.size(); }

 private:
  // Describes one stage of the pre-tokenizer.
  struct Stage {
    enum class Prefix { kNever, kFirst, kAlways };

    // This string replaces each space. `prefix` says when it is also put before
    // a piece that does not start with it.
    std::string space = " ";
    Prefix prefix = Prefix::kNever;
    std::optional<Pattern> pattern;
  };

  // Holds added tokens, which are matched before the pre-tokenizer splits the
  // text.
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
  // `raw_tokens_` are matched before normalization, and `normalized_tokens_`
  // after it.
  AddedTokens raw_tokens_, normalized_tokens_;
  std::map<std::string, int32_t, std::less<>> added_tokens_;
  std::vector<int32_t> start_ids_;
  std::vector<std::string> token_bytes_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKENIZER_H_
