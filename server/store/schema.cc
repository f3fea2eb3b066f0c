#include "server/store/schema.h"

#include <utility>

namespace traind {
namespace {

absl::Status ExecuteAll(Database& database,
                        std::initializer_list<const char*> statements) {
  for (const char* sql : statements) RETURN_IF_ERROR(database.Execute(sql));
  return absl::OkStatus();
}

absl::Status CreateJobs(Database& database) {
  return ExecuteAll(
      database,
      {
          R"(CREATE TABLE jobs (
         number INTEGER PRIMARY KEY AUTOINCREMENT,
         id TEXT NOT NULL UNIQUE,
         request_id TEXT UNIQUE,
         finished INTEGER NOT NULL,
         job BLOB NOT NULL))",
          "CREATE INDEX unfinished_jobs ON jobs (number) WHERE finished = 0",
          R"(CREATE TABLE events (
         job_id TEXT NOT NULL,
         sequence INTEGER NOT NULL,
         event BLOB NOT NULL,
         PRIMARY KEY (job_id, sequence)) WITHOUT ROWID)"});
}

absl::Status GiveJobToAdmin(Database& database, v1::Job& job) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> events,
      database.Query("SELECT event FROM events WHERE job_id = ?", {job.id()}));
  for (const std::string& column : events) {
    v1::JobEvent event;
    RETURN_IF_ERROR(ParseColumn(column, event));
    if (!event.has_metrics()) continue;
    RETURN_IF_ERROR(database.Execute(
        "REPLACE INTO metrics VALUES (?, ?, ?)",
        {job.id(), event.metrics().step(),
         Database::Blob{event.metrics().SerializeAsString()}}));
  }
  job.set_owner(kAdmin);
  job.set_sequence(std::ssize(events));
  return database.Execute(
      "UPDATE jobs SET job = ?, output_dir = ?, request_id = ? || '/' || "
      "request_id WHERE id = ?",
      {Database::Blob{job.SerializeAsString()}, job.output_dir(), job.owner(),
       job.id()});
}

absl::Status AddUsersNotesAndMetrics(Database& database) {
  RETURN_IF_ERROR(ExecuteAll(
      database, {"ALTER TABLE jobs ADD COLUMN output_dir TEXT",
                 "ALTER TABLE jobs ADD COLUMN notes BLOB",
                 "CREATE INDEX jobs_by_folder ON jobs (output_dir, number)",
                 R"(CREATE TABLE metrics (
         job_id TEXT NOT NULL,
         step INTEGER NOT NULL,
         metrics BLOB NOT NULL,
         PRIMARY KEY (job_id, step)) WITHOUT ROWID)",
                 R"(CREATE TABLE users (
         name TEXT PRIMARY KEY,
         token_digest TEXT NOT NULL))"}));
  ASSIGN_OR_RETURN(const std::vector<std::string> jobs,
                   database.Query("SELECT job FROM jobs"));
  for (const std::string& column : jobs) {
    v1::Job job;
    RETURN_IF_ERROR(ParseColumn(column, job));
    RETURN_IF_ERROR(GiveJobToAdmin(database, job));
  }
  return absl::OkStatus();
}

absl::Status AddPathsSizesAndNotes(Database& database) {
  RETURN_IF_ERROR(ExecuteAll(
      database,
      {"ALTER TABLE jobs ADD COLUMN updated INTEGER NOT NULL DEFAULT 0",
       R"(ALTER TABLE jobs
         ADD COLUMN checkpoint_bytes INTEGER NOT NULL DEFAULT 0)",
       R"(CREATE INDEX jobs_with_checkpoints
         ON jobs (id, checkpoint_bytes, finished, updated)
         WHERE checkpoint_bytes != 0)",
       R"(CREATE TABLE paths (
         path TEXT NOT NULL,
         job_id TEXT NOT NULL,
         PRIMARY KEY (path, job_id)) WITHOUT ROWID)",
       "CREATE INDEX paths_by_job ON paths (job_id)",
       "CREATE TABLE notes (type TEXT PRIMARY KEY, note BLOB NOT NULL)"}));
  ASSIGN_OR_RETURN(const std::vector<std::string> columns,
                   database.Query("SELECT job, notes FROM jobs"));
  for (size_t i = 0; i < columns.size(); i += 2) {
    JobRecord record;
    RETURN_IF_ERROR(ParseColumn(columns[i], record.job));
    RETURN_IF_ERROR(ParseColumn(columns[i + 1], record.notes));
    const v1::Job& job = record.job;
    RETURN_IF_ERROR(database.Execute(
        "UPDATE jobs SET updated = ?, checkpoint_bytes = ? WHERE id = ?",
        {job.update_time().seconds(), int64_t{job.attempt() > 0 ? -1 : 0},
         job.id()}));
    RETURN_IF_ERROR(IndexPaths(database, std::move(record)));
  }
  return absl::OkStatus();
}

// Entry N takes a file from version N to the next. A released one never
// changes.
constexpr absl::Status (*kMigrations[])(Database&) = {
    CreateJobs, AddUsersNotesAndMetrics, AddPathsSizesAndNotes};

}  // namespace

absl::Status IndexPaths(Database& database, JobRecord record) {
  for (const std::string* path : PathsIn(record)) {
    RETURN_IF_ERROR(database.Execute("REPLACE INTO paths VALUES (?, ?)",
                                     {*path, record.job.id()}));
  }
  return absl::OkStatus();
}

absl::StatusOr<Database> OpenStoreFile(const Path& path) {
  constexpr int64_t kCurrent = std::size(kMigrations);
  ASSIGN_OR_RETURN(Database database, Database::Open(path));
  ASSIGN_OR_RETURN(int64_t version,
                   database.QueryInteger("PRAGMA user_version"));
  if (version < 0 || version > kCurrent) {
    return Failure(path.string(), " has schema version ", version,
                   ", and this traind reads up to ", kCurrent);
  }
  if (version == kCurrent) return database;
  RETURN_IF_ERROR(database.Transact([&](Database& db) {
    while (version < kCurrent) RETURN_IF_ERROR(kMigrations[version++](db));
    return db.Execute(absl::StrCat("PRAGMA user_version = ", version));
  }));
  return database;
}

}  // namespace traind
