#include "worker/data/templates/turn_layout.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "worker/data/templates/markers.h"
#include "worker/data/templates/sample_chats.h"

namespace traind {
namespace {

using Role = Turn::Role;

constexpr size_t kNowhere = std::string_view::npos;
// No header or ending is longer. It bounds the work on a hostile template.
constexpr size_t kLongestGap = 1024;

// Returns the size of the common start of two texts, without a bracketed marker
// that they have only begun alike.
size_t CommonSize(std::string_view a, std::string_view b) {
  const std::string_view common = absl::FindLongestCommonPrefix(a, b);
  if (common.size() == std::min(a.size(), b.size())) return common.size();
  const size_t last = common.find_last_of("<>[] \n");
  const bool open = last != kNowhere && absl::StrContains("<[", common[last]);
  return open ? last : common.size();
}

// Returns `prompt` with the white space that `model` has before each marker of
// their common start. Some templates space the two differently by accident.
std::string SpacedLike(std::string_view model, std::string_view prompt) {
  std::string spaced;
  while (true) {
    const size_t common = CommonSize(model, prompt);
    spaced += model.substr(0, common);
    model.remove_prefix(common);
    prompt.remove_prefix(common);
    const auto next = absl::StripLeadingAsciiWhitespace(model);
    const auto rest = absl::StripLeadingAsciiWhitespace(prompt);
    if (!next.starts_with('<') || CommonSize(next, rest) == 0)
      return spaced.append(prompt);
    spaced += model.substr(0, model.size() - next.size());
    model = next;
    prompt = rest;
  }
}

// Returns the template's text after a turn's own, up to the next turn's own or
// the end. It is empty if the turn was not written.
absl::StatusOr<std::string> TextAfter(const ChatRenderer& renderer,
                                      std::string_view turns, size_t turn,
                                      bool add_generation_prompt = false) {
  ASSIGN_OR_RETURN(const jinja::Rendering rendering,
                   renderer.RenderSample(turns, add_generation_prompt));
  Span gap = {kNowhere, kNowhere};
  for (const jinja::Mark& mark : rendering.marks) {
    const ChatPart part = ChatPart::Of(mark.origin);
    if (mark.origin == 0 || part.field == ChatPart::kCallName) continue;
    if (part.has_turn() && part.turn == turn) {
      gap = {mark.end, kNowhere};
    } else if (gap.begin != kNowhere && gap.end == kNowhere) {
      gap.end = mark.begin;
    }
  }
  if (gap.begin == kNowhere) return "";
  return rendering.text.substr(gap.begin,
                               std::min(gap.end - gap.begin, kLongestGap));
}

// Is a stretch of the output that has the text of one turn, and between its
// pieces only the template's.
struct Run {
  Span span;
  // Is null for the tools and other variables.
  const Turn* turn;
};

std::vector<Run> RunsOf(const jinja::Rendering& rendering, const Record& chat,
                        bool drops_later_calls) {
  std::vector<Run> runs;
  std::vector<size_t> names_seen(chat.turns.size());
  for (const jinja::Mark& mark : rendering.marks) {
    const ChatPart part = ChatPart::Of(mark.origin);
    if (mark.origin == 0) continue;
    const Turn* turn = part.has_turn() ? &chat.turns[part.turn] : nullptr;
    // Some templates repeat a call's name in the header of its result.
    if (part.field == ChatPart::kCallName &&
        ++names_seen[part.turn] >
            (drops_later_calls ? 1 : turn->tool_calls.size())) {
      continue;
    }
    if (runs.empty() || runs.back().turn != turn)
      runs.push_back({{mark.begin}, turn});
    runs.back().span.end = mark.end;
  }
  return runs;
}

std::vector<Span> GeneratedSpans(const jinja::Rendering& rendering) {
  std::vector<Span> spans;
  for (const jinja::Mark& mark : rendering.marks) {
    if (!mark.generated) continue;
    if (spans.empty() || spans.back().end != mark.begin)
      spans.push_back({mark.begin});
    spans.back().end = mark.end;
  }
  return spans;
}

}  // namespace

absl::StatusOr<TurnLayout> TurnLayout::Learn(const ChatRenderer& renderer,
                                             const Tokenizer& tokenizer) {
  TurnLayout layout;
  layout.marks_generation_ = renderer.source().MarksGeneration();
  layout.drops_later_calls_ = renderer.drops_later_calls();
  ASSIGN_OR_RETURN(layout.after_user_, LearnHeaders(renderer, tokenizer, "u"));
  ASSIGN_OR_RETURN(layout.after_tool_,
                   LearnHeaders(renderer, tokenizer, "uct"));
  RETURN_IF_ERROR(layout.LearnAnswerStops(renderer, tokenizer));
  RETURN_IF_ERROR(layout.LearnCallStop(renderer, tokenizer));
  return layout;
}

absl::StatusOr<TurnLayout::Headers> TurnLayout::LearnHeaders(
    const ChatRenderer& renderer, const Tokenizer& tokenizer,
    std::string_view turns) {
  const auto before = [&](std::string_view next, bool prompt = false) {
    return TextAfter(renderer, absl::StrCat(turns, next), turns.size() - 1,
                     prompt);
  };
  ASSIGN_OR_RETURN(const std::string unprompted, before(""));
  ASSIGN_OR_RETURN(std::string prompted, before("", true));
  ASSIGN_OR_RETURN(const std::string plain, before("a"));
  // Without a generation prompt, the space before a word belongs to that word.
  prompted = prompted == unprompted
                 ? plain.substr(0, plain.find_last_not_of(' ') + 1)
                 : SpacedLike(plain, prompted);
  Headers headers;
  size_t size = CommonSize(plain, prompted);
  // An answer with reasoning, an earlier answer or a call may part from a plain
  // answer before the prompt ends.
  for (const char* next : {"r", "aua", "cta"}) {
    ASSIGN_OR_RETURN(const std::string other, before(next));
    const size_t common = other.empty() ? size : CommonSize(plain, other);
    if (!headers.empty() && common >= size) continue;
    size = std::min(size, common);
    std::string_view text(plain.data(), size);
    // The sample call's id and name would not match those of another call.
    for (const std::string_view own : {kSampleCallId, kSampleFunction}) {
      if (const size_t at = text.rfind(own); at != kNowhere)
        text.remove_prefix(at + own.size());
    }
    const std::string prefill = prompted.substr(size);
    if (!text.empty()) headers.push_back({std::string(text), prefill});
    for (const std::string_view marker : MarkersIn(text, tokenizer))
      headers.push_back({{marker.begin(), text.end()}, prefill});
  }
  return headers;
}

absl::Status TurnLayout::LearnAnswerStops(const ChatRenderer& renderer,
                                          const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const std::string last, TextAfter(renderer, "ua", 1));
  ASSIGN_OR_RETURN(const std::string earlier, TextAfter(renderer, "uaua", 1));
  const std::string_view common(last.data(), CommonSize(last, earlier));
  const auto& special = renderer.settings().special_tokens;
  const std::string end_token =
      special.contains("eos_token") ? special.at("eos_token") : "";
  if (const auto markers = MarkersIn(common, tokenizer); !markers.empty()) {
    // Some templates write the generation prompt unasked, after any last turn.
    ASSIGN_OR_RETURN(const std::string prompted,
                     TextAfter(renderer, "u", 0, true));
    ASSIGN_OR_RETURN(const std::string after_user, TextAfter(renderer, "u", 0));
    const auto of_user = MarkersIn(after_user, tokenizer);
    std::string_view stop = markers.back();
    if (std::ranges::count(markers, end_token) > 0) {
      stop = end_token;
    } else if (!of_user.empty() && after_user == prompted &&
               last.ends_with(prompted)) {
      stop = of_user.front();
    } else if (!absl::StripTrailingAsciiWhitespace(last).ends_with('>')) {
      stop = markers.front();
    }
    AddStop(stop, /*is_final=*/true);
  } else {
    // The last answer ends otherwise than the others do, or with nothing. Then
    // a model ends its turn by writing the next one's header.
    const auto after_last = MarkersIn(last, tokenizer);
    const auto after_earlier = MarkersIn(earlier, tokenizer);
    stops_last_answer_ = !after_last.empty();
    if (stops_last_answer_) AddStop(after_last[0], /*is_final=*/true);
    if (!after_earlier.empty())
      AddStop(after_earlier[0], /*is_final=*/!stops_last_answer_);
  }
  if (!end_token.empty()) AddStop(end_token, /*is_final=*/false);
  return absl::OkStatus();
}

