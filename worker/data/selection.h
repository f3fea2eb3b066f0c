// The order in which a source is drawn from, and what a run of draws holds.
#ifndef WORKER_DATA_SELECTION_H_
#define WORKER_DATA_SELECTION_H_

#include <cstdint>
#include <optional>
#include "traind/v1/checkpoint.pb.h"
#include "worker/data/source.h"

namespace traind {

using Selection = v1::SeenSource::Selection;

// Each pass over a source has every sample once.
struct Order {
  int64_t SampleOf(int64_t draw, int64_t size, uint64_t content_hash) const;

  bool shuffle = false;
  uint64_t seed = 0;
};

// Narrows the selection to one pass over `size` samples if it holds a whole
// one, as its other draws then add no sample.
void DropRepeats(int64_t size, Selection& selection);

// None if the source has no sample of that length.
std::optional<Source> Select(const Source& source, const Selection& selection);

}  // namespace traind

#endif  // WORKER_DATA_SELECTION_H_
