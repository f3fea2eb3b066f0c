#ifndef SERVER_STORE_DATABASE_H_
#define SERVER_STORE_DATABASE_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/fs/file.h"

struct sqlite3;
struct sqlite3_stmt;

namespace traind {

// A SQLite file whose commits are on disk when they return. Not thread-safe.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Argument = std::variant<int64_t, std::string_view, Blob>;

  static absl::StatusOr<Database> Open(const Path& path);

  // Runs one statement, and returns the columns of one row after another, as
  // bytes.
  absl::StatusOr<std::vector<std::string>> Query(
      std::string_view sql, std::initializer_list<Argument> arguments = {});

  absl::Status Execute(std::string_view sql,
                       std::initializer_list<Argument> arguments = {}) {
    return Query(sql, arguments).status();
  }

  // For a statement that gives one integer.
  absl::StatusOr<int64_t> QueryInteger(
      std::string_view sql, std::initializer_list<Argument> arguments = {});

  // Commits what `body` does if it succeeds, and otherwise none of it.
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);

 private:
  absl::Status LastError() const;

  Path path_;
  std::shared_ptr<sqlite3> connection_;
  // By their text.
  std::map<std::string, std::shared_ptr<sqlite3_stmt>, std::less<>> statements_;
};

template <typename Message>
absl::Status ParseColumn(const std::string& column, Message& message) {
  return message.ParseFromString(column)
             ? absl::OkStatus()
             : absl::DataLossError("the job store holds a damaged record");
}

}  // namespace traind

#endif  // SERVER_STORE_DATABASE_H_
