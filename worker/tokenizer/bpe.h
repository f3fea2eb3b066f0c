#ifndef WORKER_TOKENIZER_BPE_H_
#define WORKER_TOKENIZER_BPE_H_

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/base/status.h"

namespace traind {

// Returns the printable character that stands for a byte in a byte-level
// vocabulary.
std::string ByteSymbol(uint8_t byte);

// SentencePiece vocabularies write a space as this character.
inline constexpr std::string_view kMetaspace = "\u2581";

// Caches the token ids of words. A cache must be used with only one tokenizer,
// and by one thread at a time.
using WordCache =
    absl::flat_hash_map<std::string, absl::InlinedVector<int32_t, 4>>;

// Implements byte-pair encoding, the `model` section of a tokenizer.json.
// Merging starts from a word's bytes if the model is byte-level, and from its
// characters otherwise.
class Bpe {
 public:
  // Throws nlohmann's exceptions where a value has the wrong type.
  static absl::StatusOr<Bpe> FromJson(const nlohmann::json& model,
                                      bool byte_level);

  // Appends to `ids` the tokens of one piece that the pre-tokenizer produced.
  // Unless `ends` is null, it gets the offset in `piece` at which each ends.
  void Encode(std::string_view piece, WordCache& cache,
              std::vector<int32_t>& ids, std::vector<size_t>* ends) const;

  // Maps each token's text to its id. In a byte-level model, the keys are the
  // raw bytes that the tokens stand for.
  const absl::flat_hash_map<std::string, int32_t>& vocabulary() const {
    return vocabulary_;
  }

  // Returns the id of the token that tokenizer.json writes as `name`.
  std::optional<int32_t> IdOfName(std::string_view name) const;
  // Returns the highest id plus one.
  int32_t size() const { return widths_.size(); }

  // Returns the bytes that a key of the vocabulary decodes to.
  std::string Spell(const std::string& token, int32_t id) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  // Returns the token's id, or -1 if it is not in the vocabulary.
  int32_t Find(std::string_view token) const;
  absl::Status ReadVocabulary(const nlohmann::json& model);
  absl::Status ReadMerges(const nlohmann::json& merges);

  void EncodeWord(std::string_view word, WordCache& cache,
                  std::vector<int32_t>& ids) const;
  // Appends where each of a word's tokens ends, if the word starts at `start`.
  void Measure(std::string_view word, size_t start,
               std::span<const int32_t> ids, std::vector<size_t>& ends) const;
  // Returns where a token ends that starts at `at`, in a word that has symbols
  // which the vocabulary lacks.
  size_t EndAmongUnknowns(std::string_view word, size_t at, int32_t id) const;
  std::vector<int32_t> FirstSymbols(std::string_view word) const;
  void MergeSymbols(std::string_view word, std::vector<int32_t>& ids) const;

  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  // Holds the tokens of a byte-level model that are not made of ByteSymbols,
  // and which merging therefore never gives.
  absl::flat_hash_map<std::string, int32_t> unreachable_;
  // Holds, for each id, how many bytes of a piece the token stands for.
  std::vector<uint32_t> widths_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  bool byte_level_ = false;
  // Holds each byte's token, which is a byte-fallback token unless the model is
  // byte-level. A byte without one has -1.
  std::array<int32_t, 256> byte_ids_;
  int32_t unknown_id_ = -1;
  bool fuse_unknown_ = false;
  bool whole_words_first_ = false;
  // Is true if no token has a kMetaspace after other text. A piece, which may
  // be a whole text, can then be merged word by word.
  bool words_are_apart_ = false;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_BPE_H_
