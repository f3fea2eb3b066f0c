// Says how llama.cpp runs each family of models.
#ifndef WORKER_EXPORT_GGUF_FAMILY_H_
#define WORKER_EXPORT_GGUF_FAMILY_H_

#include <cstdint>
#include <string_view>

#include "common/base/status.h"

namespace traind::gguf {

// Lists what llama.cpp's code for an architecture does, beyond plain Llama.
enum Feature : uint32_t {
  // A rotation takes neighbouring values of a head, and not its two halves.
  kPairsNeighbours = 1 << 0,
  // Any frequencies can be given as `rope_freqs`.
  kAnyRope = 1 << 1,
  kLinearRope = 1 << 2,
  kYarn = 1 << 3,
  kLongRope = 1 << 4,
  // The frequencies are divided among time, height and width.
  kRopeSections = 1 << 5,
  // Each fourth layer has no rotary positions.
  kSkipsRope = 1 << 6,
  // The layers slide, except for each last one of a period.
  kWindows = 1 << 7,
  kQkvBias = 1 << 8,
  kOutBias = 1 << 9,
  kMlpBias = 1 << 10,
  // The biases of attention must be there.
  kNeedsBias = 1 << 11,
  // The heads together must be as wide as the model.
  kSquareAttention = 1 << 12,
  // The file must have a head, even if it is tied.
  kNeedsHead = 1 << 13,
  kGelu = 1 << 14,
};

struct Family {
  bool Has(Feature feature) const { return (features & feature) != 0; }

  // These are Transformers' name and llama.cpp's.
  std::string_view model_type, architecture;
  uint32_t features = 0;
  // Is the `rope_theta` of a config that has none.
  double theta = 1e4;
};

absl::StatusOr<Family> FindFamily(std::string_view model_type);

// Returns the error for something that llama.cpp would run wrongly. `what`
// names the key or the component.
template <typename... Parts>
absl::Status Refusal(std::string_view what, const Parts&... reason) {
  return BadSpec("cannot export to GGUF: ", what, ": ", reason...);
}

}  // namespace traind::gguf

#endif  // WORKER_EXPORT_GGUF_FAMILY_H_
