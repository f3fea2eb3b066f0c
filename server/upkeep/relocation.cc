#include "server/upkeep/relocation.h"

#include <algorithm>
#include <functional>
#include <map>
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

// Returns true if the jobs' files are still in `former`, and none is in the
// present folder. The operator has then chosen a folder for new jobs, or has
// yet to copy the files. Equal uploads have equal names, so they count last.
absl::StatusOr<bool> HaveStayed(JobStore& store, const std::string& former,
                                const std::string& present) {
  for (const char* part : {"/jobs/", "/uploads/"}) {
    ASSIGN_OR_RETURN(const std::vector<JobStore::Mention> mentions,
                     store.ListMentions(former + part));
    bool stayed = false;
    for (const auto& [path, id] : mentions) {
      if (Exists(present + path.substr(former.size()))) return false;
      stayed = stayed || Exists(path);
    }
    if (stayed) return true;
  }
  return false;
}

// Returns the other paths that the folder has had, oldest first.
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

// Replaces the former paths of the folder by the present one.
class Redirector {
 public:
  Redirector(const StateFolder& state, const std::vector<std::string>& former) {
    for (const std::string& folder : former) targets_[folder] = state.shared();
    // These stay, even if they lie below a former path.
    for (const Path& root : state.data_roots) targets_.try_emplace(root, root);
    targets_[state.shared()] = state.shared();
  }

  void operator()(std::string& path) const {
    // Of the folders that hold the path, the deepest comes first.
    for (const auto& [folder, target] : targets_) {
      if (!path.starts_with(folder) || !IsUnder(path, folder)) continue;
      path.replace(0, folder.size(), target);
      return;
    }
  }

 private:
  std::map<std::string, std::string, std::greater<>> targets_;
};

absl::Status StopRanksAtAnOldPath(JobStore& store, const Redirector& redirect) {
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, store.ListUnfinished());
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(JobRecord record, store.Get(id));
    const auto moves = [&](const std::string* path) {
      std::string changed = *path;
      redirect(changed);
      return changed != *path;
    };
    if (!HasRanks(record.job.state()) ||
        std::ranges::none_of(PathsIn(record), moves))
      continue;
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
  if (known.is_followed() && !known.paths().empty() &&
      *known.paths().rbegin() == present)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> former,
                   FormerPaths(state, store, known));
  // No path is ever forgotten, as this start may be in a wrong folder.
  known.Clear();
  known.mutable_paths()->Add(former.begin(), former.end());
  known.add_paths(present);
  known.set_is_followed(former.empty());
  RETURN_IF_ERROR(store.WriteNote(known));

  std::vector<std::string> moved;
  for (const std::string& folder : former) {
    ASSIGN_OR_RETURN(const bool stayed, WatchingDisk([&] {
                       return HaveStayed(store, folder, present);
                     }));
    if (!stayed) moved.push_back(folder);
    if (stayed)
      LOG(WARNING) << "The files of earlier jobs stay in " << Printable(folder);
  }
  if (moved.empty()) return absl::OkStatus();
  LOG(WARNING) << Printable(absl::StrCat("Changing the jobs' paths from ",
                                         moved.back(), " to ", present));
  const Redirector redirect(state, moved);
  RETURN_IF_ERROR(StopRanksAtAnOldPath(store, redirect));
  for (const std::string& folder : moved)
    RETURN_IF_ERROR(store.ChangePaths(folder, redirect));
  bool complete = moved == former;
  bool has_folders = false, lacks_folders = false;
  RETURN_IF_ERROR(ForEachJob(store, [&](const v1::Job& job) {
    if (job.attempt() > 0 && IsUnder(job.output_dir(), present))
      (IsFolder(job.output_dir()) ? has_folders : lacks_folders) = true;
    const absl::Status status =
        WatchingDisk([&] { return ChangeFilesOf(state, job, redirect); });
    LogIfError(job.id(), Annotate(status, "its files keep the old paths"));
    complete &= status.ok();
    return true;
  }));
  // If all folders are missing, they may yet be restored.
  known.set_is_followed(complete && (has_folders || !lacks_folders));
  return store.WriteNote(known);
}

}  // namespace traind