absl::Status TurnLayout::LearnCallStop(const ChatRenderer& renderer,
                                       const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const std::string last, TextAfter(renderer, "uc", 1));
  ASSIGN_OR_RETURN(const std::string earlier, TextAfter(renderer, "ucta", 1));
  const char* common_end = earlier.data() + CommonSize(last, earlier);
  std::string_view last_common, first_other;
  for (const std::string_view marker : MarkersIn(earlier, tokenizer)) {
    if (std::ranges::count(stops_, marker) > 0) return absl::OkStatus();
    if (marker.data() >= common_end) {
      first_other = marker;
      break;
    }
    last_common = marker;
  }
  const std::string_view stop =
      stops_last_answer_ || first_other.empty() ? last_common : first_other;
  if (!stop.empty()) AddStop(stop, /*is_final=*/!final_stops_.empty());
  return absl::OkStatus();
}

void TurnLayout::AddStop(std::string_view marker, bool is_final) {
  stops_.emplace_back(marker);
  if (is_final) final_stops_.emplace_back(marker);
}

size_t TurnLayout::FindStart(std::string_view before, bool after_tool) const {
  const Headers& first = after_tool ? after_tool_ : after_user_;
  for (const Headers* headers : {&first, &after_user_}) {
    for (const auto& [ending, prefill] : *headers) {
      const size_t at = before.rfind(ending);
      if (at == kNowhere) continue;
      const size_t start = at + ending.size();
      return start + CommonSize(before.substr(start), prefill);
    }
  }
  return before.size();
}

