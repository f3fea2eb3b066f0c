#include "worker/data/overlap.h"

#include <algorithm>
#include <span>

#include "worker/data/permutation.h"

namespace traind {
namespace {

using Range = Source::Range;

// A shorter text, such as a heading, may well come twice by chance.
constexpr int64_t kLeastTextTokens = 16;
// Longer pieces count as equal if they have the same length and this start.
constexpr int64_t kMostHashedTokens = 1 << 16;
constexpr int kSketchedTokens = 8;
constexpr int kPlaces = 3;

uint32_t IdAt(const Shard& shard, int64_t index) {
  return shard.Token(index) & ~kUntrainedBit;
}

// Hashes a few tokens. A template or a system prompt makes the starts of all
// samples alike, so they come from the second half.
uint64_t Sketch(const Shard& shard, Range range) {
  uint64_t hash = range.size;
  for (int i = 0; i < kSketchedTokens; ++i) {
    const int64_t back = range.size * i / (2 * kSketchedTokens);
    hash = CombineKeys(hash, IdAt(shard, range.begin + range.size - 1 - back));
  }
  return hash;
}

uint64_t Hash(const Shard& shard, Range range) {
  uint64_t hash = range.size;
  for (int64_t i = 0; i < std::min(range.size, kMostHashedTokens); ++i) {
    hash = (hash ^ IdAt(shard, range.begin + i)) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

// Many conversations start with the same greeting, so a prompt reaches up to
// the last answer.
Range BeforeLastAnswer(const Shard& shard, Range range) {
  const auto is_trained = [&](int64_t i) {
    return (shard.Token(range.begin + i) & kUntrainedBit) == 0;
  };
  int64_t size = range.size;
  while (size > 0 && !is_trained(size - 1)) --size;
  while (size > 0 && is_trained(size - 1)) --size;
  return {range.begin, size};
}

}  // namespace

void OverlapFinder::ListPieces(const Source& source, int64_t sample,
                               std::vector<Piece>& pieces) {
  pieces.clear();
  const Shard& shard = source.shard();
  const std::span<const ShardDocument> documents = shard.documents();
  Range range = source.RangeOf(sample);
  if (!source.windows()) {
    int64_t document = source.IndexInFile(sample);
    if (shard.footer().kind == ShardKind::kPreferences)
      document = 2 * document + (range.size == 0 ? 1 : 0);
    if (range.size == 0) range = source.RejectedRangeOf(sample);
    const int64_t prompt = documents[document].first_trained;
    pieces.push_back(
        {range, prompt > 1 && prompt < range.size ? prompt : 0, document});
    return;
  }
  int64_t document = std::ranges::upper_bound(documents, range.begin, {},
                                              &ShardDocument::end) -
                     documents.begin();
  if (range.size >= kLeastTextTokens) pieces.push_back({range, 0, document});
  // The same text lies elsewhere in the windows of another file.
  for (; document < std::ssize(documents); ++document) {
    const int64_t begin = shard.DocumentStart(document);
    if (begin >= range.begin + range.size) break;
    const int64_t size = documents[document].end - begin;
    if (begin >= range.begin && size >= kLeastTextTokens)
      pieces.push_back({{begin, size}, 0, document});
  }
}

OverlapFinder::OverlapFinder(std::vector<const Source*> sets,
                             int64_t max_tokens)
    : sets_(std::move(sets)), findings_(sets_.size()) {
  for (int set = 0; set < std::ssize(sets_); ++set) {
    const Source& source = *sets_[set];
    const Shard& shard = source.shard();
    int64_t& sample = findings_[set].samples;
    for (int64_t tokens = 0; sample < source.size() && tokens < max_tokens;
         tokens += source.Length(sample++)) {
      ListPieces(source, sample, pieces_);
      for (const Piece& piece : pieces_) {
        const auto add = [&](Index& index, Range sketched, Range hashed) {
          index.lengths.insert(sketched.size);
          index.sketches.insert(Sketch(shard, sketched));
          index.groups[Hash(shard, hashed)].entries.push_back(
              {set, sample, piece});
        };
        add(copies_, piece.range, piece.range);
        if (piece.prompt == 0) continue;
        add(prompts_, {piece.range.begin, piece.prompt},
            BeforeLastAnswer(shard, piece.range));
      }
    }
  }
}

void OverlapFinder::Compare(const Source& source, int id, int64_t sample) {
  const Shard& shard = source.shard();
  ListPieces(source, sample, pieces_);
  for (const Piece& piece : pieces_) {
    const auto may_match = [&](const Index& index, Range range) {
      return index.lengths.contains(range.size) &&
             index.sketches.contains(Sketch(shard, range));
    };
    const auto look_up = [&](Kind kind, Index& index, Range range) {
      const auto found = index.groups.find(Hash(shard, range));
      if (found != index.groups.end())
        Note(kind, found->second, source, id, piece);
    };
    if (may_match(copies_, piece.range))
      look_up(Kind::kCopy, copies_, piece.range);
    if (may_match(prompts_, {piece.range.begin, piece.prompt})) {
      look_up(Kind::kSamePrompt, prompts_,
              BeforeLastAnswer(shard, piece.range));
    }
  }
}

void OverlapFinder::Note(Kind kind, Group& group, const Source& source, int id,
                         const Piece& piece) {
  if (std::exchange(group.matched, true)) return;
  const auto place = [](const Source& of, const Piece& part) {
    return of.shard().documents()[part.document].origin.In(of.files());
  };
  for (const Entry& entry : group.entries) {
    const auto [known, is_new] =
        findings_[entry.set].matches.try_emplace(entry.sample);
    Match& match = known->second;
    if (!is_new && match.kind <= kind) continue;
    if (!match.other_place.empty()) --placed_[{entry.set, match.kind}];
    match = {kind, id};
    int& placed = placed_[{entry.set, kind}];
    if (placed == kPlaces) continue;
    ++placed;
    match.held_out_place = place(*sets_[entry.set], entry.piece);
    match.other_place = place(source, piece);
  }
}

}  // namespace traind
