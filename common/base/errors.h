// Carries several errors in one status, so that a user learns of all at once.
#ifndef COMMON_BASE_ERRORS_H_
#define COMMON_BASE_ERRORS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace traind {

inline constexpr size_t kMostErrors = 20;

// Returns OK for no errors, and a plain status for one. Otherwise the message
// has them all on one line, and a payload says where each ends, so no text in
// an error can pass for another error. A last entry stands for any beyond
// kMostErrors.
absl::Status JoinErrors(
    std::vector<std::string> errors,
    absl::StatusCode code = absl::StatusCode::kInvalidArgument);

// Returns what JoinErrors joined. Any other error gives its message, and so
// does a joined one after Annotate. OK gives nothing.
std::vector<std::string> SplitErrors(const absl::Status& status);

// Works like Annotate, but keeps the errors apart.
absl::Status AnnotateEach(const absl::Status& status, std::string_view context);

// Returns KEY if the error has the form "KEY: TEXT" with a spec's dotted key,
// and otherwise nothing.
std::string_view KeyOfError(std::string_view error);

}  // namespace traind

#endif  // COMMON_BASE_ERRORS_H_
