#include "worker/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/str_replace.h"
#include "worker/hub/json_file.h"
#include "worker/tokenizer/characters.h"

namespace traind {
namespace {

absl::Status Compose(std::string& text) {
  // Nothing below U+0300, whose first byte is 0xCC, changes or combines.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0xCC; })) {
    return absl::OkStatus();
  }
  uint8_t* composed = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const uint8_t*>(text.data()), text.size(), &composed,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (size < 0) return Failure("cannot normalise: ", utf8proc_errmsg(size));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  text.assign(reinterpret_cast<char*>(composed), size);
  return absl::OkStatus();
}

// Returns the offset of the first character after `at` that is no combining
// mark, or the text's size.
size_t NextStarter(std::string_view text, size_t at) {
  at = EndOfCharacter(text, at);
  while (at < text.size() &&
         utf8proc_get_property(CodeAt(text, at))->combining_class != 0)
    at = EndOfCharacter(text, at);
  return at;
}

// Returns the shortest edit at `at` whose result `composed` starts with.
absl::StatusOr<Edit> CompositionAt(std::string_view text, size_t at,
                                   std::string_view composed) {
  // Three starters make a Hangul syllable. Past those, the steps grow, so that
  // no text takes quadratic time.
  constexpr size_t kSyllableBytes = 9;
  size_t end = NextStarter(text, at);
  while (end < text.size()) {
    std::string part(text.substr(at, end - at));
    RETURN_IF_ERROR(Compose(part));
    if (composed.starts_with(part)) return Edit{at, end - at, part.size()};
    const size_t skip = end - at > kSyllableBytes ? end - at : 0;
    end = NextStarter(text, std::min(end + skip, text.size() - 1));
  }
  return Edit{at, text.size() - at, composed.size()};
}

absl::Status NoteCompositions(std::string_view text, std::string_view composed,
                              Edits& edits) {
  size_t done = 0;
  while (true) {
    const size_t differs =
        std::ranges::mismatch(text.substr(done), composed).in1 - text.begin();
    if (differs == text.size()) return absl::OkStatus();
    const size_t at = StartOfCharacter(text, differs);
    composed.remove_prefix(at - done);
    ASSIGN_OR_RETURN(const Edit edit, CompositionAt(text, at, composed));
    edits.push_back(edit);
    composed.remove_prefix(edit.inserted);
    done = at + edit.removed;
  }
}

}  // namespace

absl::Status Normalizer::Read(const Json& normalizer) {
  if (normalizer.is_null()) return absl::OkStatus();
  const Json& type = normalizer.at("type");
  if (type == "Sequence") {
    for (const Json& part : normalizer.at("normalizers")) {
      RETURN_IF_ERROR(Read(part));
    }
  } else if (type == "NFC") {
    steps_.push_back({Step::Kind::kNfc});
  } else if (type == "Prepend") {
    steps_.push_back({Step::Kind::kPrepend, "", normalizer.at("prepend")});
  } else if (type == "Replace" && normalizer.at("pattern").contains("String")) {
    steps_.push_back({Step::Kind::kReplace,
                      normalizer.at("pattern").at("String"),
                      normalizer.at("content")});
  } else {
    return Failure("the normalizer ", type.dump(), " is not supported");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Normalizer::Apply(
    std::string_view text, bool continues, std::vector<Edits>* passes) const {
  std::string result(text);
  const bool traced = passes != nullptr;
  for (const Step& step : steps_) {
    Edits edits;
    if (step.kind == Step::Kind::kNfc) {
      const std::string before = traced ? result : "";
      RETURN_IF_ERROR(Compose(result));
      if (traced && result != before)
        RETURN_IF_ERROR(NoteCompositions(before, result, edits));
    } else if (step.kind == Step::Kind::kReplace) {
      if (traced) NoteReplacements(result, step.from, step.to, edits);
      absl::StrReplaceAll({{step.from, step.to}}, &result);
    } else if (!continues && !result.empty()) {
      if (traced) edits.push_back({0, 0, step.to.size()});
      result.insert(0, step.to);
    }
    if (!edits.empty()) passes->push_back(std::move(edits));
  }
  return result;
}

}  // namespace traind
