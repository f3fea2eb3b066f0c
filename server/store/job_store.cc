#include "server/store/job_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/job/job_state.h"
#include "google/protobuf/util/time_util.h"
#include "server/store/schema.h"

namespace traind {
namespace {

using Blob = Database::Blob;
using Columns = absl::StatusOr<std::vector<std::string>>;

constexpr int64_t kReserveBytes = 4 << 20;

template <typename Message>
absl::StatusOr<std::vector<Message>> Parse(const Columns& columns) {
  RETURN_IF_ERROR(columns.status());
  std::vector<Message> messages;
  for (const std::string& column : *columns) {
    RETURN_IF_ERROR(ParseColumn(column, messages.emplace_back()));
  }
  return messages;
}

absl::StatusOr<std::optional<JobRecord>> ParseRecord(const Columns& columns) {
  RETURN_IF_ERROR(columns.status());
  if (columns->empty()) return std::nullopt;
  JobRecord record;
  RETURN_IF_ERROR(ParseColumn((*columns)[0], record.job));
  RETURN_IF_ERROR(ParseColumn((*columns)[1], record.notes));
  return record;
}

// Of a number and a job a row, and one row more than the page takes.
absl::StatusOr<JobStore::Page> ParsePage(const Columns& rows, int64_t limit) {
  RETURN_IF_ERROR(rows.status());
  const std::vector<std::string>& columns = *rows;
  JobStore::Page page;
  size_t bytes = 0;
  for (size_t i = 0; i < columns.size(); i += 2) {
    bytes += columns[i + 1].size();
    if (std::ssize(page.jobs) == limit ||
        (i > 0 && bytes > JobStore::kMaxPageBytes)) {
      page.next = std::stoll(columns[i - 2]);
      break;
    }
    RETURN_IF_ERROR(ParseColumn(columns[i + 1], page.jobs.emplace_back()));
  }
  return page;
}

std::string RequestKey(const std::string& owner,
                       const std::string& request_id) {
  return request_id.empty() ? "" : absl::StrCat(owner, "/", request_id);
}

absl::Status Append(Database& database, const std::string& id,
                    const v1::JobEvent& event) {
  if (event.has_metrics()) {
    RETURN_IF_ERROR(
        database.Execute("REPLACE INTO metrics VALUES (?, ?, ?)",
                         {id, event.metrics().step(),
                          Blob{event.metrics().SerializeAsString()}}));
  }
  if (event.has_resumed()) {
    RETURN_IF_ERROR(
        database.Execute("DELETE FROM metrics WHERE job_id = ? AND step > ?",
                         {id, event.resumed().step()}));
  }
  return database.Execute(
      "INSERT INTO events VALUES (?, ?, ?)",
      {id, event.sequence(), Blob{event.SerializeAsString()}});
}

absl::Status Replace(Database& writer, const JobRecord& record) {
  const v1::Job& job = record.job;
  return writer.Execute(
      "UPDATE jobs SET finished = ?, updated = ?, checkpoint_bytes = ?, job = "
      "?, notes = ? WHERE id = ?",
      {int64_t{IsFinal(job.state())}, job.update_time().seconds(),
       job.checkpoint_bytes(), Blob{job.SerializeAsString()},
       Blob{record.notes.SerializeAsString()}, job.id()});
}

absl::Status ChangePathsOf(Database& writer, const std::string& id,
                           const std::string& prefix,
                           absl::FunctionRef<void(std::string&)> change) {
  ASSIGN_OR_RETURN(std::optional<JobRecord> record,
                   ParseRecord(writer.Query(
                       "SELECT job, notes FROM jobs WHERE id = ?", {id})));
  if (!record) return absl::OkStatus();
  for (std::string* path : PathsIn(*record)) change(*path);
  RETURN_IF_ERROR(writer.Execute(
      "UPDATE jobs SET output_dir = ?, job = ?, notes = ? WHERE id = ?",
      {record->job.output_dir(), Blob{record->job.SerializeAsString()},
       Blob{record->notes.SerializeAsString()}, id}));
  RETURN_IF_ERROR(writer.Execute("DELETE FROM paths WHERE job_id = ?", {id}));
  RETURN_IF_ERROR(IndexPaths(writer, *std::move(record)));

  ASSIGN_OR_RETURN(
      std::vector<v1::JobEvent> events,
      Parse<v1::JobEvent>(writer.Query(
          "SELECT event FROM events WHERE job_id = ? AND instr(event, ?)",
          {id, Blob{prefix}})));
  for (v1::JobEvent& event : events) {
    if (!event.has_job()) continue;
    JobRecord past{.job = event.job()};
    for (std::string* path : PathsIn(past)) change(*path);
    *event.mutable_job() = std::move(past.job);
    RETURN_IF_ERROR(writer.Execute(
        "UPDATE events SET event = ? WHERE job_id = ? AND sequence = ?",
        {Blob{event.SerializeAsString()}, id, event.sequence()}));
  }
  return absl::OkStatus();
}

// No path is UTF-8 and has this byte, so every path that begins with `prefix`
// sorts before the result.
std::string EndOf(const std::string& prefix) { return prefix + '\xff'; }

// Stores the record and its events. The caller has begun a transaction.
absl::Status Write(Database& writer, JobRecord& record,
                   std::vector<v1::JobEvent> events, bool announce) {
  v1::Job& job = record.job;
  int64_t sequence = job.sequence();
  job.set_sequence(sequence + std::ssize(events) + announce);
  *job.mutable_update_time() =
      google::protobuf::util::TimeUtil::GetCurrentTime();
  if (announce) *events.emplace_back().mutable_job() = job;
  for (v1::JobEvent& event : events) {
    event.set_sequence(++sequence);
    RETURN_IF_ERROR(Append(writer, job.id(), event));
  }
  return Replace(writer, record);
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const Path& path) {
  ASSIGN_OR_RETURN(Database writer, OpenStoreFile(path));
  ASSIGN_OR_RETURN(Database reader, OpenStoreFile(path));
  std::unique_ptr<JobStore> store(new JobStore(
      std::move(writer), std::move(reader), Path(path).concat(".reserve")));
  store->Reserve();
  return store;
}

void JobStore::Reserve() {
  if (Exists(reserve_)) return;
  const absl::StatusOr<File> file = File::Open(reserve_, O_WRONLY | O_CREAT);
  if (file.ok() && posix_fallocate(file->descriptor(), 0, kReserveBytes) != 0)
    unlink(reserve_.c_str());
}

absl::Status JobStore::Commit(absl::FunctionRef<absl::Status(Database&)> body) {
  const absl::Status status = writer_.Transact(body);
  return status.ok() || unlink(reserve_.c_str()) != 0 ? status
                                                      : writer_.Transact(body);
}

absl::StatusOr<JobRecord> JobStore::Insert(JobRecord record,
                                           const std::string& request_id) {
  const absl::MutexLock lock(writer_mutex_);
  const v1::Job& job = record.job;
  *record.job.mutable_create_time() =
      google::protobuf::util::TimeUtil::GetCurrentTime();
  RETURN_IF_ERROR(writer_.Transact([&](Database& writer) {
    RETURN_IF_ERROR(writer.Execute(
        "INSERT INTO jobs (id, request_id, output_dir, finished, job) VALUES "
        "(?, NULLIF(?, ''), ?, 0, '')",
        {job.id(), RequestKey(job.owner(), request_id), job.output_dir()}));
    RETURN_IF_ERROR(IndexPaths(writer, record));
    return Write(writer, record, {}, /*announce=*/true);
  }));
  return record;
}

absl::StatusOr<JobRecord> JobStore::Update(
    JobRecord record, const std::vector<v1::JobEvent>& events) {
  const absl::MutexLock lock(writer_mutex_);
  ASSIGN_OR_RETURN(const JobRecord before, Get(record.job.id()));
  const bool announce = before.job.state() != record.job.state() ||
                        before.job.message() != record.job.message();
  if (before.job.name() != record.job.name() ||
      !std::ranges::equal(before.job.spec().tags(), record.job.spec().tags())) {
    ASSIGN_OR_RETURN(
        const int64_t number,
        writer_.QueryInteger("SELECT number FROM jobs WHERE id = ?",
                             {record.job.id()}));
    labels_.Add(number, record.job);
  }
  RETURN_IF_ERROR(Commit([&](Database& writer) {
    record.job.set_sequence(before.job.sequence());
    // A job that is resumed with another spec may name further files.
    if (!HasRanks(record.job.state()))
      RETURN_IF_ERROR(IndexPaths(writer, record));
    return Write(writer, record, events, announce);
  }));
  if (announce && record.job.state() == v1::Job::STARTING) Reserve();
  WakeWatchers(record.job);
  if (observer_) observer_(record);
  return record;
}

absl::Status JobStore::Amend(const JobRecord& record) {
  const absl::MutexLock lock(writer_mutex_);
  return writer_.Transact(
      [&](Database& writer) { return Replace(writer, record); });
}

absl::Status JobStore::ChangePaths(
    const std::string& prefix, absl::FunctionRef<void(std::string&)> change) {
  const absl::MutexLock lock(writer_mutex_);
  return writer_.Transact([&](Database& writer) -> absl::Status {
    ASSIGN_OR_RETURN(
        const std::vector<std::string> ids,
        writer.Query(
            "SELECT DISTINCT job_id FROM paths WHERE path >= ? AND path < ?",
            {prefix, EndOf(prefix)}));
    for (const std::string& id : ids)
      RETURN_IF_ERROR(ChangePathsOf(writer, id, prefix, change));
    return absl::OkStatus();
  });
}

void JobStore::Observe(std::function<void(const JobRecord&)> observer) {
  const absl::MutexLock lock(writer_mutex_);
  observer_ = std::move(observer);
}

absl::Status JobStore::Delete(const std::string& id) {
  const absl::MutexLock lock(writer_mutex_);
  ASSIGN_OR_RETURN(const std::vector<std::string> row,
                   Read("SELECT number, job FROM jobs WHERE id = ?", {id}));
  RETURN_IF_ERROR(Commit([&](Database& writer) {
    for (const char* sql :
         {"DELETE FROM jobs WHERE id = ?", "DELETE FROM paths WHERE job_id = ?",
          "DELETE FROM events WHERE job_id = ?",
          "DELETE FROM metrics WHERE job_id = ?"}) {
      RETURN_IF_ERROR(writer.Execute(sql, {id}));
    }
    return absl::OkStatus();
  }));
  if (v1::Job job; !row.empty() && job.ParseFromString(row[1]))
    labels_.Remove(std::stoll(row[0]), job);
  const absl::MutexLock sequences_lock(sequences_mutex_);
  sequences_.erase(id);
  return absl::OkStatus();
}

Columns JobStore::Read(std::string_view sql,
                       std::initializer_list<Database::Argument> arguments) {
  const absl::MutexLock lock(reader_mutex_);
  return reader_.Query(sql, arguments);
}

absl::StatusOr<JobRecord> JobStore::Get(const std::string& id) {
  ASSIGN_OR_RETURN(
      std::optional<JobRecord> record,
      ParseRecord(Read("SELECT job, notes FROM jobs WHERE id = ?", {id})));
  if (!record) return absl::NotFoundError("there is no job '" + id + "'");
  return *std::move(record);
}

absl::StatusOr<std::optional<JobRecord>> JobStore::FindByRequest(
    const std::string& owner, const std::string& request_id) {
  return ParseRecord(Read("SELECT job, notes FROM jobs WHERE request_id = ?",
                          {RequestKey(owner, request_id)}));
}

absl::StatusOr<std::optional<JobRecord>> JobStore::FindLatestIn(
    const std::string& output_dir) {
  return ParseRecord(
      Read("SELECT job, notes FROM jobs WHERE output_dir = ? ORDER BY number "
           "DESC LIMIT 1",
           {output_dir}));
}

absl::StatusOr<bool> JobStore::Mentions(const std::string& prefix) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> found,
      Read("SELECT path FROM paths WHERE path >= ? AND path < ? LIMIT 1",
           {prefix, EndOf(prefix)}));
  return !found.empty();
}

