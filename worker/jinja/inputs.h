// Finds what a template reads from outside, without running it.
#ifndef WORKER_JINJA_INPUTS_H_
#define WORKER_JINJA_INPUTS_H_

#include <string>
#include <string_view>
#include <vector>

namespace traind::jinja {

struct Tree;

struct Input {
  std::string name;
  // Is true if the template looks into the value as a list or a dict.
  bool is_container = false;
};

struct Inputs {
  // Has each name once. It may have a variable that only some branches set.
  std::vector<Input> named;
  // Is true if the template may read any entry of the mapping.
  bool whole_mapping = false;
};

// Returns the variables that the template reads before it sets them, and the
// entries that it takes by name from the variable `mapping`.
Inputs FindInputs(const Tree& tree, std::string_view mapping);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_INPUTS_H_
