#include "server/store/users.h"

#include <ranges>
#include "common/base/sha256.h"
#include "common/net/endpoint.h"
#include "server/store/schema.h"

namespace traind {

absl::StatusOr<std::unique_ptr<Users>> Users::Open(
    const Path& store_file, const std::string& admin_token) {
  ASSIGN_OR_RETURN(Database database, OpenStoreFile(store_file));
  ASSIGN_OR_RETURN(const std::vector<std::string> columns,
                   database.Query("SELECT name, token_digest FROM users"));
  std::map<std::string, std::string> digests;
  for (size_t i = 0; i < columns.size(); i += 2)
    digests[columns[i]] = columns[i + 1];
  digests[kAdmin] = Sha256::Of(admin_token);
  return std::unique_ptr<Users>(
      new Users(std::move(database), std::move(digests)));
}

absl::StatusOr<std::string> Users::Authenticate(const std::string& token) {
  const std::string given = Sha256::Of(token);
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, digest] : digests_) {
    if (TokensEqual(given, digest)) return name;
  }
  return absl::UnauthenticatedError(
      "access denied: the token is missing or wrong");
}

absl::StatusOr<std::string> Users::Create(const std::string& name) {
  // It names the user's folders.
  if (name.empty() || name.size() > 63 || name.front() == '-' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") !=
          std::string::npos) {
    return BadSpec(
        "name: must be 1 to 63 lower-case letters, digits and hyphens, and not "
        "start with a hyphen");
  }
  const absl::MutexLock lock(mutex_);
  if (digests_.contains(name))
    return absl::AlreadyExistsError("there is already a user '" + name + "'");
  std::string token = RandomHex(32);
  const std::string digest = Sha256::Of(token);
  RETURN_IF_ERROR(
      database_.Execute("INSERT INTO users VALUES (?, ?)", {name, digest}));
  digests_[name] = digest;
  return token;
}

absl::Status Users::Delete(const std::string& name) {
  if (name == kAdmin) return BadSpec("name: the admin cannot be removed");
  const absl::MutexLock lock(mutex_);
  if (!digests_.contains(name))
    return absl::NotFoundError("there is no user '" + name + "'");
  RETURN_IF_ERROR(
      database_.Execute("DELETE FROM users WHERE name = ?", {name}));
  digests_.erase(name);
  return absl::OkStatus();
}

std::vector<std::string> Users::List() {
  const absl::MutexLock lock(mutex_);
  const auto names = std::views::keys(digests_);
  return {names.begin(), names.end()};
}

}  // namespace traind