absl::StatusOr<std::vector<JobStore::Mention>> JobStore::ListMentions(
    const std::string& prefix) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> columns,
      Read("SELECT path, job_id FROM paths WHERE path >= ? AND path < ?",
           {prefix, EndOf(prefix)}));
  std::vector<Mention> mentions;
  for (size_t i = 0; i < columns.size(); i += 2)
    mentions.push_back({columns[i], columns[i + 1]});
  return mentions;
}

absl::StatusOr<std::vector<JobStore::Holding>> JobStore::ListHoldings() {
  std::vector<Holding> holdings;
  // Other reads get their turn between the pages.
  for (std::string after;; after = holdings.back().id) {
    ASSIGN_OR_RETURN(
        const std::vector<std::string> columns,
        Read("SELECT id, checkpoint_bytes, finished, updated FROM jobs INDEXED "
             "BY jobs_with_checkpoints WHERE checkpoint_bytes != 0 AND id > ? "
             "ORDER BY id LIMIT 500",
             {after}));
    if (columns.empty()) return holdings;
    for (size_t i = 0; i < columns.size(); i += 4) {
      holdings.push_back({columns[i], std::stoll(columns[i + 1]),
                          columns[i + 2] == "1",
                          absl::FromUnixSeconds(std::stoll(columns[i + 3]))});
    }
  }
}

