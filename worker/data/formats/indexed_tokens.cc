#include "worker/data/formats/indexed_tokens.h"

#include <cstring>
#include <map>
#include <utility>

namespace traind {
namespace {

constexpr std::string_view kMagic("MMIDIDX\0\0", 9);
constexpr int64_t kHeaderBytes = 34;

// The arrays are not aligned.
template <typename T>
T ReadAt(std::string_view bytes, int64_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace

absl::StatusOr<TokenArray> IndexedTokens::ParseArray(std::string_view index,
                                                     std::string_view data) {
  if (index.starts_with("TNTIDX")) {
    return Failure(
        "the .idx is of the older TNTIDX layout; build it again as mmap");
  }
  if (std::ssize(index) < kHeaderBytes || !index.starts_with(kMagic)) {
    return Failure("the .idx does not start as Megatron's do, or is cut short");
  }
  if (const auto version = ReadAt<uint64_t>(index, 9); version != 1) {
    return Failure("the .idx has the unknown version ", version);
  }
  // Maps each dtype code to its size and whether it is signed. Codes 6 and 7
  // are floats.
  const std::map<int, std::pair<int, bool>> types = {
      {1, {1, false}}, {2, {1, true}}, {3, {2, true}},
      {4, {4, true}},  {5, {8, true}}, {8, {2, false}}};
  const int code = ReadAt<uint8_t>(index, 17);
  if (!types.contains(code)) {
    return Failure("the .idx has the type code ", code,
                   ", which is no integer's");
  }
  return TokenArray{data, types.at(code).first, types.at(code).second};
}

absl::StatusOr<IndexedTokens> IndexedTokens::Parse(std::string_view index,
                                                   std::string_view data) {
  IndexedTokens tokens;
  tokens.index_ = index;
  ASSIGN_OR_RETURN(tokens.array_, ParseArray(index, data));
  const auto sequences = ReadAt<uint64_t>(index, 18);
  const auto entries = ReadAt<uint64_t>(index, 26);
  const uint64_t size = kHeaderBytes + 12 * sequences + 8 * entries;
  if (sequences > index.size() || entries > index.size() ||
      size != index.size()) {
    return Failure(
        "the .idx does not have the size that its header gives; it is cut "
        "short, or multimodal");
  }
  tokens.sequences_ = sequences;
  tokens.entries_ = entries;
  RETURN_IF_ERROR(tokens.CheckSequences());
  RETURN_IF_ERROR(tokens.CheckDocuments());
  return tokens;
}

absl::Status IndexedTokens::CheckSequences() const {
  int64_t end = 0;
  for (int64_t sequence = 0; sequence < sequences_; ++sequence) {
    if (Length(sequence) < 0 || Offset(sequence) != end) {
      return Failure("the .idx is inconsistent at sequence ", sequence);
    }
    end += Length(sequence) * array_.width;
  }
  if (end == std::ssize(array_.bytes)) return absl::OkStatus();
  return Failure("the .bin has ", array_.bytes.size(),
                 " bytes, and the .idx describes ", end);
}

absl::Status IndexedTokens::CheckDocuments() {
  int64_t previous = 0;
  for (int64_t entry = 0; entry < entries_; ++entry) {
    const int64_t first = FirstSequence(entry);
    if (first < previous || first > (entry == 0 ? 0 : sequences_)) {
      return Failure("the .idx is inconsistent at document ", entry);
    }
    previous = first;
  }
  by_sequence_ = entries_ == 0 || previous < sequences_;
  return absl::OkStatus();
}

std::vector<int64_t> IndexedTokens::Document(int64_t document) const {
  const int64_t start = DocumentStart(document);
  std::vector<int64_t> ids(DocumentStart(document + 1) - start);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = array_[start + i];
  return ids;
}

int64_t IndexedTokens::Length(int64_t sequence) const {
  return ReadAt<int32_t>(index_, kHeaderBytes + 4 * sequence);
}

int64_t IndexedTokens::Offset(int64_t sequence) const {
  if (sequence == sequences_) return array_.bytes.size();
  return ReadAt<int64_t>(index_, kHeaderBytes + 4 * sequences_ + 8 * sequence);
}

int64_t IndexedTokens::FirstSequence(int64_t document) const {
  if (by_sequence_) return document;
  return ReadAt<int64_t>(index_, kHeaderBytes + 12 * sequences_ + 8 * document);
}

}  // namespace traind
