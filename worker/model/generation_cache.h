#ifndef MODEL_GENERATION_CACHE_H_
#define MODEL_GENERATION_CACHE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

namespace traind {

// What the model remembers of the sequences that it generates. Each sequence
// has a slot of its own.
struct GenerationCache {
  // No sequence may grow beyond `most_tokens`.
  GenerationCache(int slots, int64_t most_tokens)
      : lengths(slots), most_tokens(most_tokens) {}

  // Counts the tokens that each slot holds. A 0 frees a slot for a new
  // sequence.
  std::vector<int64_t> lengths;
  int64_t most_tokens;
  // Holds one tensor for each layer, whose token mixer decides what is in it.
  // It is undefined at first.
  std::vector<at::Tensor> layers;
};

// Is a whole sequence so far. Its slot is either free, or holds all of its
// tokens but the last.
struct CachedSequence {
  int slot;
  std::span<const int32_t> tokens;
};

// Says how the segments of one pass lie in a cache.
struct CacheUse {
  // Is null unless the pass generates.
  GenerationCache* cache = nullptr;
  // Holds each segment's slot.
  std::vector<int64_t> slots;
  // The first `fresh` segments are whole sequences. Each later one is a single
  // token that follows those in its slot.
  int64_t fresh = 0;
  // Is the length of the longest sequence after the pass.
  int64_t longest = 0;
  // Holds each token's slot, on the device.
  at::Tensor slots_of_tokens;
};

}  // namespace traind

#endif  // MODEL_GENERATION_CACHE_H_
