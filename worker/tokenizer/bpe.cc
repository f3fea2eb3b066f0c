#include "worker/tokenizer/bpe.h"

#include <functional>
#include <optional>
#include <queue>
#include <tuple>

#include "absl/strings/str_split.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

constexpr size_t kMaxKnownWords = 200000;
constexpr size_t kMaxKnownWordBytes = 64;

// Printable Latin-1 stands for itself; other bytes are numbered from U+0100.
int CodePointFor(int byte) {
  if (byte <= 0x20) return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + byte - 0x7F;
  return byte == 0xAD ? 0x143 : byte;
}

// The bytes that a token stands for; nothing if it is not made of ByteSymbols.
std::optional<std::string> BytesOf(std::string_view token) {
  static const auto* const kBytes = [] {
    auto* bytes = new absl::flat_hash_map<std::string, char>();
    for (int byte = 0; byte < 256; ++byte) (*bytes)[ByteSymbol(byte)] = byte;
    return bytes;
  }();
  std::string bytes;
  while (!token.empty()) {
    const auto found = kBytes->find(token.substr(0, token[0] & 0x80 ? 2 : 1));
    if (found == kBytes->end()) return std::nullopt;
    bytes += found->second;
    token.remove_prefix(found->first.size());
  }
  return bytes;
}

}  // namespace

std::string ByteSymbol(uint8_t byte) {
  const int code = CodePointFor(byte);
  if (code < 0x80) return {static_cast<char>(code)};
  return {static_cast<char>(0xC0 | code >> 6),
          static_cast<char>(0x80 | (code & 0x3F))};
}

absl::StatusOr<Bpe> Bpe::FromJson(const Json& model) {
  if (const Json& type = Member(model, "type");
      !type.is_null() && type != "BPE") {
    return Failure("the model type ", type.dump(), " is not supported");
  }
  for (const char* option : {"dropout", "continuing_subword_prefix",
                             "end_of_word_suffix", "byte_fallback"}) {
    const Json& value = Member(model, option);
    if (!value.is_null() && value != Json("") && value != false && value != 0) {
      return Failure("the BPE option '", option, "' is not supported");
    }
  }
  Bpe bpe;
  bpe.whole_words_first_ = Member(model, "ignore_merges") == true;
  for (const auto& [token, id] : model.at("vocab").items()) {
    if (const auto bytes = BytesOf(token)) bpe.vocabulary_[*bytes] = id;
  }
  const auto find = [&](const std::optional<std::string>& bytes) {
    const auto found = bpe.vocabulary_.find(bytes.value_or(""));
    return found == bpe.vocabulary_.end() ? -1 : found->second;
  };
  for (int byte = 0; byte < 256; ++byte) {
    bpe.byte_ids_[byte] = find(std::string(1, byte));
    if (bpe.byte_ids_[byte] < 0 && !Member(model, "unk_token").is_null()) {
      return Failure("the BPE option 'unk_token' is not supported");
    }
  }
  int32_t rank = 0;
  for (const Json& merge : model.at("merges")) {
    std::pair<std::string, std::string> pair;
    if (merge.is_string()) {
      pair = absl::StrSplit(merge.get<std::string>(), ' ');
    } else {
      merge.get_to(pair);
    }
    const int32_t left = find(BytesOf(pair.first));
    const int32_t right = find(BytesOf(pair.second));
    const int32_t merged = find(BytesOf(pair.first + pair.second));
    if (left < 0 || right < 0 || merged < 0) {
      return Failure("the merge ", merge.dump(), " is not in the vocabulary");
    }
    bpe.merges_[{left, right}] = {rank++, merged};
  }
  return bpe;
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& ids) {
  if (whole_words_first_) {
    if (const auto whole = vocabulary_.find(word); whole != vocabulary_.end()) {
      return ids.push_back(whole->second);
    }
  }
  if (word.size() > kMaxKnownWordBytes) return MergeBytes(word, ids);
  if (known_words_.size() >= kMaxKnownWords) known_words_.clear();
  const auto [known, is_new] = known_words_.try_emplace(word);
  if (is_new) MergeBytes(word, known->second);
  ids.insert(ids.end(), known->second.begin(), known->second.end());
}

void Bpe::MergeBytes(std::string_view word, std::vector<int32_t>& ids) const {
  // A linked list; a symbol that was merged into its left neighbour has id -1.
  struct Symbol {
    int32_t id, previous, next;
  };
  std::vector<Symbol> symbols;
  for (const uint8_t byte : word) {
    const int32_t at = symbols.size();
    // Hugging Face's tokenizers also leave out a byte that has no token.
    if (byte_ids_[byte] >= 0)
      symbols.push_back({byte_ids_[byte], at - 1, at + 1});
  }
  const int32_t count = symbols.size();
  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left].next == count) return nullptr;
    const auto found =
        merges_.find({symbols[left].id, symbols[symbols[left].next].id});
    return found == merges_.end() ? nullptr : &found->second;
  };

  // Lowest rank first, then leftmost. Entries that went stale are passed over.
  using Candidate = std::pair<int32_t, int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
  };
  for (int32_t left = 0; left < count; ++left) offer(left);
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    Symbol& right = symbols[symbols[left].next];
    right.id = -1;
    symbols[left].id = merge->id;
    symbols[left].next = right.next;
    if (right.next < count) symbols[right.next].previous = left;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int32_t at = 0; at < count; at = symbols[at].next) {
    ids.push_back(symbols[at].id);
  }
}

}  // namespace traind
