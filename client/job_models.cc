// Makes the model of a job:ID available on this machine.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/escaping.h"
#include "client/commands.h"
#include "client/display.h"
#include "client/job_names.h"
#include "client/remote_files.h"
#include "client/spec_jobs.h"
#include "common/base/text.h"
#include "common/cli/model_arguments.h"
#include "common/fs/folders.h"
#include "common/job/ancestor.h"
#include "common/job/job_state.h"
#include "common/job/output_folder.h"
#include "common/spec/changes.h"
#include "common/spec/location.h"

namespace traind {
namespace {

// Returns true if this machine can read the job's model in its output folder.
// Otherwise a download either gets it, or says what became of it.
bool IsReadableInPlace(const v1::GetServerResponse& server,
                       const v1::Job& job) {
  if (!IsShared(server, job.output_dir())) return false;
  const absl::StatusOr<Ancestor> found =
      FindAncestor(job.output_dir(), /*pre_anneal=*/false);
  return found.ok() && HoldsModel(found->model) &&
         TrainAlike(job.spec(), found->manifest.submitted_spec());
}

absl::Status DownloadModel(const Client& client, const v1::Job& job,
                           const Path& folder) {
  const Path partial = folder.parent_path() / ".download";
  RemoveAll(partial);
  v1::DownloadJobRequest request;
  request.set_id(job.id());
  request.set_only_model(true);
  ProgressDisplay display = StandardErrorDisplay();
  const std::string task = "Downloading the model of job " + job.id() + ", MiB";
  int64_t shown = -1;
  absl::Status status =
      client.Download(request, partial, [&](int64_t bytes, int64_t total) {
        const int64_t most = (total >> 20) + 1;
        const int64_t done = bytes == total ? most : bytes >> 20;
        if (std::exchange(shown, done) != done)
          display.ShowTask(task, done, most);
      });
  if (status.ok()) status = RenameDurably(partial, folder);
  RemoveAll(partial);
  return status;
}

// Removes the other downloads of the same job that no command is using.
void RemoveOthers(const Path& kept) {
  for (const Path& folder : ListFolder(kept.parent_path())) {
    if (folder == kept || !IsFolder(folder)) continue;
    const absl::StatusOr<File> held = File::Open(folder, O_RDONLY);
    if (!held.ok() || flock(held->descriptor(), LOCK_EX | LOCK_NB) != 0)
      continue;
    // Half a folder must never pass for a download.
    const Path doomed = kept.parent_path() / ".download";
    RemoveAll(doomed);
    if (RenameDurably(folder, doomed).ok()) RemoveAll(doomed);
  }
}

// Returns the folder of the user's cache that holds the job's current model.
absl::StatusOr<Path> CachedModel(const Client& client, const v1::Job& job) {
  if (!IsSafeRelativeName(job.id()))
    return Failure("the coordinator sent the bad job id '", job.id(), "'");
  const Path home = std::filesystem::absolute(UserCacheFolder()) / "traind" /
                    "jobs" / job.id();
  RETURN_IF_ERROR(MakeFolders(home.parent_path()));
  RETURN_IF_ERROR(MakeOneFolder(home, 0700));
  ASSIGN_OR_RETURN(const File lock, File::Lock(home / ".lock", /*wait=*/true));
  Path folder = home / (job.state() == v1::Job::SUCCEEDED
                            ? "result"
                            : absl::StrCat("step-", job.checkpoint_step()));
  // A job that went on with changes has another result.
  if (!job.changes().empty())
    folder += absl::StrCat("-change-", job.changes_size());
  if (!IsFolder(folder)) RETURN_IF_ERROR(DownloadModel(client, job, folder));
  RemoveOthers(folder);
  // The descriptor stays open across the exec, so its lock marks the folder as
  // in use until the worker ends.
  if (flock(open(folder.c_str(), O_RDONLY), LOCK_SH) != 0)
    return FileError(folder);
  return folder;
}

absl::StatusOr<Path> FolderOfModel(const Client& client,
                                   const std::string& word, bool has_a_choice) {
  ASSIGN_OR_RETURN(const v1::Job job, FindJob(client, word));
  const std::string& id = job.id();
  const std::string state = v1::Job::State_Name(job.state());
  const bool finished = job.state() == v1::Job::SUCCEEDED;
  if (!finished && job.checkpoint_step() == 0) {
    return Failure("the job is ", state, ", and has saved no checkpoint",
                   IsFinal(job.state())
                       ? ""
                       : " yet; checkpoint.every says how often it saves, and "
                         "`trainctl pause` saves one at once");
  }
  ASSIGN_OR_RETURN(const v1::GetServerResponse server, client.GetServer());
  Path folder = job.output_dir();
  if (!IsReadableInPlace(server, job)) {
    if (has_a_choice) {
      return Failure(
          "--checkpoint needs the job's output folder, which this machine does "
          "not share; get it with `trainctl download ",
          id, " --checkpoints`, and name that folder");
    }
    ASSIGN_OR_RETURN(folder, CachedModel(client, job));
  }
  if (!finished && !has_a_choice) {
    std::cerr << Printable(absl::StrCat("Job ", id, " is ", state,
                                        "; using its newest checkpoint\n"));
  }
  return folder;
}

}  // namespace

absl::Status ProvideJobModels(const Invocation& invocation,
                              const std::vector<std::string>& models,
                              const std::vector<std::string>& with_a_choice) {
  for (const std::string& model : models) {
    // The worker explains that job:ID needs a coordinator.
    if (invocation.config.empty()) continue;
    std::string word = model;
    if (!Location::Parse(model).is_job()) {
      if (Exists(model)) continue;
      ASSIGN_OR_RETURN(const std::optional<v1::Job> job,
                       FindBareJob(invocation, model));
      if (!job) continue;
      word = job->id();
    }
    if (!IsOneLine(model)) return BadSpec("'", model, "' is not plain text");
    ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
    ASSIGN_OR_RETURN(
        const Path folder,
        Annotate(FolderOfModel(*client, word,
                               std::ranges::count(with_a_choice, model) > 0),
                 model));
    // A job's name may have characters that a variable's cannot.
    setenv(JobFolderVariable(absl::BytesToHexString(model)).c_str(),
           folder.c_str(),
           /*replace=*/1);
  }
  return absl::OkStatus();
}

}  // namespace traind
