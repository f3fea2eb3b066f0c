// Writes and reads the line that an error is under `-o json`. docs/commands.md
// gives its fields.
#ifndef COMMON_CLI_ERROR_REPORT_H_
#define COMMON_CLI_ERROR_REPORT_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace traind {

// Returns true if the arguments ask for JSON. It needs no parser, so it also
// serves for a command line that has a mistake.
bool AsksForJson(std::span<char* const> arguments);

// The result has no newline.
std::string FormatJsonError(const absl::Status& error, int exit_code);

// Returns the error in such a line, or OK for any other line.
absl::Status ParseJsonError(std::string_view line);

}  // namespace traind

#endif  // COMMON_CLI_ERROR_REPORT_H_
