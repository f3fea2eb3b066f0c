#include "server/store/database.h"

#include <sqlite3.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/numbers.h"

namespace traind {
namespace {

int Bind(sqlite3_stmt* statement, int index, const Database::Argument& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *integer);
  }
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text(statement, index, text->data(), text->size(),
                             SQLITE_STATIC);
  }
  const std::string_view bytes = std::get<Database::Blob>(value).bytes;
  return sqlite3_bind_blob(statement, index, bytes.data(), bytes.size(),
                           SQLITE_STATIC);
}

// A write-ahead log needs shared memory and locks that a network file system
// may not give.
absl::StatusOr<bool> IsOnNetwork(const Path& folder) {
  constexpr uint32_t kTypes[] = {
      0x6969,      // NFS
      0x517b,      // SMB
      0xfe534d42,  // SMB 2
      0xff534d42,  // CIFS
      0x00c36400,  // CephFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x01021997,  // 9P
      0x65735546,  // FUSE, which serves GlusterFS and buckets
  };
  struct statfs info;
  if (statfs(folder.empty() ? "." : folder.c_str(), &info) != 0)
    return FileError(folder);
  return std::ranges::count(kTypes, static_cast<uint32_t>(info.f_type)) > 0;
}

}  // namespace

absl::StatusOr<Database> Database::Open(const Path& path) {
  Database database;
  database.path_ = path;
  sqlite3* connection = nullptr;
  const int result = sqlite3_open(path.c_str(), &connection);
  database.connection_.reset(connection, sqlite3_close_v2);
  if (result != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, /*ms=*/30'000);
  RETURN_IF_ERROR(database.Execute("PRAGMA synchronous = FULL"));
  ASSIGN_OR_RETURN(const bool on_network, IsOnNetwork(path.parent_path()));
  RETURN_IF_ERROR(database.Execute(on_network ? "PRAGMA journal_mode = TRUNCATE"
                                              : "PRAGMA journal_mode = WAL"));
  // An earlier process may have left a part of the log that can be read but
  // whose sync failed. A power loss would then take all later commits with it.
  // A full disk must not keep the coordinator from starting and deleting jobs.
  const int emptied = sqlite3_wal_checkpoint_v2(
      connection, nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  if (emptied != SQLITE_OK && emptied != SQLITE_FULL && emptied != SQLITE_BUSY)
    return database.LastError();
  return database;
}

absl::StatusOr<std::vector<std::string>> Database::Query(
    std::string_view sql, std::initializer_list<Argument> arguments) {
  auto prepared = statements_.find(sql);
  if (prepared == statements_.end()) {
    sqlite3_stmt* made = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql.data(), sql.size(), &made,
                           nullptr) != SQLITE_OK) {
      return LastError();
    }
    prepared =
        statements_
            .emplace(sql, std::shared_ptr<sqlite3_stmt>(made, sqlite3_finalize))
            .first;
  }
  sqlite3_stmt* statement = prepared->second.get();
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> reset(
      statement, sqlite3_reset);
  int index = 0;
  for (const Argument& argument : arguments) {
    if (Bind(statement, ++index, argument) != SQLITE_OK) return LastError();
  }
  std::vector<std::string> rows;
  int result;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
    for (int i = 0; i < sqlite3_column_count(statement); ++i) {
      const auto* data =
          static_cast<const char*>(sqlite3_column_blob(statement, i));
      rows.emplace_back(data, data + sqlite3_column_bytes(statement, i));
    }
  }
  if (result != SQLITE_DONE) return LastError();
  return rows;
}

absl::StatusOr<int64_t> Database::QueryInteger(
    std::string_view sql, std::initializer_list<Argument> arguments) {
  ASSIGN_OR_RETURN(const std::vector<std::string> rows, Query(sql, arguments));
  int64_t value;
  if (rows.size() != 1 || !absl::SimpleAtoi(rows[0], &value)) {
    return absl::InternalError(absl::StrCat("expected one integer from ", sql));
  }
  return value;
}

absl::Status Database::Transact(
    absl::FunctionRef<absl::Status(Database&)> body) {
  RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  absl::Status status = body(*this);
  if (status.ok()) status = Execute("COMMIT");
  if (!status.ok()) Execute("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Database::LastError() const {
  return absl::InternalError(
      absl::StrCat(path_.string(), ": ", sqlite3_errmsg(connection_.get())));
}

}  // namespace traind
