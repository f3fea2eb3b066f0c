#ifndef WORKER_DATA_FORMATS_INDEXED_TOKENS_H_
#define WORKER_DATA_FORMATS_INDEXED_TOKENS_H_

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/data_files.h"

namespace traind {

// Is a view of the integers in a .bin file, each `width` bytes wide.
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

// Reads a .bin/.idx pair of tokenized data, as Megatron and GPT-NeoX write it.
// It does not copy the files' bytes, which must outlive it.
class IndexedTokens {
 public:
  // Returns the integers of the .bin. It reads only the header of the .idx.
  static absl::StatusOr<TokenArray> ParseArray(std::string_view index,
                                               std::string_view data);
  // Fails if the files are truncated or disagree with each other.
  static absl::StatusOr<IndexedTokens> Parse(std::string_view index,
                                             std::string_view data);

  int64_t documents() const { return by_sequence_ ? sequences_ : entries_ - 1; }
  // Returns the index of the document's first token among all tokens. For
  // documents(), it returns the total number of tokens.
  int64_t DocumentStart(int64_t document) const {
    return Offset(FirstSequence(document)) / array_.width;
  }
  // Returns the tokens of the document's sequences, concatenated.
  std::vector<int64_t> Document(int64_t document) const;
  const TokenArray& array() const { return array_; }

 private:
  absl::Status CheckSequences() const;
  absl::Status CheckDocuments();

  int64_t Length(int64_t sequence) const;
  // Returns the sequence's byte offset in the .bin. For the sequence after the
  // last, it returns the end of the data.
  int64_t Offset(int64_t sequence) const;
  int64_t FirstSequence(int64_t document) const;

  std::string_view index_;
  TokenArray array_;
  int64_t sequences_ = 0;
  // Counts the entries of the document index.
  int64_t entries_ = 0;
  // Is true if each sequence counts as a document. That is needed because
  // GPT-NeoX does not extend the document index when it merges files.
  bool by_sequence_ = false;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_INDEXED_TOKENS_H_
