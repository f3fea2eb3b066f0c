#ifndef WORKER_TOKENIZER_BPE_H_
#define WORKER_TOKENIZER_BPE_H_

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/status.h"

namespace traind {

// The printable character that stands for a byte in a byte-level vocabulary.
std::string ByteSymbol(uint8_t byte);

// Byte-level byte-pair encoding: the `model` of a tokenizer.json.
class Bpe {
 public:
  // Throws nlohmann's exceptions where a value has the wrong type.
  static absl::StatusOr<Bpe> FromJson(const nlohmann::json& model);

  // Appends a word's ids. Not thread-safe: it remembers words.
  void Encode(std::string_view word, std::vector<int32_t>& ids);

  // Token ids by the bytes that they stand for.
  const absl::flat_hash_map<std::string, int32_t>& vocabulary() const {
    return vocabulary_;
  }

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  void MergeBytes(std::string_view word, std::vector<int32_t>& ids) const;

  absl::flat_hash_map<std::string, int32_t> vocabulary_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  // -1 for a byte that the vocabulary lacks.
  std::array<int32_t, 256> byte_ids_;
  bool whole_words_first_ = false;
  absl::flat_hash_map<std::string, std::vector<int32_t>> known_words_;
};

}  // namespace traind

#endif  // WORKER_TOKENIZER_BPE_H_
