#ifndef WORKER_HUB_FAKE_FETCHER_H_
#define WORKER_HUB_FAKE_FETCHER_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "worker/hub/fetchers.h"

namespace traind {

// Fakes a store with revisions, for tests. It serves fake://NAME@REVISION from
// the path ROOT/REVISION/NAME. The default revision is the one that the file
// ROOT/latest names.
class FakeFetcher : public Fetcher {
 public:
  explicit FakeFetcher(Path root) : root_(std::move(root)) {}

  bool Handles(const Location& location) const override {
    return location.scheme() == "fake";
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& revision,
      const Notify& /*notify*/) const override {
    ASSIGN_OR_RETURN(std::string commit, Pin(location.name(), revision));
    Path folder = root_ / commit / location.name();
    return std::make_unique<Files>(location.text(), std::move(folder),
                                   std::move(commit));
  }

  absl::StatusOr<DataListing> ListData(const Location& location,
                                       const Notify& notify) const override {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(location.name(), '@');
    const auto& [name, revision] = parts;
    ASSIGN_OR_RETURN(const std::string commit, Pin(name, revision));
    const Location copy = Location::Parse((root_ / commit / name).native());
    ASSIGN_OR_RETURN(DataListing listing,
                     LocalFetcher()->ListData(copy, notify));
    listing.pinned_reference = absl::StrCat("fake://", name, "@", commit);
    return listing;
  }

 private:
  class Files : public ModelFiles {
   public:
    Files(std::string reference, Path folder, std::string commit)
        : ModelFiles(std::move(reference)),
          folder_(std::move(folder)),
          commit_(std::move(commit)) {}

    absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
      const Path path = folder_ / name;
      return Exists(path) ? std::optional(path) : std::nullopt;
    }
    std::string commit() const override { return commit_; }

   private:
    Path folder_;
    std::string commit_;
  };

  absl::StatusOr<std::string> Pin(const std::string& name,
                                  std::string revision) const {
    if (revision.empty()) {
      ASSIGN_OR_RETURN(revision, ReadWord(root_ / "latest"));
    }
    if (Exists(root_ / revision / name)) return revision;
    return absl::NotFoundError("the fake store has no " + name);
  }

  Path root_;
};

}  // namespace traind

#endif  // WORKER_HUB_FAKE_FETCHER_H_
