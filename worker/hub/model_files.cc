#include "worker/hub/model_files.h"

#include "common/job/output_folder.h"
#include "worker/hub/hub_files.h"

namespace traind {
namespace {

class FolderFiles : public ModelFiles {
 public:
  explicit FolderFiles(const Path& folder) : ModelFiles(folder) {}

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    const Path path = Path(reference()) / name;
    return Exists(path) ? std::optional(path) : std::nullopt;
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelFiles>> ModelFiles::Open(
    const std::string& reference, const Notify& notify,
    const std::string& revision) {
  if (!reference.starts_with('/'))
    return OpenOnHub(reference, revision, notify);
  if (!IsFolder(reference)) {
    return absl::NotFoundError(reference + ": no such folder");
  }
  const Path exported = OutputFolder(reference).result();
  const bool is_output = !HoldsModel(reference) && IsFolder(exported);
  return std::make_unique<FolderFiles>(is_output ? exported : Path(reference));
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
