// Traces offsets in a changed text back to the text that it was made from.
#ifndef WORKER_TOKENIZER_EDITS_H_
#define WORKER_TOKENIZER_EDITS_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

namespace traind {

// Says that `removed` bytes at the offset `at` of the original text became
// `inserted` bytes.
struct Edit {
  size_t at, removed, inserted;
};

// Holds the edits of one pass over a text, from its start to its end.
using Edits = std::vector<Edit>;

// Appends the edits by which each `from` in `text` becomes `to`.
inline void NoteReplacements(std::string_view text, std::string_view from,
                             std::string_view to, Edits& edits) {
  if (from.empty()) return;
  for (size_t at = text.find(from); at != text.npos;
       at = text.find(from, at + from.size()))
    edits.push_back({at, from.size(), to.size()});
}

// Turns sorted offsets in the edited text into offsets in the original. One
// that lies inside an insertion goes to the start of what that replaced.
inline void UndoEdits(const Edits& edits, std::span<size_t> offsets) {
  auto next = edits.begin();
  // These count the bytes of the edits before `next`.
  size_t removed = 0, inserted = 0;
  for (size_t& offset : offsets) {
    const auto original = [&] { return offset + removed - inserted; };
    for (; next != edits.end() && original() > next->at &&
           original() >= next->at + next->inserted;
         ++next) {
      removed += next->removed;
      inserted += next->inserted;
    }
    offset =
        next != edits.end() && original() > next->at ? next->at : original();
  }
}

}  // namespace traind

#endif  // WORKER_TOKENIZER_EDITS_H_
