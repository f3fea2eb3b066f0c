// Tells the errors of a spec that only repeat another from those that do not.
#ifndef COMMON_SPEC_FOLLOW_ONS_H_
#define COMMON_SPEC_FOLLOW_ONS_H_

#include <string_view>

namespace traind {

// Returns true if the dotted `key` is `section` or lies under it.
bool IsUnderKey(std::string_view key, std::string_view section);

// Returns the key of the section or the list that holds `key`.
std::string_view ParentOfKey(std::string_view key);

// Returns true if the `message` of an error at `key` speaks of `other`, by its
// whole key or, for a key nearby, by its last part.
bool SpeaksOf(std::string_view key, std::string_view message,
              std::string_view other);

// Returns true if the error at `key` may well vanish once `cause` is mended.
bool FollowsFrom(std::string_view cause, std::string_view key,
                 std::string_view message);

}  // namespace traind

#endif  // COMMON_SPEC_FOLLOW_ONS_H_
