#include "server/scheduler/folder_io.h"

#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/proto_json.h"
#include "common/base/sha256.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/spec_changes.h"
#include "common/net/endpoint.h"
#include "common/spec/saved_spec.h"
#include "common/spec/training_defaults.h"
#include "common/spec/validate.h"
#include "server/scheduler/admission.h"
#include "server/scheduler/disk_use.h"
#include "server/scheduler/job_log.h"
#include "server/scheduler/lifecycle.h"
#include "server/scheduler/resumption.h"

namespace traind {
namespace {

using v1::Job;

constexpr char kMlflowRunFile[] = ".mlflow-run";

// Besides a job's results, traind writes its locks, its staging folders and the
// drafts of its files.
bool IsOwnEntry(const OutputFolder& output, const Path& entry) {
  const std::string name = entry.filename();
  return std::ranges::count(output.Contents(), entry) > 0 ||
         (entry.extension() == ".partial" &&
          IsOwnEntry(output, Path(entry).replace_extension())) ||
         name == kMlflowRunFile || name == ".traind.lock" ||
         name.starts_with(".attempt-");
}

// The ranks are gone, and the caller holds the folder's lock.
absl::Status CloseFolder(const StateFolder& state, const Job& job) {
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  const OutputFolder output(job.output_dir());
  RETURN_IF_ERROR(output.EndAttempts());
  if (!IsAtRest(job.state())) return absl::OkStatus();
  // A summary that cannot be read now may be that of a finished job.
  const absl::StatusOr<std::string> text = ReadFile(output.summary());
  if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
  v1::Summary summary;
  FromJson(text.value_or("{}"), summary).IgnoreError();
  if (summary.state() == Job::SUCCEEDED) {
    // Whoever wrote it may have been killed before this sync.
    ASSIGN_OR_RETURN(const File folder, File::Open(output.root(), O_RDONLY));
    return folder.Sync();
  }
  summary = job.summary();
  summary.set_state(job.state());
  summary.set_steps(job.step());
  summary.set_restarts(job.restarts());
  summary.set_job_id(job.id());
  absl::Status status = WriteFileAtomically(
      output.summary(), ToJson(summary, /*indent=*/true) + "\n");
  // The file may have its name and yet not be on disk.
  if (!status.ok() && job.state() == Job::SUCCEEDED)
    RemoveAll(output.summary());
  return status;
}

// Closes the folder as it will be once the attempt's job has succeeded. If that
// fails, the attempt has failed, and a later one completes the folder.
void SealResult(const StateFolder& state, JobRecord& record,
                std::optional<File>& lock) {
  const auto seal = [&]() -> absl::Status {
    if (!lock) {
      ASSIGN_OR_RETURN(lock, LockFolder(state, record.job));
    }
    JobRecord succeeded = record;
    RETURN_IF_ERROR(Conclude(succeeded, /*max_evictions=*/0).status());
    return CloseFolder(state, succeeded.job);
  };
  const absl::Status status = seal();
  if (status.ok()) return;
  v1::AttemptNotes& attempt = *record.notes.mutable_attempt();
  attempt.clear_summary();
  *attempt.mutable_failure() = FailureOf(
      Failure("the model is trained, but its folder is not complete: ",
              status.message()));
  attempt.mutable_failure()->set_transient(true);
}

// Adds the defaults that the ranks chose. The job's owner can edit a manifest,
// so they are checked like any spec.
void NoteChosenValues(const v1::Manifest& manifest, Job& job) {
  v1::JobSpec spec = job.spec();
  FillSavedDefaults(manifest.spec(), spec);
  if (ValidateSpec(spec).ok()) *job.mutable_spec() = spec;
}

}  // namespace

absl::StatusOr<File> LockFolder(const StateFolder& state, const Job& job) {
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  return OutputFolder(job.output_dir()).Lock();
}

bool IsLockedByAnother(const StateFolder& state, const Job& job) {
  return CheckMayWrite(state, job).ok() &&
         absl::IsInvalidArgument(
             OutputFolder(job.output_dir()).Lock().status());
}

absl::StatusOr<File> OpenAttempt(const StateFolder& state, JobRecord& record) {
  Job& job = record.job;
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  const OutputFolder output(job.output_dir());
  RETURN_IF_ERROR(output.CheckUsable());
  ASSIGN_OR_RETURN(File lock, output.Lock());
  ASSIGN_OR_RETURN(const int number, output.BeginAttempt(job.attempt()));
  job.set_attempt(number);
  RETURN_IF_ERROR(RecordChanges(output, job.changes(), [&] {
    return FormatSavedSpec(job.spec(), GivenSpecOf(record));
  }));
  return lock;
}

absl::Status CheckHasProgress(const Job& job) {
  const OutputFolder output(job.output_dir());
  if (job.checkpoint_step() == 0 || job.spec().output().upload_checkpoints() ||
      !output.ListCheckpoints().empty())
    return absl::OkStatus();
  RETURN_IF_ERROR(DiskWatch::Check());
  return Failure("the job had saved step ", job.checkpoint_step(),
                 ", and no checkpoint is left in ",
                 output.checkpoints().string(),
                 "; put one back, or give --start-over to train from the "
                 "beginning");
}

void NoteMlflowRun(JobRecord& record) {
  const Job& job = record.job;
  const OutputFolder output(job.output_dir());
  const Path file = output.root() / kMlflowRunFile;
  if (output.ListCheckpoints().empty()) RemoveAll(file);
  if (!job.spec().report().has_mlflow()) return;
  // The job's owner can write that file. The digest keeps the owner from naming
  // another user's run, and from having some other file sent to MLflow.
  const std::string word = ReadOrMakeRandomWord(file, 16).value_or(job.id());
  v1::MlflowNotes& notes = *record.notes.mutable_mlflow();
  notes.set_run_key(Sha256::Of(absl::StrCat(job.owner(), "\n", word)));
  notes.set_start_milliseconds(absl::ToUnixMillis(absl::Now()));
}

absl::StatusOr<absl::Duration> CloseAttempt(const StateFolder& state,
                                            const Policy& policy,
                                            JobRecord& record,
                                            std::optional<File>& lock) {
  // Rank 0 may not have lived to sync and report its last checkpoint.
  const OutputFolder output(record.job.output_dir());
  const auto manifest = ReadNewestManifest(output);
  if (lock && manifest.ok() && *manifest &&
      SyncFolder(output.checkpoints()).ok())
    NoteCheckpoint(record, (*manifest)->step());
  if (record.notes.attempt().has_summary()) SealResult(state, record, lock);
  ASSIGN_OR_RETURN(const absl::Duration wait,
                   Conclude(record, policy.max_evictions));
  if (record.job.state() != Job::SUCCEEDED) {
    NoteInterruption(record);
    if (lock) LogIfError(record.job.id(), CloseFolder(state, record.job));
  } else if (manifest.ok() && *manifest) {
    // Until now the spec stayed as submitted, because a job can resume from it.
    NoteChosenValues(**manifest, record.job);
  }
  if (lock) MeasureDiskUse(record.job);
  // Whoever sees the new state may use the folder at once.
  lock.reset();
  return wait;
}

void CloseIdleFolder(const StateFolder& state, const Job& job) {
  const OutputFolder output(job.output_dir());
  if (!CheckMayWrite(state, job).ok() || !Exists(output.logs())) return;
  const absl::StatusOr<File> lock = output.Lock();
  if (lock.ok()) LogIfError(job.id(), CloseFolder(state, job));
}

absl::StatusOr<std::optional<Path>> DiscardIfUnused(const StateFolder& state,
                                                    JobStore& store,
                                                    const std::string& owner,
                                                    const Path& folder) {
  if (folder.parent_path() != state.OutputsOf(owner) ||
      !IsSafeRelativeName(folder.filename().native()) || !Exists(folder))
    return std::nullopt;
  ASSIGN_OR_RETURN(const bool needed, store.Mentions(folder));
  if (needed) return std::nullopt;
  Path discarded = state.scratch() / RandomHex(16);
  std::vector<Path> own = ListFolder(folder);
  const auto others = std::erase_if(own, [&](const Path& entry) {
    return !IsOwnEntry(OutputFolder(folder), entry);
  });
  // Of a link, only the link goes.
  if (std::error_code error;
      others == 0 || std::filesystem::is_symlink(folder, error)) {
    RETURN_IF_ERROR(RenameDurably(folder, discarded));
    return discarded;
  }
  RETURN_IF_ERROR(MakeOneFolder(discarded));
  for (const Path& entry : own)
    RETURN_IF_ERROR(RenameDurably(entry, discarded / entry.filename()));
  return discarded;
}

}  // namespace traind
