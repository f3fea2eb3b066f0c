#ifndef WORKER_TOKENIZER_BPE_H_
#define WORKER_TOKENIZER_BPE_H_

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/base/status.h"

namespace traind {

// The printable character that stands for a byte in a byte-level vocabulary.
std::string ByteSymbol(uint8_t byte);

// What SentencePiece vocabularies have for a space.
inline constexpr std::string_view kMetaspace = "\u2581";

// The ids of words that one tokenizer has met on one thread.
using WordCache =
    absl::flat_hash_map<std::string, absl::InlinedVector<int32_t, 4>>;

// Byte-pair encoding: the `model` of a tokenizer.json. It starts from a word's
// bytes, or else from its characters.
class Bpe {
 public:
  // Throws nlohmann's exceptions where a value has the wrong type.
  static absl::StatusOr<Bpe> FromJson(const nlohmann::json& model,
                                      bool byte_level);

  // Appends the ids of one of the pre-tokenizer's pieces.
  void Encode(std::string_view piece, WordCache& cache,
              std::vector<int32_t>& ids) const;

  // Token ids by their text; if byte-level, by the bytes that they stand for.
  const absl::flat_hash_map<std::string, int32_t>& vocabulary() const {
    return vocabulary_;
  }

  // The bytes that one of the vocabulary's keys stands for.
  std::string Spell(const std::string& token, int32_t id) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  // -1 for a token that the vocabulary lacks.
  int32_t Find(std::string_view token) const;
  absl::Status ReadVocabulary(const nlohmann::json& model);
  absl::Status ReadMerges(const nlohmann::json& merges);

  void EncodeWord(std::string_view word, WordCache& cache,
                  std::vector<int32_t>& ids) const;
  std::vector<int32_t> FirstSymbols(std::string_view word) const;
  void MergeSymbols(std::string_view word, std::vector<int32_t>& ids) const;

  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  bool byte_level_ = false;
  // The bytes' own tokens, or those that characters fall back on; else -1.
  std::array<int32_t, 256> byte_ids_;
  int32_t unknown_id_ = -1;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
  // No token goes on from other text into a kMetaspace, so a piece, which may
  // be a whole text, can be merged word by word.
  bool words_are_apart_ = false;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_BPE_H_
