#include "worker/data/formats/preferences.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "worker/data/formats/conversations.h"
#include "worker/data/formats/lines.h"

namespace traind {
namespace {

using Role = Turn::Role;

Turn Answer(std::string_view text) {
  return {
      .role = Role::kAssistant, .content = std::string(text), .trained = true};
}

bool SameTurn(const Turn& a, const Turn& b) {
  const auto same_call = [](const ToolCall& x, const ToolCall& y) {
    return x.name == y.name && x.arguments == y.arguments;
  };
  return a.role == b.role && a.content == b.content && a.input == b.input &&
         a.reasoning == b.reasoning &&
         std::ranges::equal(a.tool_calls, b.tool_calls, same_call);
}

// Removes the turns from `first` on, and returns them.
std::vector<Turn> TakeAnswer(size_t first, std::vector<Turn>& turns) {
  std::vector<Turn> answer(turns.begin() + first, turns.end());
  turns.resize(first);
  for (Turn& turn : turns) turn.trained = false;
  return answer;
}

// Splits two texts where they part. A space before that goes to the answers,
// because it belongs to their first token.
absl::Status ReadWholeTexts(std::string_view chosen, std::string_view rejected,
                            Record& record) {
  size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  const auto inside_character = [&] {
    return shared < chosen.size() && (chosen[shared] & 0xC0) == 0x80;
  };
  while (shared > 0 && inside_character()) --shared;
  if (shared == 0) {
    return Failure(
        "the two answers have no prompt in common; name its key under "
        "`columns.prompt`");
  }
  if (chosen[shared - 1] == ' ') --shared;
  record.turns = {{Role::kUser, std::string(chosen.substr(0, shared))}};
  record.chosen = {Answer(chosen.substr(shared))};
  record.rejected = {Answer(rejected.substr(shared))};
  record.as_text = Record::AsText::kAlways;
  return absl::OkStatus();
}

// An answer may begin with its prompt by chance, but hardly both of a pair.
void RemoveRepeatedPrompt(Reading& reading, Record& record) {
  const std::string& prompt = record.turns.back().content;
  std::string& chosen = record.chosen[0].content;
  std::string& rejected = record.rejected[0].content;
  if (prompt.empty() || !chosen.starts_with(prompt) ||
      !rejected.starts_with(prompt))
    return;
  chosen.erase(0, prompt.size());
  rejected.erase(0, prompt.size());
  reading.Remark(
      "has pairs whose answers both start with the prompt, which each example "
      "gets only once");
}

class PreferenceReader {
 public:
  PreferenceReader(Fields& row, const v1::Columns& columns, TurnReader& turns,
                   Reading& reading)
      : row_(row), columns_(columns), turns_(turns), reading_(reading) {}

  absl::Status ReadPair(Record& record) {
    Field* chosen = row_.Take(Use::kChosen);
    Field* rejected = row_.Take(Use::kRejected);
    if (!chosen) return row_.Missing(Use::kChosen, columns_.chosen());
    if (!rejected) return row_.Missing(Use::kRejected, columns_.rejected());
    const bool texts = IsText(chosen) && IsText(rejected);
    if (texts && columns_.prompt().empty() && columns_.messages().empty()) {
      return ReadWholeTexts(StringOf(chosen->value).value_or(""),
                            StringOf(rejected->value).value_or(""), record);
    }
    Record other;
    for (const auto& [answer, into] :
         {std::pair(chosen, &record), {rejected, &other}}) {
      RETURN_IF_ERROR(ReadConversationWith(answer, row_, columns_, turns_,
                                           reading_, *into));
    }
    const size_t shared = std::min<size_t>(
        {static_cast<size_t>(
             std::ranges::mismatch(record.turns, other.turns, SameTurn).in1 -
             record.turns.begin()),
         record.turns.size() - 1, other.turns.size() - 1});
    record.chosen = TakeAnswer(shared, record.turns);
    record.rejected = TakeAnswer(shared, other.turns);
    if (shared == 0 || record.chosen[0].role != Role::kAssistant ||
        record.rejected[0].role != Role::kAssistant) {
      return Failure(Quoted(chosen->key), " and ", Quoted(rejected->key),
                     " must each have an answer to the same prompt");
    }
    if (!texts) return absl::OkStatus();
    RemoveRepeatedPrompt(reading_, record);
    NoteStandardForm(record);
    return absl::OkStatus();
  }

  absl::Status ReadLabelled(Record& record) {
    const Field* label = row_.Take(Use::kVerdict);
    if (!row_.Has(Use::kVerdict))
      return row_.Missing(Use::kVerdict, columns_.label());
    const std::optional<bool> desirable =
        label ? TruthOf(label->value, /*numbers=*/true) : std::nullopt;
    if (!desirable)
      return Failure(Quoted(columns_.label()), " is neither true nor false");
    RETURN_IF_ERROR(ReadConversation(row_, columns_, turns_, reading_, record));
    std::vector<Turn>& turns = record.turns;
    const size_t asked =
        turns.rend() - std::ranges::find(turns.rbegin(), turns.rend(),
                                         Role::kUser, &Turn::role);
    if (asked == 0 || asked == turns.size())
      return Failure("the conversation must end with an answer to the user");
    (*desirable ? record.chosen : record.rejected) = TakeAnswer(asked, turns);
    if (IsText(row_.Take(Use::kResponse))) NoteStandardForm(record);
    return absl::OkStatus();
  }

 private:
  bool IsText(const Field* field) {
    const auto text = field ? StringOf(field->value) : std::nullopt;
    return text && (!text->starts_with('[') ||
                    !turns_.HoldsTurns(field->value,
                                       Unwrapped(field->value, reading_)));
  }

  // TRL calls it the standard form if a text under `prompt` has texts as its
  // answers.
  void NoteStandardForm(Record& record) {
    if (SameKey(columns_.prompt(), "prompt") &&
        IsText(row_.Take(Use::kPrompt)) && record.turns.size() == 1 &&
        record.turns[0].input.empty() && record.tools.empty())
      record.as_text = Record::AsText::kWithoutTemplate;
  }

  Fields& row_;
  const v1::Columns& columns_;
  TurnReader& turns_;
  Reading& reading_;
};

}  // namespace

absl::Status ReadPreference(Fields& row, const v1::Columns& columns,
                            TurnReader& turns, Reading& reading,
                            Record& record) {
  PreferenceReader reader(row, columns, turns, reading);
  return columns.chosen().empty() ? reader.ReadLabelled(record)
                                  : reader.ReadPair(record);
}

}  // namespace traind
