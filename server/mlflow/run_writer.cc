#include "server/mlflow/run_writer.h"

#include <vector>

#include "common/job/job_state.h"
#include "google/protobuf/util/time_util.h"

namespace traind {
namespace {

using v1::Job;

constexpr char kFinished[] = "FINISHED";

int64_t Milliseconds(const google::protobuf::Timestamp& time) {
  return google::protobuf::util::TimeUtil::TimestampToMilliseconds(time);
}

const char* StatusFor(Job::State state) {
  if (state == Job::SUCCEEDED) return kFinished;
  if (state == Job::FAILED) return "FAILED";
  if (state == Job::CANCELLED) return "KILLED";
  return HasRanks(state) ? "RUNNING" : "SCHEDULED";
}

// Returns true if a later job goes on in this one's folder and its run. That
// job reports this one's steps too, and has the last word on the status.
absl::StatusOr<bool> IsTakenOver(JobStore& store, const JobRecord& record) {
  if (!IsFinal(record.job.state())) return false;
  ASSIGN_OR_RETURN(const std::optional<JobRecord> last,
                   store.FindLatestIn(record.job.output_dir()));
  return last &&
         Milliseconds(last->job.create_time()) >
             Milliseconds(record.job.create_time()) &&
         last->notes.mlflow().run_key() == record.notes.mlflow().run_key() &&
         last->job.spec().report().mlflow().experiment() ==
             record.job.spec().report().mlflow().experiment();
}

}  // namespace

void RunWriter::Cursor::Pass(const v1::JobEvent& event) {
  sequence = event.sequence();
  if (event.has_job()) {
    time = Milliseconds(event.job().update_time());
    is_running = event.job().state() != Job::STARTING;
  }
  // The steps that come while a job starts are those of its checkpoint.
  if (is_running) time += 1000 * event.metrics().step_seconds();
}

absl::StatusOr<bool> RunWriter::Advance(const JobRecord& record) {
  absl::StatusOr<bool> complete = Write(record);
  if (!complete.ok()) run_.reset();
  return complete;
}

absl::StatusOr<bool> RunWriter::Write(const JobRecord& record) {
  ASSIGN_OR_RETURN(const bool taken_over, IsTakenOver(store_, record));
  if (taken_over) return true;
  if (!run_) RETURN_IF_ERROR(Open(record));
  if (run_->deleted) return true;
  const Job& job = record.job;
  RETURN_IF_ERROR(WriteTags(TagsOf(job, api_.settings().shown_owner)));
  RETURN_IF_ERROR(WriteParameters(job));
  ASSIGN_OR_RETURN(const bool complete, WriteSteps(record));
  if (complete && job.has_summary()) {
    MetricPoints batch;
    Collect(PointsOf(job.summary(), Milliseconds(job.update_time())), batch);
    RETURN_IF_ERROR(api_.LogPoints(run_->id, batch));
  }
  // A run ends last, so that whoever waits for its end finds all of it.
  if (complete || !IsAtRest(job.state())) RETURN_IF_ERROR(WriteState(job));
  return complete;
}

absl::Status RunWriter::Open(const JobRecord& record) {
  std::string experiment = record.job.spec().report().mlflow().experiment();
  if (experiment.empty()) experiment = api_.settings().experiment;
  ASSIGN_OR_RETURN(const std::string id, api_.OpenExperiment(experiment));
  const v1::MlflowNotes& notes = record.notes.mlflow();
  ASSIGN_OR_RETURN(run_, api_.OpenRun(id, notes.run_key(), record.job.name(),
                                      notes.start_milliseconds()));
  if (run_->deleted) {
    tell_("MLflow's run " + run_->id + " is deleted, so it gets nothing more");
  } else if (run_->id != run_id_) {
    tell_(absl::StrCat("MLflow has the job as run ", run_->id,
                       " of the experiment '", experiment, "'"));
    run_id_ = run_->id;
    cursor_ = {};
    has_added_points_ = false;
  }
  return absl::OkStatus();
}

absl::Status RunWriter::WriteTags(Texts tags) {
  std::erase_if(tags, [&](const auto& tag) {
    return std::exchange(run_->tags[tag.first], tag.second) == tag.second;
  });
  return api_.SetTags(run_->id, tags);
}

absl::Status RunWriter::WriteParameters(const Job& job) {
  Texts added, changed;
  for (const auto& [key, value] : ParametersOf(job.spec())) {
    const auto [entry, is_new] = run_->parameters.try_emplace(key, value);
    if (is_new) added[key] = value;
    // MLflow lets no parameter change, but a resumed job may change some keys.
    if (const std::string tag = TagForChanged(key);
        entry->second != value || run_->tags.contains(tag))
      changed[tag] = value;
  }
  RETURN_IF_ERROR(WriteTags(std::move(changed)));
  absl::Status logged = api_.LogParameters(run_->id, added);
  if (!absl::IsInvalidArgument(logged)) return logged;
  // An older server has lower limits, which must not cost the other entries.
  for (const auto& [key, value] : added) {
    logged = api_.LogParameters(run_->id, {{key, value}});
    if (!absl::IsInvalidArgument(logged)) RETURN_IF_ERROR(logged);
    if (!logged.ok()) tell_("MLflow refuses the parameter " + key);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> RunWriter::WriteSteps(const JobRecord& record) {
  const Job& job = record.job;
  // Step 0 must go first, and a checkpoint's steps come before the outline.
  if (!record.notes.has_outline() && !IsAtRest(job.state())) return true;
  MetricPoints batch;
  Collect(PointsOf(record.notes.outline(),
                   record.notes.mlflow().start_milliseconds()),
          batch);
  ASSIGN_OR_RETURN(const std::vector<v1::JobEvent> events,
                   store_.EventsAfter(job.id(), cursor_.sequence));
  Cursor cursor = cursor_;
  for (const v1::JobEvent& event : events) {
    Cursor next = cursor;
    next.Pass(event);
    if (event.has_metrics()) {
      const MetricPoints points = PointsOf(event.metrics(), next.time);
      if (!batch.empty() &&
          batch.size() + points.size() > MlflowApi::kMaxPoints)
        break;
      Collect(points, batch);
    }
    cursor = next;
  }
  RETURN_IF_ERROR(api_.LogPoints(run_->id, batch));
  cursor_ = cursor;
  // A job that has been deleted has no events left.
  return events.empty() || cursor_.sequence >= job.sequence();
}

absl::Status RunWriter::WriteState(const Job& job) {
  // Running a finished job again leaves its run as it is.
  if (run_->status == kFinished && !has_added_points_) return absl::OkStatus();
  RETURN_IF_ERROR(WriteTags({{"traind.state", Job::State_Name(job.state())}}));
  const char* status = StatusFor(job.state());
  if (std::exchange(run_->status, status) == status) return absl::OkStatus();
  return api_.SetStatus(run_->id, status,
                        IsFinal(job.state())
                            ? std::optional(Milliseconds(job.update_time()))
                            : std::nullopt);
}

void RunWriter::Collect(const MetricPoints& points, MetricPoints& batch) {
  for (const MetricPoint& point : points) {
    int64_t& last = run_->last_steps.try_emplace(point.key, -1).first->second;
    if (point.step <= last) continue;
    last = point.step;
    batch.push_back(point);
    has_added_points_ = true;
  }
}

}  // namespace traind
