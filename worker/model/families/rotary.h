// Reads the options of rotary position embeddings.
#ifndef WORKER_MODEL_FAMILIES_ROTARY_H_
#define WORKER_MODEL_FAMILIES_ROTARY_H_

#include <optional>
#include <string>
#include <vector>

#include "worker/model/config/architecture.h"
#include "worker/model/config/config_reader.h"

namespace traind {

// Returns the key of the object that holds the options. Transformers 4 has
// `rope_theta` beside `rope_scaling`, and 5 has all in `rope_parameters`.
std::string RopeKey(ConfigReader& config);

struct RopeOptions {
  // Serves if the object has no `rope_theta`.
  double theta;
  // Is the part of each head that is rotated, unless the object gives that.
  // Without it, the family rotates only whole heads.
  std::optional<double> share;
  // Names the object. If it is empty, RopeKey does.
  std::string key;
  // Is true if the types `su` and `yarn` stand for `longrope`, as in Phi-3.
  bool only_longrope = false;
};

// Adds a rope to a model whose first layer is attention, and whose
// `max_position_embeddings` is known. A key of the object that neither this nor
// the caller has asked for is a fault.
void AddRope(ConfigReader& config, const RopeOptions& options,
             Architecture& model);

// Gives the layers that slide a rope of their own, which `rope_scaling` leaves
// alone. Each theta serves if the options of its layer type have none.
void AddRopesByLayerType(ConfigReader& config, double full_theta,
                         double sliding_theta, const std::vector<bool>& slides,
                         Architecture& model);

}  // namespace traind

#endif  // WORKER_MODEL_FAMILIES_ROTARY_H_
