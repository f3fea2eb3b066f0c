#include "common/output_folder.h"

#include <system_error>

namespace traind {

Path OutputFolder::RankLog(int attempt, int rank) const {
  return logs() / absl::StrCat("attempt-", attempt, "-rank-", rank, ".log");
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

absl::StatusOr<File> OutputFolder::Claim() const {
  RETURN_IF_ERROR(CheckUsable());
  RETURN_IF_ERROR(MakeFolders(root_));
  absl::StatusOr<File> claim = File::Lock(lock(), /*wait=*/false);
  if (absl::IsAlreadyExists(claim.status())) {
    return BadSpec("another job is writing to ", root_.string());
  }
  RETURN_IF_ERROR(claim.status());
  for (const Path& path : {spec(), metrics(), summary()}) {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }
  RETURN_IF_ERROR(MakeFolders(logs()));
  return claim;
}

}  // namespace traind
