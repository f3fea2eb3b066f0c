#include "common/base/errors.h"

#include <optional>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace traind {
namespace {

constexpr std::string_view kSizes = "traind/error_sizes";
constexpr std::string_view kSeparator = "; also, ";

}  // namespace

absl::Status JoinErrors(std::vector<std::string> errors,
                        absl::StatusCode code) {
  if (errors.empty()) return absl::OkStatus();
  if (errors.size() > kMostErrors) {
    errors.resize(kMostErrors);
    errors.emplace_back("further errors are not shown");
  }
  absl::Status status(code, absl::StrJoin(errors, kSeparator));
  if (errors.size() == 1) return status;
  std::vector<size_t> sizes;
  sizes.reserve(errors.size());
  for (const std::string& error : errors) sizes.push_back(error.size());
  status.SetPayload(kSizes, absl::Cord(absl::StrJoin(sizes, " ")));
  return status;
}

std::vector<std::string> SplitErrors(const absl::Status& status) {
  if (status.ok()) return {};
  const std::string_view message = status.message();
  const std::optional<absl::Cord> payload = status.GetPayload(kSizes);
  if (!payload) return {std::string(message)};
  const std::string sizes(*payload);
  std::vector<std::string> errors;
  size_t start = 0;
  for (const std::string_view digits : absl::StrSplit(sizes, ' ')) {
    size_t size = 0;
    if (!absl::SimpleAtoi(digits, &size) || start + size > message.size())
      return {std::string(message)};
    errors.emplace_back(message.substr(start, size));
    start += size + kSeparator.size();
  }
  return errors;
}

absl::Status AnnotateEach(const absl::Status& status,
                          std::string_view context) {
  std::vector<std::string> errors = SplitErrors(status);
  for (std::string& error : errors) error = absl::StrCat(context, ": ", error);
  return JoinErrors(std::move(errors), status.code());
}

std::string_view KeyOfError(std::string_view error) {
  const size_t end =
      error.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.[]");
  const bool named = end != std::string_view::npos && error[end] == ':';
  return named ? error.substr(0, end) : "";
}

}  // namespace traind
