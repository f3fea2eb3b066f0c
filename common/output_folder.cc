#include "common/output_folder.h"

#include <system_error>

namespace traind {
namespace {

constexpr char kLogPrefix[] = "attempt-";

}  // namespace

Path OutputFolder::RankLog(int attempt, int rank) const {
  return logs() / absl::StrCat(kLogPrefix, attempt, "-rank-", rank, ".log");
}

absl::Status OutputFolder::CheckUsable() const {
  if (Exists(root_) && !IsFolder(root_)) {
    return BadSpec("the output folder ", root_.string(), " is a file");
  }
  const bool ours = Exists(lock());
  for (const Path& path : {model(), spec(), metrics(), summary(), logs()}) {
    if (Exists(path) && (!ours || path == model())) {
      return BadSpec(path.string(),
                     " exists and would be overwritten; choose another "
                     "--output-dir");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<File> OutputFolder::Lock() const {
  absl::StatusOr<File> held = File::Lock(lock(), /*wait=*/false);
  if (!absl::IsAlreadyExists(held.status())) return held;
  return BadSpec("another job is writing to ", root_.string());
}

absl::StatusOr<File> OutputFolder::Claim() const {
  RETURN_IF_ERROR(CheckUsable());
  RETURN_IF_ERROR(MakeFolders(root_));
  ASSIGN_OR_RETURN(File claim, Lock());
  RETURN_IF_ERROR(MakeFolders(logs()));
  // The spec stays until the job replaces it: it may be the job's own input.
  std::error_code ignored;
  std::filesystem::remove(metrics(), ignored);
  std::filesystem::remove(summary(), ignored);
  for (const auto& log : std::filesystem::directory_iterator(logs(), ignored)) {
    if (log.path().filename().string().starts_with(kLogPrefix)) {
      std::filesystem::remove(log, ignored);
    }
  }
  return claim;
}

}  // namespace traind
