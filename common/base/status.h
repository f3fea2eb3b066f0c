// Defines how errors travel through traind. INVALID_ARGUMENT always means a bad
// spec or bad usage. Every other code means that the work itself failed.
#ifndef COMMON_BASE_STATUS_H_
#define COMMON_BASE_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

// Returns from the calling function if `expression` gives an error. The macro's
// variable has an unusual name so that it hides none that the expression uses.
#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status status_of_macro = (expression); !status_of_macro.ok()) { \
      return status_of_macro;                                                 \
    }                                                                         \
  } while (false)

#define TRAIND_JOIN_INNER(a, b) a##b
#define TRAIND_JOIN(a, b) TRAIND_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, expression)          \
  auto TRAIND_JOIN(result_, __LINE__) = (expression); \
  if (!TRAIND_JOIN(result_, __LINE__).ok()) {         \
    return TRAIND_JOIN(result_, __LINE__).status();   \
  }                                                   \
  target = *std::move(TRAIND_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace traind {

// Every binary of traind uses these exit codes.
inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadUsage = 2;
inline constexpr int kExitNoAccess = 3;

template <typename... Parts>
absl::Status BadSpec(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status Failure(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// Puts "CONTEXT: " before an error's message. An OK status stays as it is.
inline absl::Status Annotate(const absl::Status& status,
                             std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> Annotate(absl::StatusOr<T> result, std::string_view context) {
  if (result.ok()) return result;
  return Annotate(result.status(), context);
}

inline int ExitCodeFor(const absl::Status& status) {
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) ? kExitBadUsage : kExitFailed;
}

}  // namespace traind

#endif  // COMMON_BASE_STATUS_H_
