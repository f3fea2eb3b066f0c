#include "server/store/job_store.h"

#include "common/job_state.h"

namespace traind {
namespace {

using Blob = Database::Blob;

constexpr int64_t kSchemaVersion = 1;

constexpr const char* kSchema[] = {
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
         PRIMARY KEY (job_id, sequence)) WITHOUT ROWID)",
};

template <typename Message>
absl::StatusOr<std::vector<Message>> Parse(
    const absl::StatusOr<std::vector<std::string>>& rows) {
  RETURN_IF_ERROR(rows.status());
  std::vector<Message> messages;
  for (const std::string& row : *rows) {
    if (!messages.emplace_back().ParseFromString(row)) {
      return absl::DataLossError("the job store holds a damaged record");
    }
  }
  return messages;
}

absl::StatusOr<v1::Job> OneJob(
    const absl::StatusOr<std::vector<std::string>>& rows,
    const std::string& id) {
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, Parse<v1::Job>(rows));
  if (jobs.empty()) return absl::NotFoundError("there is no job '" + id + "'");
  return std::move(jobs[0]);
}

v1::JobEvent StateChange(const v1::Job& job) {
  v1::JobEvent event;
  *event.mutable_job() = job;
  return event;
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const Path& path) {
  ASSIGN_OR_RETURN(Database database, Database::Open(path));
  ASSIGN_OR_RETURN(const int64_t version,
                   database.QueryInteger("PRAGMA user_version"));
  if (version > kSchemaVersion) {
    return Failure(path.string(), " has schema version ", version,
                   ", and this traind reads up to ", kSchemaVersion);
  }
  if (version == 0) {
    RETURN_IF_ERROR(database.Transact([&] {
      for (const char* sql : kSchema) RETURN_IF_ERROR(database.Execute(sql));
      return database.Execute(
          absl::StrCat("PRAGMA user_version = ", kSchemaVersion));
    }));
  }
  return std::unique_ptr<JobStore>(new JobStore(std::move(database)));
}

absl::Status JobStore::Insert(const v1::Job& job,
                              const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  return database_.Transact([&] {
    RETURN_IF_ERROR(
        database_.Execute("INSERT INTO jobs (id, request_id, finished, job) "
                          "VALUES (?, NULLIF(?, ''), ?, ?)",
                          {job.id(), request_id, int64_t{IsFinal(job.state())},
                           Blob{job.SerializeAsString()}}));
    return Append(job.id(), {StateChange(job)});
  });
}

absl::Status JobStore::Update(const v1::Job& job,
                              std::vector<v1::JobEvent> events) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const v1::Job before, GetLocked(job.id()));
  if (before.state() != job.state()) events.push_back(StateChange(job));
  return database_.Transact([&] {
    RETURN_IF_ERROR(
        database_.Execute("UPDATE jobs SET finished = ?, job = ? WHERE id = ?",
                          {int64_t{IsFinal(job.state())},
                           Blob{job.SerializeAsString()}, job.id()}));
    return Append(job.id(), std::move(events));
  });
}

absl::Status JobStore::Append(const std::string& id,
                              std::vector<v1::JobEvent> events) {
  ASSIGN_OR_RETURN(
      int64_t sequence,
      database_.QueryInteger(
          "SELECT IFNULL(MAX(sequence), 0) FROM events WHERE job_id = ?",
          {id}));
  for (v1::JobEvent& event : events) {
    event.set_sequence(++sequence);
    RETURN_IF_ERROR(
        database_.Execute("INSERT INTO events VALUES (?, ?, ?)",
                          {id, sequence, Blob{event.SerializeAsString()}}));
  }
  appended_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> JobStore::Get(const std::string& id) {
  const std::lock_guard lock(mutex_);
  return GetLocked(id);
}

absl::StatusOr<v1::Job> JobStore::GetLocked(const std::string& id) {
  return OneJob(database_.Query("SELECT job FROM jobs WHERE id = ?", {id}), id);
}

absl::StatusOr<v1::Job> JobStore::GetByRequest(const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  return OneJob(database_.Query("SELECT job FROM jobs WHERE request_id = ?",
                                {request_id}),
                request_id);
}

absl::StatusOr<std::vector<v1::Job>> JobStore::List(const std::string& after_id,
                                                    int64_t limit) {
  const std::lock_guard lock(mutex_);
  if (!after_id.empty()) RETURN_IF_ERROR(GetLocked(after_id).status());
  return Parse<v1::Job>(database_.Query(
      "SELECT job FROM jobs "
      "WHERE number > IFNULL((SELECT number FROM jobs WHERE id = ?), 0) "
      "ORDER BY number LIMIT ?",
      {after_id, limit}));
}

absl::StatusOr<std::vector<v1::Job>> JobStore::ListUnfinished() {
  const std::lock_guard lock(mutex_);
  return Parse<v1::Job>(database_.Query(
      "SELECT job FROM jobs WHERE finished = 0 ORDER BY number"));
}

absl::StatusOr<std::vector<v1::JobEvent>> JobStore::EventsAfter(
    const std::string& id, int64_t sequence,
    std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  absl::StatusOr<std::vector<std::string>> rows;
  appended_.wait_for(lock, timeout, [&] {
    rows = database_.Query(
        "SELECT event FROM events WHERE job_id = ? AND sequence > ? "
        "ORDER BY sequence LIMIT 1000",
        {id, sequence});
    return !rows.ok() || !rows->empty();
  });
  return Parse<v1::JobEvent>(rows);
}

}  // namespace traind
