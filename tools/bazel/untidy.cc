// Breaks rules of clang-tidy on purpose, in the places that tools/lint.sh
// names.
#include "tools/bazel/untidy.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

struct in_source {};

// Only a library's template instantiates this lambda.
bool MovesTwice(std::vector<std::string> words) {
  return std::ranges::any_of(words, [](auto in_lambda) {
    const std::string moved = std::move(in_lambda);
    return in_lambda == moved;
  });
}
