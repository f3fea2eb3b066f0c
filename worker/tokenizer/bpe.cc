#include "worker/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/characters.h"
#include "worker/tokenizer/token_id.h"

namespace traind {
namespace {

constexpr size_t kMaxKnownWords = 100000;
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

// Returns the position where a kMetaspace first follows other text, or npos.
size_t EndOfFirstWord(std::string_view text) {
  size_t start = 0;
  while (text.substr(start).starts_with(kMetaspace)) start += kMetaspace.size();
  return text.find(kMetaspace, start);
}

std::string FallbackToken(uint8_t byte) {
  return absl::StrFormat("<0x%02X>", byte);
}

}  // namespace

std::string ByteSymbol(uint8_t byte) {
  const int code = CodePointFor(byte);
  if (code < 0x80) return {static_cast<char>(code)};
  return {static_cast<char>(0xC0 | code >> 6),
          static_cast<char>(0x80 | (code & 0x3F))};
}

absl::StatusOr<Bpe> Bpe::FromJson(const Json& model, bool byte_level) {
  if (const Json& type = Member(model, "type");
      !type.is_null() && type != "BPE") {
    return Failure("the model type ", type.dump(), " is not supported");
  }
  for (const char* option :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = Member(model, option);
    if (!value.is_null() && value != Json("") && value != 0) {
      return Failure("the BPE option '", option, "' is not supported");
    }
  }
  Bpe bpe;
  bpe.byte_level_ = byte_level;
  bpe.whole_words_first_ = Member(model, "ignore_merges") == true;
  bpe.fuse_unknown_ = Member(model, "fuse_unk") == true;
  RETURN_IF_ERROR(bpe.ReadVocabulary(model));
  RETURN_IF_ERROR(bpe.ReadMerges(model.at("merges")));
  return bpe;
}

int32_t Bpe::Find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? -1 : found->second;
}

std::optional<int32_t> Bpe::IdOfName(std::string_view name) const {
  const auto found = unreachable_.find(name);
  const int32_t id = found != unreachable_.end() ? found->second
                     : byte_level_ ? Find(BytesOf(name).value_or(""))
                                   : Find(name);
  return id >= 0 ? std::optional(id) : std::nullopt;
}

absl::Status Bpe::ReadVocabulary(const Json& model) {
  words_are_apart_ = !byte_level_ && !whole_words_first_;
  for (const auto& [token, value] : model.at("vocab").items()) {
    const int32_t id = TokenIdOf(value);
    const std::optional<std::string> key = byte_level_ ? BytesOf(token) : token;
    (key ? vocabulary_[*key] : unreachable_[token]) = id;
    words_are_apart_ &= EndOfFirstWord(token) == std::string::npos;
    if (id >= size()) widths_.resize(id + 1);
    if (id >= 0 && key) widths_[id] = key->size();
  }
  words_are_apart_ &= Find(kMetaspace) >= 0;
  const bool falls_back = Member(model, "byte_fallback") == true;
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = byte_level_  ? Find(std::string(1, byte))
                      : falls_back ? Find(FallbackToken(byte))
                                   : -1;
    if (byte_ids_[byte] >= 0) widths_[byte_ids_[byte]] = 1;
  }
  const bool has_all_bytes = std::ranges::count(byte_ids_, -1) == 0;
  if (falls_back && !has_all_bytes) {
    return Failure(
        "the BPE option 'byte_fallback' needs a token for every byte");
  }
  const Json& unknown = Member(model, "unk_token");
  if (unknown.is_null() || has_all_bytes) return absl::OkStatus();
  unknown_id_ = Find(unknown.get<std::string>());
  if (unknown_id_ >= 0) return absl::OkStatus();
  return Failure("the unk_token ", unknown.dump(), " is not in the vocabulary");
}

absl::Status Bpe::ReadMerges(const Json& merges) {
  const auto find = [&](const std::string& token) {
    return Find(byte_level_ ? BytesOf(token).value_or("") : token);
  };
  int32_t rank = 0;
  for (const Json& merge : merges) {
    std::pair<std::string, std::string> pair;
    if (merge.is_string()) {
      pair = absl::StrSplit(merge.get<std::string>(), ' ');
    } else {
      merge.get_to(pair);
    }
    const int32_t left = find(pair.first);
    const int32_t right = find(pair.second);
    const int32_t merged = find(pair.first + pair.second);
    if (left < 0 || right < 0 || merged < 0) {
      return Failure("the merge ", merge.dump(), " is not in the vocabulary");
    }
    merges_[{left, right}] = {rank++, merged};
  }
  return absl::OkStatus();
}

