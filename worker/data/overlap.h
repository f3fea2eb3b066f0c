#ifndef WORKER_DATA_OVERLAP_H_
#define WORKER_DATA_OVERLAP_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "worker/data/source.h"

namespace traind {

// Finds the held-out samples that other samples repeat. A sample whose lengths
// no held-out one has costs no read of its tokens, and most others cost a few.
class OverlapFinder {
 public:
  enum class Kind {
    // The tokens are the same. For windows, those of one text suffice.
    kCopy,
    // The tokens are the same up to the last answer.
    kSamePrompt,
  };

  struct Match {
    Kind kind;
    // These are the index of the match's source among those that were named to
    // Compare, and the places of both as "FILE:LINE".
    int source;
    std::string held_out_place, other_place;
  };

  struct Findings {
    // Counts the samples that an evaluation reads.
    int64_t samples = 0;
    // Maps each of them that has a match to the first of the closest kind. Only
    // the first few of each kind have places.
    std::map<int64_t, Match> matches;
  };

  // Takes the first `max_tokens` of each set, as an evaluation does. The sets
  // must outlive the finder.
  OverlapFinder(std::vector<const Source*> sets, int64_t max_tokens);

  // `id` is the caller's number for `source`.
  void Compare(const Source& source, int id, int64_t sample);

  // Has an entry for each set.
  const std::vector<Findings>& findings() const { return findings_; }

 private:
  // Is a sample, or a text that starts in a window.
  struct Piece {
    Source::Range range;
    // Counts the tokens before the first answer. It is 0 for a text.
    int64_t prompt;
    // Is the index of the document in which it starts.
    int64_t document;
  };

  struct Entry {
    int set;
    int64_t sample;
    Piece piece;
  };

  // Holds the pieces that have the same tokens.
  struct Group {
    std::vector<Entry> entries;
    bool matched = false;
  };

  // Indexes the held-out pieces for one kind of match, from the cheapest test
  // to the exact one.
  struct Index {
    absl::flat_hash_set<int64_t> lengths;
    absl::flat_hash_set<uint64_t> sketches;
    absl::flat_hash_map<uint64_t, Group> groups;
  };

  static void ListPieces(const Source& source, int64_t sample,
                         std::vector<Piece>& pieces);
  void Note(Kind kind, Group& group, const Source& source, int id,
            const Piece& piece);

  const std::vector<const Source*> sets_;
  std::vector<Findings> findings_;
  Index copies_, prompts_;
  // Counts the matches that have places, by set and kind.
  std::map<std::pair<int, Kind>, int> placed_;
  std::vector<Piece> pieces_;
};

}  // namespace traind

#endif  // WORKER_DATA_OVERLAP_H_
