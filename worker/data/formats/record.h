#ifndef WORKER_DATA_FORMATS_RECORD_H_
#define WORKER_DATA_FORMATS_RECORD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace traind {

// Far above real data. They do not bound a plain text.
inline constexpr size_t kMaxRecordBytes = 64 << 20;
inline constexpr size_t kMaxRecordDepth = 128;

struct ToolCall {
  std::string name;
  // JSON, without white space between its tokens.
  std::string arguments;
  // May be empty.
  std::string id;
};

struct Turn {
  enum class Role { kSystem, kUser, kAssistant, kTool };

  Role role;
  std::string content;
  // The user's, as Alpaca has it.
  std::string input;
  // The assistant's.
  std::vector<ToolCall> tool_calls;
  std::string reasoning;
  // A tool's: the call that it answers, if it says so.
  std::string call_id;
  // Only the assistant's can be.
  bool trained = false;
};

// A text, or a conversation.
struct Record {
  std::string text;
  // A long text comes in pieces that tokenise as the whole would.
  bool first_piece = true;
  bool last_piece = true;
  std::vector<Turn> turns;
  // JSON objects, without white space between their tokens.
  std::vector<std::string> tools;
};

// Where a record starts in its file.
struct Place {
  // From 1. In Parquet, the row.
  int64_t line;
  int64_t byte;
};

// Each takes a record, or why it is bad. Returning an error ends the reading
// with that error.
using RecordVisitor =
    absl::FunctionRef<absl::Status(Place, absl::StatusOr<Record>)>;
// For a record that is still the text of a JSON value.
using JsonVisitor = absl::FunctionRef<absl::Status(
    Place, const absl::StatusOr<std::string_view>&)>;

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_RECORD_H_