size_t TurnLayout::FindEnd(std::string_view after, bool is_last) const {
  std::optional<Span> first;
  for (const std::string& stop : stops_) {
    const size_t at = after.find(stop);
    if (at != kNowhere && (!first || at < first->begin))
      first = {at, at + stop.size()};
  }
  if (first) return first->end;
  return is_last ? absl::StripTrailingAsciiWhitespace(after).size() : 0;
}

std::vector<TurnLayout::Answer> TurnLayout::FindAnswers(
    const jinja::Rendering& rendering, const Record& chat) const {
  const std::string_view text = rendering.text;
  const std::vector<Run> runs = RunsOf(rendering, chat, drops_later_calls_);
  std::vector<Answer> answers;
  size_t done = 0;
  bool after_tool = false;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto& [own, turn] = runs[i];
    if (turn == nullptr || turn->role != Role::kAssistant) {
      done = own.end;
      after_tool = turn != nullptr && turn->role == Role::kTool;
      continue;
    }
    const bool is_last = i + 1 == runs.size();
    const size_t next = is_last ? text.size() : runs[i + 1].span.begin;
    const size_t from =
        std::max(done, own.begin - std::min(own.begin, kLongestGap));
    const size_t begin =
        from + FindStart(text.substr(from, own.begin - from), after_tool);
    done = own.end + FindEnd(text.substr(own.end, next - own.end), is_last);
    answers.push_back({{begin, done}, turn->trained});
  }
  return answers;
}

std::vector<Span> TurnLayout::TrainedSpans(const jinja::Rendering& rendering,
                                           const Record& chat) const {
  const std::vector<Answer> answers = FindAnswers(rendering, chat);
  std::vector<Span> spans;
  if (!marks_generation_) {
    for (const auto& [span, trained] : answers) {
      if (trained) spans.push_back(span);
    }
    return spans;
  }
  auto next = answers.begin();
  for (const Span& generated : GeneratedSpans(rendering)) {
    while (next != answers.end() && next->span.end <= generated.begin) ++next;
    const std::span overlapping(
        next, std::find_if(next, answers.end(), [&](const Answer& answer) {
          return answer.span.begin >= generated.end;
        }));
    if (std::ranges::all_of(overlapping, &Answer::trained)) {
      spans.push_back(generated);
      continue;
    }
    for (const auto& [span, trained] : overlapping) {
      if (!trained) continue;
      spans.push_back({std::max(span.begin, generated.begin),
                       std::min(span.end, generated.end)});
    }
  }
  return spans;
}

}  // namespace traind
