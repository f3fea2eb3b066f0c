#ifndef WORKER_DATA_FORMATS_RECORD_H_
#define WORKER_DATA_FORMATS_RECORD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace traind {

// These limits are far above any real record. They do not apply to plain text.
inline constexpr size_t kMaxRecordBytes = 64 << 20;
inline constexpr size_t kMaxRecordDepth = 128;

// The remark about a record's `other_answers` starts with this.
inline constexpr char kSeveralAnswers[] = "has several answers under ";

struct ToolCall {
  std::string name;
  // Holds the arguments as JSON, with no whitespace between tokens.
  std::string arguments;
  // The id may be empty.
  std::string id;
};

struct Turn {
  enum class Role { kSystem, kUser, kAssistant, kTool };

  Role role;
  std::string content;
  // Holds Alpaca's `input` field. Only a user turn has it.
  std::string input;
  // Only an assistant turn has tool calls or reasoning.
  std::vector<ToolCall> tool_calls;
  std::string reasoning;
  // In a tool turn, this is the id of the call that it answers, if the data
  // gives one.
  std::string call_id;
  // Is true if the loss covers this turn, which must then be the assistant's.
  bool trained = false;
  // Holds the turn as the file has it, as JSON, unless the fields above say all
  // of it. A model's template may read any key, such as `name`, and may tell
  // `developer` from `system`, or a list of parts from a text.
  std::string original;
};

// Says what the records of a file are wanted as.
enum class Purpose {
  // These are texts, conversations or token ids.
  kExamples,
  // These have a chosen and a rejected answer.
  kPairs,
  // These are pairs, or have one answer that a label judges.
  kPreferences,
  // These are conversations that still lack their last answer.
  kPrompts,
  // These are such conversations, with the answers to choose from.
  kChoices,
};

// Holds a text, a conversation, a preference or token ids.
struct Record {
  // Says why a sound record is left out. Only its remarks count then.
  enum class Skip { kNo, kBlank, kMarked };
  // Says if a preference is a text that each answer continues, and no chat.
  enum class AsText { kNever, kWithoutTemplate, kAlways };

  bool is_preference() const { return !chosen.empty() || !rejected.empty(); }

  std::string text;
  // A long text arrives in pieces, which tokenize to the same ids as the whole.
  bool first_piece = true;
  bool last_piece = true;
  std::vector<Turn> turns;
  // In a preference, `turns` are the prompt, and these are its answers. One of
  // them is empty if a label judges a single answer.
  std::vector<Turn> chosen, rejected;
  AsText as_text = AsText::kNever;
  // These are the answers to choose from, and the index of the right one.
  std::vector<std::string> choices;
  size_t right_choice = 0;
  // If the data lists several answers that count as right, the last turn has
  // the first, and these are the others.
  std::vector<std::string> other_answers;
  // Holds the tool definitions as JSON objects, with no whitespace between
  // tokens.
  std::vector<std::string> tools;
  // Holds further variables for the chat template as a JSON object, or nothing.
  // They come from the keys `chat_template_kwargs` and `documents`.
  std::string template_variables;
  // Holds the tokens of a row that came tokenised, and for each whether the
  // loss covers it.
  std::vector<int32_t> input_ids;
  std::vector<bool> trained;
  Skip skip = Skip::kNo;
  // Holds the warnings that this record is the first in its file to cause. Each
  // is worded to follow the file's name and line.
  std::vector<std::string> remarks;
};

// Says where a record starts in its file.
struct Place {
  // Lines count from 1. In Parquet, this is the row number.
  int64_t line;
  int64_t byte;
};

// Receives each record, or the reason why it is bad. If the visitor returns an
// error, reading stops with that error.
using RecordVisitor =
    absl::FunctionRef<absl::Status(Place, absl::StatusOr<Record>)>;
// Works like RecordVisitor, for a record that is still unparsed JSON. An empty
// text stands for a blank record.
using JsonVisitor = absl::FunctionRef<absl::Status(
    Place, const absl::StatusOr<std::string_view>&)>;

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_RECORD_H_
