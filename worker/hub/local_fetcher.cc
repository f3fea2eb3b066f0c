// Reads models and data in place, from this machine's file system.

#include "common/job/output_folder.h"
#include "worker/hub/fetchers.h"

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

class Local : public Fetcher {
 public:
  bool Handles(const Location& location) const override {
    return location.is_absolute_path();
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& /*revision*/,
      const Notify& /*notify*/) const override {
    const Path folder = location.text();
    if (!IsFolder(folder))
      return absl::NotFoundError(location.text() + ": no such folder");
    const Path exported = OutputFolder(folder).result();
    const bool is_output = !HoldsModel(folder) && IsFolder(exported);
    return std::make_unique<FolderFiles>(is_output ? exported : folder);
  }

  // The path may be a glob or a prefix, so its reader reports a missing file.
  absl::StatusOr<FetchedData> FetchData(
      const Location& location, const Notify& /*notify*/) const override {
    return FetchedData{.path = location.text(),
                       .pinned_reference = location.text()};
  }
};

}  // namespace

const Fetcher* LocalFetcher() {
  static const Fetcher* const kFetcher = new Local();
  return kFetcher;
}

}  // namespace traind
