#include "common/job/output_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"

namespace traind {
namespace {

constexpr char kStagingPrefix[] = ".attempt-";
constexpr char kAttemptLock[] = "lock";

// The numbers of a name such as FIRST-1-SECOND-2, whatever its extension.
std::optional<std::pair<int64_t, int>> NumbersOf(const Path& path,
                                                 std::string_view first) {
  const std::vector<std::string> parts =
      absl::StrSplit(path.stem().string(), '-');
  std::pair<int64_t, int> numbers;
  if (parts.size() != 4 || parts[0] != first ||
      !absl::SimpleAtoi(parts[1], &numbers.first) ||
      !absl::SimpleAtoi(parts[3], &numbers.second)) {
    return std::nullopt;
  }
  return numbers;
}

// A log is a side output, which fails no job.
void SyncLogs(const OutputFolder& output, int attempt) {
  for (const OutputFolder::Log& log : output.ListLogs()) {
    if (log.attempt != attempt) continue;
    const absl::StatusOr<File> file = File::Open(
        output.RankLog(attempt, log.rank), O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
    if (file.ok()) file->Sync().IgnoreError();
  }
  SyncFolder(output.logs()).IgnoreError();
}

}  // namespace

OutputFolder OutputFolder::Around(const Path& path) {
  const Path named = path.has_filename() ? path : path.parent_path();
  const OutputFolder parent(named.parent_path());
  const bool inside = (named == parent.model() || named == parent.adapter()) &&
                      HoldsModel(named);
  return inside ? parent : OutputFolder(named);
}

Path OutputFolder::RankLog(int attempt, int rank) const {
  return logs() / absl::StrCat("attempt-", attempt, "-rank-", rank, ".log");
}

Path OutputFolder::Checkpoint(int64_t step, int attempt) const {
  return checkpoints() / absl::StrFormat("step-%08d-attempt-%d", step, attempt);
}

Path OutputFolder::Staging(int attempt) const {
  return root_ / absl::StrCat(kStagingPrefix, attempt);
}

std::vector<OutputFolder::Log> OutputFolder::ListLogs() const {
  std::vector<Log> found;
  for (const Path& path : ListFolder(logs())) {
    const auto numbers = NumbersOf(path, "attempt");
    if (numbers && path == RankLog(numbers->first, numbers->second)) {
      found.push_back({static_cast<int>(numbers->first), numbers->second});
    }
  }
  std::ranges::sort(found, {},
                    [](Log log) { return std::pair(log.attempt, log.rank); });
  return found;
}

std::vector<Path> OutputFolder::ListCheckpoints() const {
  std::vector<Path> found = ListFolder(checkpoints());
  const auto order = [](const Path& path) { return NumbersOf(path, "step"); };
  std::erase_if(found, [&](const Path& path) {
    return !order(path) || path.has_extension();
  });
  std::ranges::sort(found, std::greater(), order);
  return found;
}

int64_t OutputFolder::StepOf(const Path& checkpoint) {
  return NumbersOf(checkpoint, "step")->first;
}

absl::Status OutputFolder::CheckUsable() const {
  return WatchingDisk([this] {
    if (Exists(root_) && !IsFolder(root_)) {
      return BadSpec("the output folder ", root_.string(), " is a file");
    }
    // A copy of the folder may lack the lock, which is hidden.
    const bool resumable = !ListCheckpoints().empty();
    const bool ours = resumable || Exists(lock());
    if (!resumable && Exists(result()) && Exists(manifest())) {
      return BadSpec(root_.string(),
                     " holds a finished job's results, which would be "
                     "overwritten, and no checkpoint; run a new job with "
                     "another --output-dir");
    }
    for (const Path& path : Contents()) {
      if (Exists(path) &&
          !(path == model() || path == adapter() ? resumable : ours)) {
        return BadSpec(path.string(),
                       " exists and would be overwritten; run a new job with "
                       "another --output-dir");
      }
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<File> OutputFolder::Lock() const {
  RETURN_IF_ERROR(MakeFolders(root_));
  absl::StatusOr<File> held = File::Lock(lock(), /*wait=*/false);
  if (!absl::IsAlreadyExists(held.status())) return held;
  return BadSpec("another job is writing to ", root_.string());
}

absl::StatusOr<File> OutputFolder::LockAttempt(int attempt) const {
  return File::Lock(Staging(attempt) / kAttemptLock, /*wait=*/true);
}

absl::Status OutputFolder::CheckUnlocked() const {
  const DiskWatch watch;
  for (const Path& path : ListFolder(root_)) {
    if (path.filename().string().starts_with(kStagingPrefix) &&
        absl::IsAlreadyExists(
            File::Lock(path / kAttemptLock, /*wait=*/false).status())) {
      return BadSpec("another job is writing to ", root_.string());
    }
  }
  return Exists(lock()) ? Lock().status() : DiskWatch::Check();
}

absl::StatusOr<int> OutputFolder::BeginAttempt(int previous) const {
  const DiskWatch watch;
  for (const Log& log : ListLogs()) previous = std::max(previous, log.attempt);
  for (const Path& path : ListCheckpoints()) {
    previous = std::max(previous, NumbersOf(path, "step")->second);
  }
  RETURN_IF_ERROR(EndAttempts());
  for (const Path& folder :
       {logs(), checkpoints(), tensorboard(), Staging(previous + 1)}) {
    RETURN_IF_ERROR(MakeOneFolder(folder));
  }
  if (!Exists(result())) RemoveAll(summary());
  RETURN_IF_ERROR(DiskWatch::Check());
  return previous + 1;
}

absl::Status OutputFolder::EndAttempts() const {
  const DiskWatch watch;
  for (const Path& path : ListFolder(root_)) {
    const std::string name = path.filename();
    if (!name.starts_with(kStagingPrefix)) continue;
    if (int attempt = 0;
        absl::SimpleAtoi(name.substr(sizeof kStagingPrefix - 1), &attempt))
      SyncLogs(*this, attempt);
    // Emptying it in place would let a rank publish half a checkpoint.
    const Path ended = Path(path).replace_extension(".ended");
    if (path != ended) {
      RemoveAll(ended);
      RETURN_IF_ERROR(RenameDurably(path, ended));
    }
    RemoveAll(ended);
  }
  // A rank may have died between a rename and its sync. Whoever sees the new
  // name from here on may count on it.
  for (const Path& folder : {checkpoints(), model(), adapter(), root_}) {
    if (IsFolder(folder)) RETURN_IF_ERROR(SyncFolder(folder));
  }
  return DiskWatch::Check();
}

}  // namespace traind