absl::Status JobStore::ReadNote(google::protobuf::MessageLite& note) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> found,
      Read("SELECT note FROM notes WHERE type = ?", {note.GetTypeName()}));
  return ParseColumn(found.empty() ? "" : found[0], note);
}

absl::Status JobStore::WriteNote(const google::protobuf::MessageLite& note) {
  const absl::MutexLock lock(writer_mutex_);
  return writer_.Transact([&](Database& writer) {
    return writer.Execute("REPLACE INTO notes VALUES (?, ?)",
                          {note.GetTypeName(), Blob{note.SerializeAsString()}});
  });
}

absl::StatusOr<JobStore::Page> JobStore::List(int64_t after, int64_t limit) {
  return ParsePage(Read("SELECT number, job FROM jobs WHERE number > ? ORDER "
                        "BY number LIMIT ?",
                        {after, limit + 1}),
                   limit);
}

absl::StatusOr<JobStore::Page> JobStore::ListNewest(int64_t before,
                                                    int64_t limit) {
  return ParsePage(Read("SELECT number, job FROM jobs WHERE number < ? ORDER "
                        "BY number DESC LIMIT ?",
                        {before, limit + 1}),
                   limit);
}

Columns JobStore::ListUnfinished() {
  return Read("SELECT id FROM jobs WHERE finished = 0 ORDER BY number");
}

