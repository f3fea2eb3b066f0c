// Parses the --grid flags of a sweep.
#ifndef CLIENT_SWEEP_GRID_H_
#define CLIENT_SWEEP_GRID_H_

#include <string>
#include <vector>

#include "common/base/status.h"

namespace traind {

inline constexpr int kMaxGridPoints = 256;

struct Setting {
  std::string key;
  // Is YAML, as the user wrote it.
  std::string value;
};

// Has one setting for each key of the grid, in the order of the flags.
using GridPoint = std::vector<Setting>;

// Returns every combination of the values, with the last key changing fastest.
// Each axis has the form KEY=V1,V2. A comma inside brackets, braces or quotes
// belongs to its value.
absl::StatusOr<std::vector<GridPoint>> ExpandGrid(
    const std::vector<std::string>& axes);

// Returns a text such as "learning_rate=1e-4 r=8". A key has only as many of
// its last parts as tell it from the others.
std::string Describe(const GridPoint& point);

}  // namespace traind

#endif  // CLIENT_SWEEP_GRID_H_
