// Downloads models from the Hugging Face hub.

#include <utility>

#include "worker/hub/fetchers.h"
#include "worker/hub/hub_repo.h"

namespace traind {
namespace {

class HubFiles : public ModelFiles {
 public:
  HubFiles(const std::string& id, HubRepo repo)
      : ModelFiles(id), repo_(std::move(repo)) {}

  std::string commit() const override { return repo_.commit(); }

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    return repo_.Find(name);
  }

  absl::Status Missing(std::string_view what) const override {
    if (repo_.reachable().ok()) return ModelFiles::Missing(what);
    return Annotate(repo_.reachable(), absl::StrCat("the cache has no ", what));
  }

 private:
  HubRepo repo_;
};

class Hub : public Fetcher {
 public:
  bool Handles(const Location& location) const override {
    return location.is_hub_id();
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& revision,
      const Notify& notify) const override {
    ASSIGN_OR_RETURN(HubRepo repo,
                     HubRepo::Open(HubRepo::Kind::kModel, location.text(),
                                   revision, notify));
    return std::make_unique<HubFiles>(location.text(), std::move(repo));
  }

  absl::StatusOr<DataListing> ListData(
      const Location& location, const Notify& /*notify*/) const override {
    return BadSpec("'", location.text(), "' is the id of a model, not of data");
  }
};

}  // namespace

const Fetcher* HubFetcher() {
  static const Fetcher* const kFetcher = new Hub();
  return kFetcher;
}

}  // namespace traind
