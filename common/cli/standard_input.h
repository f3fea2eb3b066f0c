// Lets `-` stand for standard input on a command line.
#ifndef COMMON_CLI_STANDARD_INPUT_H_
#define COMMON_CLI_STANDARD_INPUT_H_

#include <cstdint>
#include <string>

#include "common/base/status.h"

namespace traind {

inline constexpr char kStandardInput[] = "/dev/stdin";

// Reads standard input to its end, and puts a file in memory in its place. This
// process and its children can then read or map kStandardInput any number of
// times. It is an error if the input is empty, or has more than `most_bytes`.
absl::Status KeepStandardInput(int64_t most_bytes);

// Returns standard input, without the line break at its end.
absl::StatusOr<std::string> ReadPromptFromStandardInput();

}  // namespace traind

#endif  // COMMON_CLI_STANDARD_INPUT_H_
