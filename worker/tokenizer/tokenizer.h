#ifndef WORKER_TOKENIZER_TOKENIZER_H_
#define WORKER_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "worker/tokenizer/added_tokens.h"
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
  // Works like Encode, and appends to `ends` the offset in `text` at which each
  // of the new tokens ends. The offsets never fall, and the last is the text's
  // size. A space that an added token strips belongs to that token, and a
  // prefix space takes no bytes. Where normalization has rewritten some
  // characters as a whole, they all belong to the last token that has a part of
  // them.
  absl::Status EncodeWithOffsets(std::string_view text, After after,
                                 WordCache& cache, std::vector<int32_t>& ids,
                                 std::vector<size_t>& ends) const;
  std::string Decode(std::span<const int32_t> ids) const;
  std::optional<int32_t> Find(std::string_view token) const;
  // Returns the id of the token that tokenizer.json writes as `name`. In a
  // byte-level vocabulary, that is not always the token's text.
  std::optional<int32_t> IdOfName(std::string_view name) const;

  // Adds the tokens in order, and gives them ids as `tokenizers` does. A token
  // that the tokenizer has keeps its id, and takes the new options.
  absl::Status Add(std::span<const AddedToken> tokens);
  // Forgets the added tokens from this id on. `size` must be at least
  // `size_without_added()`.
  absl::Status Truncate(int32_t size);

  const std::vector<AddedToken>& added_tokens() const { return added_; }
  // Returns null if no added token has this text.
  const AddedToken* FindAdded(std::string_view content) const;
  bool IsAdded(int32_t id) const {
    return id >= 0 && id < std::ssize(is_added_) && is_added_[id];
  }
  // Returns the first added token that occurs in `text`, as a part of `text`.
  // The result is empty if there is none.
  std::string_view FirstAddedToken(std::string_view text) const;

  // Returns the ids that the tokenizer puts before each text, such as a BOS
  // token.
  const std::vector<int32_t>& start_ids() const { return start_ids_; }
  // Returns the highest id plus one.
  int32_t size() const { return token_bytes_.size(); }
  int32_t size_without_added() const { return size_without_added_; }

 private:
  // Describes one stage of the pre-tokenizer.
  struct Stage {
    enum class Prefix { kNever, kFirst, kAlways };

    // This string replaces each space. `prefix` says when it is also put before
    // a piece that does not start with it.
    std::string space = " ";
    Prefix prefix = Prefix::kNever;
    std::optional<Pattern> pattern;
    // If it is set, the stage drops the pattern's matches (true) or the text
    // between them (false).
    std::optional<bool> removes_matched;
  };

  // Each step of encoding appends offsets in its own input to `ends`, and the
  // step before it turns them into offsets in its input.
  struct Output {
    size_t count() const { return ends != nullptr ? ends->size() : 0; }
    // Returns the offsets that were appended since count() gave `first`.
    std::span<size_t> EndsFrom(size_t first) const {
      return ends != nullptr ? std::span(*ends).subspan(first)
                             : std::span<size_t>();
    }

    WordCache& cache;
    std::vector<int32_t>& ids;
    // Is null if nobody wants the offsets.
    std::vector<size_t>* ends = nullptr;
  };
  using Rest = absl::FunctionRef<absl::Status(std::string_view, After)>;

  absl::Status Read(const nlohmann::json& root);
  absl::Status ReadPreTokenizer(const nlohmann::json& stage);
  absl::Status ReadIdleSplit(const nlohmann::json& stage);
  absl::Status ReadMetaspace(const nlohmann::json& stage);
  absl::Status ReadPostProcessor(const nlohmann::json& processor);
  absl::Status AddToken(const std::string& bytes, int64_t id);
  // Derives from `added_` all that finds and decodes its tokens.
  absl::Status IndexAddedTokens();

  absl::Status EncodeText(std::string_view text, After after, Output out) const;
  absl::Status EncodeNormalized(std::string_view text, After after,
                                Output out) const;
  static absl::Status TakeAdded(const TokenTrie& added, std::string_view text,
                                After after, Output out, Rest rest);
  absl::Status EncodeFromStage(size_t stage, std::string_view text, After after,
                               Output out) const;

  Bpe bpe_;
  Normalizer normalizer_;
  bool byte_level_ = false;
  std::vector<Stage> stages_;
  std::vector<AddedToken> added_;
  // Maps an added token's text to its index in `added_`.
  absl::flat_hash_map<std::string, size_t> added_by_content_;
  std::vector<bool> is_added_;
  // `raw_tokens_` are matched before normalization, and `normalized_tokens_`
  // after it. `all_tokens_` has both kinds, as they are written.
  TokenTrie raw_tokens_, normalized_tokens_, all_tokens_;
  int32_t size_without_added_ = 0;
  std::vector<int32_t> start_ids_;
  std::vector<std::string> token_bytes_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKENIZER_H_
