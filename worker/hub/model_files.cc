#include "worker/hub/model_files.h"

#include "common/spec/location.h"
#include "worker/hub/fetcher.h"

namespace traind {

absl::StatusOr<std::unique_ptr<ModelFiles>> ModelFiles::Open(
    const std::string& reference, const Notify& notify,
    const std::string& revision) {
  const Location location = Location::Parse(reference);
  ASSIGN_OR_RETURN(const Fetcher* fetcher, FindFetcher(location));
  return fetcher->OpenModel(location, revision, notify);
}

absl::StatusOr<Path> ModelFiles::Require(const std::string& name) {
  ASSIGN_OR_RETURN(std::optional<Path> path, Find(name));
  if (path) return *std::move(path);
  return Missing(name);
}

absl::Status ModelFiles::Missing(std::string_view what) const {
  return absl::NotFoundError(
      absl::StrCat("found no ", what, " for ", reference_));
}

}  // namespace traind
