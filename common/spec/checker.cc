#include "common/spec/checker.h"

#include "common/base/errors.h"
#include "common/spec/follow_ons.h"
#include "common/spec/key_hints.h"

namespace traind {

absl::Status Checker::status() const {
  std::vector<std::string> errors;
  errors.reserve(errors_.size());
  for (const auto& [key, message] : errors_)
    errors.push_back(key.empty() ? message : absl::StrCat(key, ": ", message));
  return JoinErrors(std::move(errors));
}

void Checker::Include(const absl::Status& status) {
  for (const std::string& error : SplitErrors(status)) {
    const std::string_view key = KeyOfError(error);
    Fail(key, key.empty() ? error : error.substr(key.size() + 2));
  }
}

void Checker::OneOf(std::string_view key, const std::string& value,
                    const std::vector<std::string>& choices) {
  if (std::ranges::find(choices, value) != choices.end()) return;
  Fail(key, absl::StrCat("unknown value '", value, "'; ",
                         HintForValue(key, value, choices)));
}

void Checker::Fail(std::string_view key, std::string_view message) {
  const bool repeats = std::ranges::any_of(errors_, [&](const auto& earlier) {
    return FollowsFrom(earlier.first, key, message);
  });
  if (!repeats && errors_.size() <= kMostErrors)
    errors_.emplace_back(key, message);
}

}  // namespace traind