absl::StatusOr<std::vector<v1::JobEvent>> JobStore::EventsAfter(
    const std::string& id, int64_t sequence) {
  return Parse<v1::JobEvent>(
      Read("SELECT event FROM events WHERE job_id = ? AND sequence > ? ORDER "
           "BY sequence LIMIT 1000",
           {id, sequence}));
}

void JobStore::WakeWatchers(const v1::Job& job) {
  const absl::MutexLock lock(sequences_mutex_);
  sequences_[job.id()] = job.sequence();
}

void JobStore::AwaitEventAfter(const std::string& id, int64_t sequence,
                               std::chrono::milliseconds timeout) {
  const auto has_event = [&] {
    sequences_mutex_.AssertReaderHeld();
    const auto latest = sequences_.find(id);
    return latest != sequences_.end() && latest->second > sequence;
  };
  const absl::MutexLock lock(sequences_mutex_);
  sequences_mutex_.AwaitWithTimeout(absl::Condition(&has_event),
                                    absl::FromChrono(timeout));
}

absl::StatusOr<std::vector<v1::StepMetrics>> JobStore::MetricsAfter(
    const std::string& id, int64_t step, int64_t limit) {
  return Parse<v1::StepMetrics>(
      Read("SELECT metrics FROM metrics WHERE job_id = ? AND step > ? ORDER BY "
           "step LIMIT ?",
           {id, step, limit}));
}

absl::StatusOr<std::vector<v1::StepMetrics>> JobStore::SampleMetrics(
    const std::string& id, int64_t count, int64_t stride) {
  return Parse<v1::StepMetrics>(Read(
      R"(WITH RECURSIVE
           points(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM points WHERE i < ?2),
           last(step) AS MATERIALIZED (SELECT MAX(step) / ?3 FROM metrics WHERE job_id = ?1)
         SELECT metrics FROM metrics
         WHERE job_id = ?1 AND step IN (SELECT (i * last.step + ?2 - 1) / ?2 * ?3 FROM points, last)
         ORDER BY step)",
      {id, count, stride}));
}

absl::StatusOr<std::vector<v1::StepMetrics>> JobStore::SampleEvaluations(
    const JobRecord& record, int64_t count) {
  const v1::Outline& outline = record.notes.outline();
  if (outline.eval_every_steps() == 0) return std::vector<v1::StepMetrics>();
  if (!record.job.spec().eval().has_every_epochs())
    return SampleMetrics(record.job.id(), count, outline.eval_every_steps());
  // Epochs end at uneven steps. Every evaluation names the same sets, tasks and
  // prompts, so SQLite can look for one of them without parsing anything.
  v1::SampleAnswer named;
  named.set_prompt(!outline.eval().empty()    ? outline.eval().begin()->first
                   : !outline.tasks().empty() ? outline.tasks().begin()->first
                   : !outline.sample_answers().empty()
                       ? outline.sample_answers(0).prompt()
                       : "");
  if (named.prompt().empty()) return std::vector<v1::StepMetrics>();
  // The key of a map is encoded as the prompt is, as a text in field 1.
  const std::string bytes = named.SerializeAsString();
  ASSIGN_OR_RETURN(std::vector<v1::StepMetrics> steps,
                   Parse<v1::StepMetrics>(Read(
                       R"(WITH found(step, later, total) AS (
           SELECT step, ROW_NUMBER() OVER (ORDER BY step DESC) - 1, COUNT(*) OVER ()
           FROM metrics WHERE job_id = ?1 AND INSTR(metrics, ?3))
         SELECT metrics FROM metrics
         WHERE job_id = ?1 AND step IN (SELECT step FROM found WHERE later % ((total + ?2 - 1) / ?2) = 0)
         ORDER BY step)",
                       {record.job.id(), count, Database::Blob{bytes}})));
  // A step's numbers may hold those bytes by chance.
  std::erase_if(steps, [](const v1::StepMetrics& step) {
    return step.eval().empty() && step.tasks().empty() &&
           step.sample_answers().empty();
  });
  return steps;
}

}  // namespace traind
