#include "server/upkeep/relocation.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "common/base/text.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "server/scheduler/folder_io.h"
#include "server/scheduler/job_log.h"
#include "server/upkeep/moved_files.h"

namespace traind {
namespace {

// Visits the jobs until `visit` returns false.
absl::Status ForEachJob(JobStore& store,
                        absl::FunctionRef<bool(v1::Job&)> visit) {
  int64_t after = 0;
  do {
    ASSIGN_OR_RETURN(JobStore::Page page, store.List(after, /*limit=*/500));
    if (!std::ranges::all_of(page.jobs, visit)) break;
    after = page.next;
  } while (after > 0);
  return absl::OkStatus();
}

// Stores before version 3 do not record the folder. A job gives it away if one
// of its paths ends like an output folder or an upload that is here.
std::optional<std::string> FolderImpliedBy(const StateFolder& state,
                                           JobRecord record) {
  const size_t shared_size = state.shared().native().size();
  const v1::Job& job = record.job;
  for (const Path& here :
       {state.OutputsOf(job.owner()) / job.id(), state.TreesOf(job.owner())}) {
    for (const std::string* path : PathsIn(record)) {
      const size_t at = path->find(here.native().substr(shared_size));
      if (at != std::string::npos && at > 0 && IsFolder(here))
        return path->substr(0, at);
    }
  }
  return std::nullopt;
}

bool HoldsJobs(const Path& shared) {
  return IsFolder(shared / "jobs") || IsFolder(shared / "uploads");
}

// Returns the paths that the folder has had, and that something may still name.
absl::StatusOr<std::vector<std::string>> FormerPaths(
    const StateFolder& state, JobStore& store, const v1::SharedFolders& known) {
  std::vector<std::string> paths(known.paths().begin(), known.paths().end());
  if (paths.empty()) {
    RETURN_IF_ERROR(ForEachJob(store, [&](v1::Job& job) {
      if (auto implied = FolderImpliedBy(state, {.job = std::move(job)}))
        paths.push_back(*std::move(implied));
      return paths.empty();
    }));
  }
  std::erase(paths, state.shared().string());
  return paths;
}

// `folders` holds the former paths and the present one, longest first, because
// one may lie below another.
void Redirect(const std::vector<std::string>& folders,
              const std::string& present, std::string& path) {
  const auto holder = std::ranges::find_if(
      folders,
      [&](const std::string& folder) { return IsUnder(path, folder); });
  if (holder != folders.end() && path.starts_with(*holder))
    path.replace(0, holder->size(), present);
}

absl::Status StopRanksAtTheOldPath(JobStore& store) {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, store.ListUnfinished());
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(JobRecord record, store.Get(id));
    if (!HasRanks(record.job.state())) continue;
    record.notes.mutable_attempt()->set_requeue_reason(
        "the coordinator's folder has moved");
    RETURN_IF_ERROR(store.Amend(record));
  }
  return absl::OkStatus();
}

absl::Status ChangeFilesOf(const StateFolder& state, const v1::Job& job,
                           absl::FunctionRef<void(std::string&)> change) {
  if (job.attempt() == 0 || !IsFolder(job.output_dir()))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const File lock, LockFolder(state, job));
  return ChangePathsInFiles(OutputFolder(job.output_dir()), change);
}

}  // namespace

absl::Status FollowMovedFolder(const StateFolder& state, JobStore& store) {
  const std::string present = state.shared();
  v1::SharedFolders known;
  RETURN_IF_ERROR(store.ReadNote(known));
  if (known.paths_size() == 1 && known.paths(0) == present)
    return absl::OkStatus();
  const bool has_just_moved =
      known.paths().empty() || *known.paths().rbegin() != present;
  ASSIGN_OR_RETURN(const std::vector<std::string> former,
                   FormerPaths(state, store, known));
  if (!former.empty() && !HoldsJobs(present) && HoldsJobs(former.back())) {
    // Nothing was moved, and the operator has chosen another folder for new
    // jobs.
    LOG(WARNING) << "The files of earlier jobs stay in "
                 << Printable(former.back());
  } else if (!former.empty()) {
    LOG(WARNING) << Printable(absl::StrCat("Changing the jobs' paths from ",
                                           former.back(), " to ", present));
    if (has_just_moved) RETURN_IF_ERROR(StopRanksAtTheOldPath(store));
    known.mutable_paths()->Assign(former.begin(), former.end());
    known.add_paths(present);
    RETURN_IF_ERROR(store.WriteNote(known));

    std::vector<std::string> folders(known.paths().begin(),
                                     known.paths().end());
    std::ranges::sort(folders, std::greater(), &std::string::size);
    const auto change = [&](std::string& path) {
      Redirect(folders, present, path);
    };
    for (const std::string& folder : former)
      RETURN_IF_ERROR(store.ChangePaths(folder, change));
    bool complete = true;
    RETURN_IF_ERROR(ForEachJob(store, [&](const v1::Job& job) {
      const absl::Status status =
          WatchingDisk([&] { return ChangeFilesOf(state, job, change); });
      LogIfError(job.id(), Annotate(status, "its files keep the old paths"));
      complete &= status.ok();
      return true;
    }));
    if (!complete) return absl::OkStatus();
  }
  known.Clear();
  known.add_paths(present);
  return store.WriteNote(known);
}

}  // namespace traind
