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
  Users(Database database, std::map<std::string, std::string> digests)
      : database_(std::move(database)), digests_(std::move(digests)) {}

  absl::Mutex mutex_;
  Database database_ ABSL_GUARDED_BY(mutex_);
  // By name.
  std::map<std::string, std::string> digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind

#endif  // SERVER_STORE_USERS_H_