std::string Bpe::Spell(const std::string& token, int32_t id) const {
  if (byte_level_) return token;
  if (token.starts_with("<0x")) {
    const auto byte = std::ranges::find(byte_ids_, id) - byte_ids_.begin();
    if (byte < 256) return {static_cast<char>(byte)};
  }
  return absl::StrReplaceAll(token, {{kMetaspace, " "}});
}

void Bpe::Encode(std::string_view piece, WordCache& cache,
                 std::vector<int32_t>& ids, std::vector<size_t>* ends) const {
  for (size_t at = 0; at < piece.size();) {
    std::string_view word = piece.substr(at);
    if (words_are_apart_) word = word.substr(0, EndOfFirstWord(word));
    const size_t first = ids.size();
    EncodeWord(word, cache, ids);
    if (ends != nullptr)
      Measure(word, at, std::span(ids).subspan(first), *ends);
    at += word.size();
  }
}

void Bpe::Measure(std::string_view word, size_t start,
                  std::span<const int32_t> ids,
                  std::vector<size_t>& ends) const {
  if (ids.empty()) return;
  size_t width = 0;
  bool plain = true;
  for (const int32_t id : ids) {
    width += widths_[id];
    plain &= id != unknown_id_;
  }
  plain &= width == word.size();
  size_t at = 0;
  for (const int32_t id : ids.first(ids.size() - 1)) {
    at = plain ? at + widths_[id] : EndAmongUnknowns(word, at, id);
    ends.push_back(start + at);
  }
  ends.push_back(start + word.size());
}

size_t Bpe::EndAmongUnknowns(std::string_view word, size_t at,
                             int32_t id) const {
  const auto next = [&] {
    return byte_level_ ? at + 1 : EndOfCharacter(word, at);
  };
  const auto at_unknown = [&] {
    return at < word.size() && Find(word.substr(at, next() - at)) < 0;
  };
  if (id == unknown_id_ && at_unknown()) {
    at = next();
    while (fuse_unknown_ && at_unknown()) at = next();
    return at;
  }
  // Without an unknown token, such symbols were left out.
  for (size_t known = 0; known < widths_[id] && at < word.size(); at = next()) {
    if (!at_unknown()) known += next() - at;
  }
  return at;
}

void Bpe::EncodeWord(std::string_view word, WordCache& cache,
                     std::vector<int32_t>& ids) const {
  if (const auto known = cache.find(word); known != cache.end()) {
    for (const int32_t id : known->second) ids.push_back(id);
    return;
  }
  const size_t start = ids.size();
  if (const int32_t whole = whole_words_first_ ? Find(word) : -1; whole >= 0) {
    ids.push_back(whole);
  } else {
    MergeSymbols(word, ids);
  }
  if (word.size() > kMaxKnownWordBytes) return;
  if (cache.size() >= kMaxKnownWords) cache.clear();
  cache.try_emplace(word, ids.begin() + start, ids.end());
}

std::vector<int32_t> Bpe::FirstSymbols(std::string_view word) const {
  std::vector<int32_t> ids;
  bool after_unknown = false;
  for (size_t at = 0, size = 1; at < word.size(); at += size) {
    const uint8_t lead = word[at];
    size = byte_level_ ? 1 : std::max(1, std::countl_one(lead));
    const std::string_view symbol = word.substr(at, size);
    const int32_t id = byte_level_ ? byte_ids_[lead] : Find(symbol);
    if (id >= 0) {
      ids.push_back(id);
    } else if (byte_ids_[lead] >= 0) {
      for (const uint8_t byte : symbol) ids.push_back(byte_ids_[byte]);
    } else if (unknown_id_ >= 0 && !(after_unknown && fuse_unknown_)) {
      // Without that token, Hugging Face's tokenizers also leave it out.
      ids.push_back(unknown_id_);
    }
    after_unknown = id < 0;
  }
  return ids;
}

void Bpe::MergeSymbols(std::string_view word, std::vector<int32_t>& ids) const {
  // A linked list; a symbol that was merged into its left neighbour has id -1.
  struct Symbol {
    int32_t id, previous, next;
  };
  std::vector<Symbol> symbols;
  for (const int32_t id : FirstSymbols(word)) {
    const int32_t at = symbols.size();
    symbols.push_back({id, at - 1, at + 1});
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
