#include "common/spec/reading.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "common/base/errors.h"
#include "common/spec/follow_ons.h"

namespace traind {
namespace {

std::string_view MessageOf(std::string_view error) {
  const size_t size = KeyOfError(error).size();
  return size == 0 ? error : error.substr(std::min(size + 2, error.size()));
}

bool FollowsFromFault(const SpecReading& reading, std::string_view error) {
  const std::string_view key = KeyOfError(error);
  const std::string_view message = MessageOf(error);
  const bool lacks = absl::StrContains(message, "needs");
  return std::ranges::any_of(
      reading.faults, [&](const SpecReading::Fault& fault) {
        const std::string& lost = fault.lost_key;
        if (lost.empty()) return false;
        // A list of values is checked as a whole.
        const bool in_list = lost.ends_with(']') && ParentOfKey(lost) == key;
        return (IsUnderKey(key, lost) && !reading.lines.contains(key)) ||
               in_list || (lacks && IsUnderKey(lost, key)) ||
               FollowsFrom(lost, key, message);
      });
}

// Returns the place of the key, or else of the nearest section around it.
std::string PlaceOf(const SpecReading& reading, std::string_view key) {
  for (; !key.empty(); key = ParentOfKey(key)) {
    const auto found = reading.lines.find(key);
    if (found == reading.lines.end()) continue;
    return found->second == 0
               ? "--set "
               : absl::StrCat(reading.origin, ":", found->second, ": ");
  }
  return reading.origin + ": ";
}

// Says how to remove a key of the file that clashes with one from --set.
std::string HowToRemove(const SpecReading& reading, std::string_view error) {
  const std::string_view key = KeyOfError(error);
  const std::string_view message = MessageOf(error);
  const auto says = [&](std::string_view words) {
    return absl::StrContains(message, words);
  };
  const bool idle = says("does not apply") || says("applies only");
  const bool clash = says("only one of") || says("exactly one of") ||
                     says("cannot go with") || says("replaces");
  if ((!idle && !clash) || says("=null")) return "";
  bool overridden = false;
  std::string_view stale;
  for (const auto& [given, line] : reading.lines) {
    const bool named = SpeaksOf(key, message, given);
    if (line == 0) {
      overridden |= named || given == key ||
                    (idle && ParentOfKey(given) == ParentOfKey(key));
    } else if (given == key || (clash && named)) {
      // A section sorts before its keys, so one of those replaces it.
      stale = given;
    }
  }
  const bool is_section = stale == key && says(" one of");
  if (!overridden || stale.empty() || is_section) return "";
  return absl::StrCat("; `--set ", stale, "=null` removes the file's value");
}

}  // namespace

absl::Status SpecReading::ErrorsWith(const absl::Status& checks) const {
  std::vector<std::string> failed = SplitErrors(checks);
  std::erase_if(failed, [&](const std::string& error) {
    return FollowsFromFault(*this, error);
  });
  std::vector<std::string> errors;
  errors.reserve(faults.size() + failed.size());
  for (const Fault& fault : faults) errors.push_back(fault.text);
  const bool alone = faults.empty() && failed.size() == 1;
  for (const std::string& error : failed) {
    errors.push_back(
        absl::StrCat(PlaceOf(*this, alone ? "" : KeyOfError(error)), error,
                     HowToRemove(*this, error)));
  }
  return JoinErrors(std::move(errors));
}

}  // namespace traind
