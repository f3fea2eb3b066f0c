// Downloads models and data from S3.

#include <algorithm>
#include <utility>

#include "worker/hub/fetchers.h"
#include "worker/s3/inputs.h"

namespace traind {
namespace {

class BucketFiles : public ModelFiles {
 public:
  BucketFiles(const std::string& url, S3Input input)
      : ModelFiles(url), input_(std::move(input)) {}

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    if (!input_.selection().objects.contains(name)) return std::nullopt;
    return input_.Fetch(name);
  }

 private:
  const S3Input input_;
};

DataListing::Kind KindOf(const S3Selection& selection) {
  if (selection.kind == S3Selection::Kind::kFile)
    return DataListing::Kind::kFile;
  return selection.kind == S3Selection::Kind::kGlob
             ? DataListing::Kind::kGlob
             : DataListing::Kind::kFolder;
}

class S3 : public Fetcher {
 public:
  bool Handles(const Location& location) const override {
    return IsS3Url(location.text());
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& /*revision*/,
      const Notify& notify) const override {
    ASSIGN_OR_RETURN(S3Input input,
                     S3Input::OpenModel(location.text(), notify));
    return std::make_unique<BucketFiles>(location.text(), std::move(input));
  }

  absl::StatusOr<DataListing> ListData(const Location& location,
                                       const Notify& notify) const override {
    ASSIGN_OR_RETURN(S3Input input, S3Input::OpenData(location.text(), notify));
    DataListing listing{.kind = KindOf(input.selection()),
                        .pinned_reference = location.text()};
    for (const auto& [name, object] : input.selection().objects)
      listing.names.push_back(name);
    // A local copy of the objects then gives the same stream.
    std::ranges::sort(listing.names, {},
                      [](const std::string& name) { return Path(name); });
    listing.fetch = std::bind_front(&S3Input::Fetch, std::move(input));
    return listing;
  }
};

}  // namespace

const Fetcher* S3Fetcher() {
  static const Fetcher* const kFetcher = new S3();
  return kFetcher;
}

}  // namespace traind
