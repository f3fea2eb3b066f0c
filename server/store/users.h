#ifndef SERVER_STORE_USERS_H_
#define SERVER_STORE_USERS_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>
#include "common/base/status.h"
#include "server/store/database.h"

namespace traind {

// Who may call. Only digests of their tokens are stored. Thread-safe.
class Users {
 public:
  static absl::StatusOr<std::unique_ptr<Users>> Open(
      const Path& store_file, const std::string& admin_token);

  // The name of the token's user, or UNAUTHENTICATED.
  absl::StatusOr<std::string> Authenticate(const std::string& token);

  // Returns the token.
  absl::StatusOr<std::string> Create(const std::string& name);
  absl::Status Delete(const std::string& name);
  // Sorted, with the admin.
  std::vector<std::string> List();

 private:
  explicit Users(Database database) : database_(std::move(database)) {}

  std::mutex mutex_;
  Database database_;
  // By name.
  std::map<std::string, std::string> digests_;
};

}  // namespace traind

#endif  // SERVER_STORE_USERS_H_
