// Reads models and data in place, from this machine's file system.

#include <map>
#include <utility>
#include <vector>

#include "common/fs/data_files.h"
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

  absl::StatusOr<DataListing> ListData(
      const Location& location, const Notify& /*notify*/) const override {
    const Path path = location.text();
    ASSIGN_OR_RETURN(const std::vector<Path> files, ListFilesBehind(path));
    DataListing listing{.pinned_reference = location.text()};
    if (IsFolder(path)) {
      listing.kind = DataListing::Kind::kFolder;
    } else if (IsGlob(path) && !IndexedPrefix(path)) {
      listing.kind = DataListing::Kind::kGlob;
    } else if (files[0] == path && !path.has_extension() && !Exists(path)) {
      return absl::NotFoundError(
          path.string() +
          ": No such file or directory; a data set on the hub is written "
          "hf://datasets/OWNER/NAME");
    }
    const Path base = IsFolder(path) ? path : FixedParent(path);
    std::map<std::string, Path> paths;
    for (const Path& file : files)
      paths[listing.names.emplace_back(file.lexically_relative(base))] = file;
    listing.fetch = [paths = std::move(paths)](const std::string& name) {
      return paths.at(name);
    };
    return listing;
  }
};

}  // namespace

const Fetcher* LocalFetcher() {
  static const Fetcher* const kFetcher = new Local();
  return kFetcher;
}

}  // namespace traind
