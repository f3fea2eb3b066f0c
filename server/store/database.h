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

// Wraps a connection to a SQLite file. A commit is on disk when it returns.
// This class is not thread-safe.
class Database {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Argument = std::variant<int64_t, std::string_view, Blob>;

  static absl::StatusOr<Database> Open(const Path& path);

  // Runs one statement. Returns the columns of all rows as bytes, in one flat
  // list, row after row.
  absl::StatusOr<std::vector<std::string>> Query(
      std::string_view sql, std::initializer_list<Argument> arguments = {});

  absl::Status Execute(std::string_view sql,
                       std::initializer_list<Argument> arguments = {}) {
    return Query(sql, arguments).status();
  }

  // Runs a statement whose result is one integer.
  absl::StatusOr<int64_t> QueryInteger(
      std::string_view sql, std::initializer_list<Argument> arguments = {});

  // Calls `body` with this database, in a transaction that is committed only if
  // `body` succeeds.
  absl::Status Transact(absl::FunctionRef<absl::Status(Database&)> body);

 private:
  absl::Status LastError() const;

  Path path_;
  std::shared_ptr<sqlite3> connection_;
  // Caches the prepared statements by their SQL.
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
