#ifndef WORKER_TOKENIZER_TOKENIZER_H_
#define WORKER_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "worker/tokenizer/bpe.h"
#include "worker/tokenizer/pattern.h"

namespace traind {

// Gives the ids of Hugging Face's `tokenizers` for a byte-level BPE
// tokenizer.json. Not thread-safe.
class Tokenizer {
 public:
  // Refuses, by name, a component that it does not implement.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view text,
                                            std::string_view origin);

  // Appends the ids of valid UTF-8, without `start_ids`.
  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids);
  std::string Decode(std::span<const int32_t> ids) const;
  std::optional<int32_t> Find(std::string_view token) const;

  // What the tokenizer puts before each text, such as a BOS token.
  const std::vector<int32_t>& start_ids() const { return start_ids_; }
  // The highest id plus one.
  int32_t size() const { return token_bytes_.size(); }

 private:
  // One stage of the pre-tokenizer.
  struct Stage {
    bool add_prefix_space = false;
    std::optional<Pattern> pattern;
  };

  absl::Status Read(const nlohmann::json& root);
  absl::Status ReadNormalizer(const nlohmann::json& normalizer);
  absl::Status ReadPreTokenizer(const nlohmann::json& stage);
  absl::Status ReadPostProcessor(const nlohmann::json& processor);
  absl::Status ReadAddedTokens(const nlohmann::json& tokens);
  absl::Status AddToken(const std::string& bytes, int64_t id);

  absl::Status EncodeOrdinary(std::string_view text, std::vector<int32_t>& ids);
  absl::Status EncodeFromStage(size_t stage, std::string_view text,
                               std::vector<int32_t>& ids);

  Bpe bpe_;
  bool normalize_ = false;
  bool byte_level_ = false;
  std::vector<Stage> stages_;
  std::map<std::string, int32_t, std::less<>> added_tokens_;
  std::optional<Pattern> added_pattern_;
  std::vector<int32_t> start_ids_;
  std::vector<std::string> token_bytes_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_TOKENIZER_H_
