#ifndef SERVER_STORE_USERS_H_
#define SERVER_STORE_USERS_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "server/store/database.h"

namespace traind {

// Keeps the users who may call the coordinator. It stores only the digests of
// their tokens. It is thread-safe.
class Users {
 public:
  static absl::StatusOr<std::unique_ptr<Users>> Open(
      const Path& store_file, const std::string& admin_token);

  // Returns the name of the token's user, or UNAUTHENTICATED.
  absl::StatusOr<std::string> Authenticate(const std::string& token);

  // Creates a user, and returns that user's token.
  absl::StatusOr<std::string> Create(const std::string& name);
  absl::Status Delete(const std::string& name);
  // Returns the names of all users, including the admin, in sorted order.
  std::vector<std::string> List();

 private:
  Users(Database database, std::map<std::string, std::string> digests)
      : database_(std::move(database)), digests_(std::move(digests)) {}

  absl::Mutex mutex_;
  Database database_ ABSL_GUARDED_BY(mutex_);
  // Maps each user's name to the digest of that user's token.
  std::map<std::string, std::string> digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_STORE_USERS_H_
