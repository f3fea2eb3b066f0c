#include "worker/data/templates/stray_markers.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "worker/data/templates/jinja_text.h"
#include "worker/data/templates/markers.h"
#include "worker/data/templates/sample_chats.h"

namespace traind {
namespace {

// Data that was formatted for another model has one of these.
constexpr const char* kCommonMarkers[] = {
    "[INST]",        "<|im_start|>", "<|im_end|>",       "<|start_header_id|>",
    "<|eot_id|>",    "<|user|>",     "<|assistant|>",    "<start_of_turn>",
    "<end_of_turn>", "<｜User｜>",   "### Instruction:", "### Human:"};
// No wrapping is longer. It bounds the work on a hostile template.
constexpr size_t kLongestWrapping = 1024;

// Removes the first of `affixes` that `text` has, and the spaces beside it.
bool Consume(std::string_view& text, const std::vector<std::string>& affixes,
             bool at_end) {
  return std::ranges::any_of(affixes, [&](const std::string& affix) {
    std::string_view rest = Trim(text);
    if (!(at_end ? absl::ConsumeSuffix(&rest, affix)
                 : absl::ConsumePrefix(&rest, affix))) {
      return false;
    }
    text = Trim(rest);
    return true;
  });
}

}  // namespace

StrayMarkers::StrayMarkers(const ChatTemplate& chosen,
                           const ModelTokenizer& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  const auto add = [&](std::vector<std::string>& texts, int32_t id) {
    if (tokenizer.IsAdded(id)) texts.push_back(tokenizer.Decode({&id, 1}));
  };
  for (const int32_t id : tokenizer.start_ids()) add(starts_, id);
  for (const int32_t id : chosen.stop_tokens) add(ends_, id);
  add(ends_, model.end_token);
  // `plain` is the way to train on text that is formatted already.
  if (chosen.name == "plain") return;
  markers_.assign(std::begin(kCommonMarkers), std::end(kCommonMarkers));
  markers_.insert(markers_.end(), starts_.begin(), starts_.end());
  markers_.insert(markers_.end(), ends_.begin(), ends_.end());

  const std::string sample =
      chosen.encoder->Render(SampleChat("ua"), tokenizer).value_or("");
  const size_t question = sample.find(kSampleQuestion);
  const size_t answer = sample.find(kSampleAnswer);
  if (answer == std::string::npos || question > answer) return;
  const std::string_view whole = sample;
  std::string_view before = Trim(whole.substr(0, question));
  before.remove_prefix(before.size() -
                       std::min(before.size(), kLongestWrapping));
  const std::string_view after =
      Trim(
          whole.substr(0, answer).substr(question + sizeof kSampleQuestion - 1))
          .substr(0, kLongestWrapping);
  for (const std::string_view marker : MarkersIn(before, tokenizer))
    openings_.emplace_back(marker.data(), before.data() + before.size());
  for (const std::string_view marker : MarkersIn(after, tokenizer)) {
    closings_.emplace_back(after.data(), marker.data() + marker.size());
    if (closings_.size() == 1) markers_.emplace_back(marker);
    // The wrapping may end with a role, before the template's next marker.
    if (marker.data() != after.data())
      closings_.emplace_back(
          Trim(after.substr(0, marker.data() - after.data())));
  }
  if (!after.empty()) closings_.emplace_back(after);
  std::ranges::sort(closings_, std::greater(), &std::string::size);
}

std::string_view StrayMarkers::FindMarker(std::string_view text) const {
  for (const std::string& marker : markers_) {
    if (text.find(marker) != std::string_view::npos) return marker;
  }
  return {};
}

std::string_view StrayMarkers::Unwrap(std::string_view prompt) const {
  std::string_view inner = prompt;
  const bool wrapped = Consume(inner, openings_, /*at_end=*/false) &&
                       Consume(inner, closings_, /*at_end=*/true);
  return wrapped && FindMarker(inner).empty() ? inner : prompt;
}

void StrayMarkers::Remove(Record& chat,
                          std::vector<std::string>& warnings) const {
  for (Turn& turn : chat.turns) {
    const bool answers = turn.role == Turn::Role::kAssistant;
    std::string_view text = turn.content;
    while (!answers && Consume(text, starts_, /*at_end=*/false)) {
    }
    if (turn.role == Turn::Role::kUser) text = Unwrap(text);
    while (answers && Consume(text, ends_, /*at_end=*/true)) {
    }
    if (text.size() != turn.content.size() && !text.empty()) {
      warnings.emplace_back(
          answers ? "has answers that end with the stop token or the end token "
                    "already; each gets the stop token only once"
                  : "has prompts with the start token or the chat template's "
                    "markers already; each gets them only once");
      turn.content = std::string(text);
      // A template would get the parts, which still have the markers.
      if (absl::StrContains(turn.original, R"("content":[)"))
        turn.original.clear();
    }
    for (const std::string* part : {&turn.content, &turn.input}) {
      const std::string_view marker = FindMarker(*part);
      if (marker.empty()) continue;
      warnings.push_back(absl::StrCat(
          "has turns that contain ", Printable(marker),
          ", and the chat template wraps them again; if they are formatted "
          "already, remove the markers or set `template: plain`"));
    }
  }
}

}  // namespace traind
