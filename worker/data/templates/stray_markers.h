#ifndef WORKER_DATA_TEMPLATES_STRAY_MARKERS_H_
#define WORKER_DATA_TEMPLATES_STRAY_MARKERS_H_

#include <string>
#include <string_view>
#include <vector>

#include "worker/data/templates/chat_template.h"

namespace traind {

// Deals with conversations whose texts already have what the template is about
// to add, such as a prompt in [INST] tags or an answer with its stop token. It
// is thread-safe.
class StrayMarkers {
 public:
  StrayMarkers(const ChatTemplate& chosen, const ModelTokenizer& model);

  // Removes the start token from the prompts, the template's wrapping from the
  // user's turns, and the stop token from the end of the answers. Appends a
  // warning for each removal, and for each marker of a template that stays. The
  // warnings are worded to follow the name of a data file.
  void Remove(Record& chat, std::vector<std::string>& warnings) const;

 private:
  // Returns the first marker of a template in `text`, or nothing.
  std::string_view FindMarker(std::string_view text) const;
  std::string_view Unwrap(std::string_view prompt) const;

  // These hold the texts of the start token, and of the stop and end tokens.
  std::vector<std::string> starts_, ends_;
  // These hold what the template writes before and after a user's turn, cut at
  // each marker, with the longest first.
  std::vector<std::string> openings_, closings_;
  std::vector<std::string> markers_;
};

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_STRAY_MARKERS_H_
