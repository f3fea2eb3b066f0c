#ifndef WORKER_DATA_FORMATS_INDEXED_TOKENS_H_
#define WORKER_DATA_FORMATS_INDEXED_TOKENS_H_

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/data_files.h"

namespace traind {

// The integers of a .bin.
struct TokenArray {
  int64_t size() const { return bytes.size() / width; }

  int64_t operator[](int64_t index) const {
    int64_t id = 0;
    std::memcpy(&id, bytes.data() + index * width, width);
    const int unused_bits = 64 - 8 * width;
    return is_signed ? id << unused_bits >> unused_bits : id;
  }

  std::string_view bytes;
  int width = 1;
  bool is_signed = false;
};

// Tokens as Megatron and GPT-NeoX store them. It refers to the files' bytes.
class IndexedTokens {
 public:
  // The .bin's integers, by the header of the .idx alone.
  static absl::StatusOr<TokenArray> ParseArray(std::string_view index,
                                               std::string_view data);
  // Refuses files that are cut short or disagree with each other.
  static absl::StatusOr<IndexedTokens> Parse(std::string_view index,
                                             std::string_view data);

  int64_t documents() const { return by_sequence_ ? sequences_ : entries_ - 1; }
  // Among all tokens. That of the document after the last is their number.
  int64_t DocumentStart(int64_t document) const {
    return Offset(FirstSequence(document)) / array_.width;
  }
  // Its sequences, joined.
  std::vector<int64_t> Document(int64_t document) const;
  const TokenArray& array() const { return array_; }

 private:
  absl::Status CheckSequences() const;
  absl::Status CheckDocuments();

  int64_t Length(int64_t sequence) const;
  // In bytes. That of the sequence after the last is the data's end.
  int64_t Offset(int64_t sequence) const;
  int64_t FirstSequence(int64_t document) const;

  std::string_view index_;
  TokenArray array_;
  int64_t sequences_ = 0;
  // Of the document index.
  int64_t entries_ = 0;
  // NeoX does not extend the document index when it merges files.
  bool by_sequence_ = false;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_INDEXED_TOKENS_H_
