// Defines the order in which a source's samples are drawn, and selects the
// samples that a range of draws covered.
#ifndef WORKER_DATA_SELECTION_H_
#define WORKER_DATA_SELECTION_H_

#include <cstdint>
#include <optional>
#include "traind/v1/checkpoint.pb.h"
#include "worker/data/source.h"

namespace traind {

using Selection = v1::SeenSource::Selection;

// Maps draws to samples. Each pass over a source has every sample exactly once.
struct Order {
  int64_t SampleOf(int64_t draw, int64_t size, uint64_t content_hash) const;

  bool shuffle = false;
  uint64_t seed = 0;
};

// If the selection includes a complete pass over the source's `size` samples,
// narrows it to that pass. The other draws would only repeat samples.
void DropRepeats(int64_t size, Selection& selection);

// Returns the samples of `source` that the selection describes. Returns nothing
// if no sample has a trained token within the selection's `max_seq_len`.
std::optional<Source> Select(const Source& source, const Selection& selection);

}  // namespace traind

#endif  // WORKER_DATA_SELECTION_H_
