#ifndef WORKER_DATA_TEMPLATES_MARKERS_H_
#define WORKER_DATA_TEMPLATES_MARKERS_H_

#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "worker/tokenizer/tokenizer.h"

namespace traind {

// Returns the markers in a template's own text, as parts of `text`. A marker is
// an added token, or a word in angle or square brackets such as [INST], which
// need not be a token.
inline std::vector<std::string_view> MarkersIn(std::string_view text,
                                               const Tokenizer& tokenizer) {
  constexpr size_t kLongest = 64;
  std::vector<std::string_view> markers;
  while (!text.empty()) {
    const std::string_view near = text.substr(0, kLongest);
    std::string_view marker = tokenizer.FirstAddedToken(near);
    // Some tokenizers have added tokens for runs of spaces and line ends.
    if (marker.data() != near.data() ||
        absl::StripAsciiWhitespace(marker).empty())
      marker = {};
    const size_t end = near.find_first_of("<>[]{}\" \n", 1);
    if (marker.empty() && end != std::string_view::npos && end > 1 &&
        near[end] == (near[0] == '<'   ? '>'
                      : near[0] == '[' ? ']'
                                       : '\0')) {
      marker = near.substr(0, end + 1);
    }
    if (!marker.empty()) markers.push_back(marker);
    text.remove_prefix(marker.empty() ? 1 : marker.size());
  }
  return markers;
}

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_MARKERS_H_
