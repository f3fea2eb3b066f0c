#ifndef SERVER_STORE_SCHEMA_H_
#define SERVER_STORE_SCHEMA_H_

#include "common/base/status.h"
#include "server/store/database.h"
#include "server/store/job_record.h"

namespace traind {

inline constexpr char kAdmin[] = "admin";

// Opens the store's file and migrates it to the current schema, completely or
// not at all. It refuses a file that a later version wrote. docs/operations.md
// describes the tables.
absl::StatusOr<Database> OpenStoreFile(const Path& path);

// Adds the record's paths to the table by which jobs are found from a path.
absl::Status IndexPaths(Database& database, JobRecord record);

}  // namespace traind

#endif  // SERVER_STORE_SCHEMA_H_
