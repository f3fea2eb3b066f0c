#include "client/folder_job.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/job/eval_loss.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

constexpr size_t kChunkBytes = 512 << 10;
constexpr absl::Duration kLogPoll = absl::Milliseconds(250);

enum class Activity { kAtRest, kRunning, kBetweenAttempts, kKilled };

bool IsLocked(const Path& path) {
  const absl::StatusOr<File> file = File::Open(path, O_RDONLY | O_NONBLOCK);
  return file.ok() && flock(file->descriptor(), LOCK_SH | LOCK_NB) != 0 &&
         errno == EWOULDBLOCK;
}

int LastAttempt(const OutputFolder& output) {
  const std::vector<OutputFolder::Log> logs = output.ListLogs();
  return logs.empty() ? 0 : logs.back().attempt;
}

// Testing a free lock takes it for a moment, which would turn away a job that
// starts just then. So the locks are tested only during an attempt, and that of
// its rank only if its coordinator is gone.
Activity ActivityIn(const OutputFolder& output) {
  const int attempt = LastAttempt(output);
  for (const Path& staging :
       {output.Staging(attempt + 1), output.Staging(attempt)}) {
    if (!Exists(staging)) continue;
    if (IsLocked(output.root() / ".traind.lock") || IsLocked(staging / "lock"))
      return Activity::kRunning;
    if (Exists(staging)) return Activity::kKilled;
  }
  return ReadSummary(output).state() == v1::Job::STATE_UNSPECIFIED
             ? Activity::kBetweenAttempts
             : Activity::kAtRest;
}

absl::Status CheckHoldsJob(const Path& folder) {
  if (HoldsJob(folder)) return absl::OkStatus();
  if (!Exists(folder)) return FileError(folder);
  return Failure(folder.string(), " is not the output folder of a job");
}

// A running job may be in the middle of a line, which is left out.
std::vector<std::string_view> WholeLines(const MappedFile& file) {
  std::vector<std::string_view> lines = absl::StrSplit(file.bytes(), '\n');
  if (!lines.empty()) lines.pop_back();
  return lines;
}

// `summary` is that of a checkpoint, and tells which sets are replayed.
void NoteProgress(const OutputFolder& output, const v1::Summary& summary,
                  v1::Job& job) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(output.metrics());
  if (!file.ok()) return;
  const std::vector<std::string_view> lines = WholeLines(*file);
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    // Parsing every step of a long job would take seconds.
    if (job.step() > 0 && !absl::StrContains(*line, "\"perplexity\"")) continue;
    v1::StepMetrics step;
    if (!FromJson(*line, step).ok()) continue;
    if (job.step() == 0) {
      job.set_step(step.step());
      job.set_loss(step.loss());
    }
    NoteEvalLoss(step, summary.eval(), job);
    if (job.has_eval_loss()) return;
  }
}

// Passes on the log from `place`, whose offset it advances.
absl::Status ReadLog(const Path& path, bool growing, v1::LogChunk& place,
                     const std::function<void(const v1::LogChunk&)>& on_chunk) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  while (place.offset() < std::ssize(file.bytes())) {
    std::string_view text = file.bytes().substr(place.offset(), kChunkBytes);
    const bool cut = text.size() == kChunkBytes;
    // A line is split only if it is longer than a whole chunk.
    const size_t whole = text.rfind('\n') + 1;
    if (cut ? whole > 0 : growing) text = text.substr(0, whole);
    if (text.empty()) break;
    place.set_offset(place.offset() + std::ssize(text));
    v1::LogChunk chunk = place;
    chunk.set_text(Printable(text));
    on_chunk(chunk);
  }
  return absl::OkStatus();
}

}  // namespace

bool HoldsJob(const Path& folder) {
  const OutputFolder output(folder);
  return Exists(output.spec()) || LastAttempt(output) > 0 ||
         Exists(output.Staging(1));
}

absl::StatusOr<v1::Job> ReadFolderJob(const Path& folder) {
  RETURN_IF_ERROR(CheckHoldsJob(folder));
  const OutputFolder output(std::filesystem::absolute(folder));
  v1::Job job;
  if (Exists(output.spec())) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(output.spec()));
    ASSIGN_OR_RETURN(*job.mutable_spec(),
                     ParseSpec(text, output.spec().string()));
  }
  job.set_name(job.spec().name());
  job.set_output_dir(Printable(output.root().string()));
  job.set_attempt(LastAttempt(output));
  const v1::Manifest newest = ReadNewestManifest(output)
                                  .value_or(std::nullopt)
                                  .value_or(v1::Manifest());
  job.set_checkpoint_step(newest.step());
  NoteProgress(output, newest.summary(), job);
  const Activity activity = ActivityIn(output);
  if (activity == Activity::kRunning) {
    job.set_state(v1::Job::RUNNING);
    return job;
  }
  const v1::Summary summary = ReadSummary(output);
  job.set_id(summary.job_id());
  job.set_state(summary.state());
  job.set_restarts(summary.restarts());
  if (job.state() == v1::Job::SUCCEEDED) {
    *job.mutable_summary() = summary;
    job.set_total_steps(summary.steps());
    NoteEvalLoss(summary, job);
  } else if (job.state() == v1::Job::STATE_UNSPECIFIED) {
    job.set_message(
        activity == Activity::kKilled
            ? "it was killed, and can go on in this folder"
            : "it has not ended, and is not running in this folder");
  } else if (job.state() == v1::Job::FAILED) {
    job.set_message("`trainctl logs` has what its ranks wrote");
  }
  return job;
}

absl::Status ReadFolderSteps(
    const Path& folder, int points,
    const std::function<void(const v1::StepMetrics&)>& on_step) {
  const Path path = OutputFolder(folder).metrics();
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const std::vector<std::string_view> lines = WholeLines(file);
  const int64_t count =
      points > 0 ? std::min<int64_t>(points, lines.size()) : lines.size();
  for (int64_t i = 1; i <= count; ++i) {
    const int64_t line = (i * std::ssize(lines) + count - 1) / count;
    v1::StepMetrics step;
    if (!FromJson(lines[line - 1], step).ok())
      return Failure(path.string(), ":", line, ": expected a step's metrics");
    on_step(step);
  }
  return absl::OkStatus();
}

absl::Status ReadFolderLogs(
    const Path& folder, const v1::ReadLogsRequest& request, bool follow,
    const std::function<void(const v1::LogChunk&)>& on_chunk) {
  const OutputFolder output(folder);
  std::map<std::pair<int, int>, v1::LogChunk> places;
  while (true) {
    RETURN_IF_ERROR(CheckHoldsJob(folder));
    // The logs are read afterwards, so an ended job's are read whole.
    const Activity activity = ActivityIn(output);
    const std::vector<OutputFolder::Log> logs = output.ListLogs();
    for (const auto [attempt, rank] : logs) {
      if ((request.has_attempt() && attempt != request.attempt()) ||
          (request.has_rank() && rank != request.rank()))
        continue;
      v1::LogChunk& place = places[{attempt, rank}];
      place.set_attempt(attempt);
      place.set_rank(rank);
      const bool growing =
          activity == Activity::kRunning && attempt == logs.back().attempt;
      RETURN_IF_ERROR(
          ReadLog(output.RankLog(attempt, rank), growing, place, on_chunk));
    }
    if (!follow || activity == Activity::kAtRest ||
        activity == Activity::kKilled)
      return absl::OkStatus();
    absl::SleepFor(kLogPoll);
  }
}

}  // namespace traind
