// Downloads data sets from the Hugging Face hub.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "common/spec/dataset_url.h"
#include "worker/hub/fetchers.h"
#include "worker/hub/hub_repo.h"

namespace traind {
namespace {

// The hub keeps a Parquet copy of most data sets on this branch.
constexpr char kConversionBranch[] = "refs/convert/parquet";

// Orders names part by part, as a local folder's files are ordered.
bool ComesBefore(const std::string& a, const std::string& b) {
  const auto rank = [](char c) {
    return c == '/' ? 0 : static_cast<uint8_t>(c);
  };
  return std::ranges::lexicographical_compare(a, b, {}, rank, rank);
}

struct Commit {
  static absl::StatusOr<Commit> Open(const std::string& id,
                                     const std::string& revision,
                                     const Notify& notify) {
    ASSIGN_OR_RETURN(HubRepo repo, HubRepo::Open(HubRepo::Kind::kDataset, id,
                                                 revision, notify));
    ASSIGN_OR_RETURN(Names names, repo.List());
    std::ranges::sort(names, ComesBefore);
    return Commit{std::make_shared<HubRepo>(std::move(repo)), std::move(names)};
  }

  bool Has(const std::string& name) const {
    return std::ranges::count(names, name) > 0;
  }

  std::shared_ptr<HubRepo> repo;
  Names names;
};

// These are what the `datasets` library passes over, and licences.
bool IsBesideTheData(const std::string& name) {
  const std::string rooted = "/" + name;
  const std::string file = Path(name).filename();
  return absl::StrContains(rooted, "/.") || absl::StrContains(rooted, "/__") ||
         file.starts_with("README") || file.starts_with("LICENSE") ||
         file.starts_with("LICENCE") || file == "config.json" ||
         file == "dataset_info.json" || file == "dataset_infos.json" ||
         file == "requirements.txt";
}

// Returns the commit whose files stand for the whole data set. That is the
// hub's conversion if the data set is a script, or has no format of traind's.
absl::StatusOr<Commit> FindReadable(const DatasetUrl& url, Commit own,
                                    const Notify& notify) {
  const std::string script = Path(url.id).filename().concat(".py");
  const bool has_data = std::ranges::any_of(own.names, [](const auto& name) {
    return !IsBesideTheData(name) && FormatByName(name) != NamedFormat::kOther;
  });
  if (has_data && !own.Has(script)) return own;
  const std::string trouble =
      own.Has(script)
          ? absl::StrCat(url.id, " is loaded by the script ", script,
                         ", and traind runs no code from the hub")
          : url.id + " has no Parquet, Arrow, JSON, CSV, text or .bin files";
  // The conversion is of the default branch, so it serves no other revision.
  if (url.revision.empty() || url.revision == "main") {
    absl::StatusOr<Commit> converted =
        Commit::Open(url.id, kConversionBranch, notify);
    if (converted.ok()) {
      notify(absl::StrCat("Notice: ", trouble,
                          "; reading the hub's Parquet conversion"));
      return converted;
    }
    // A passing fault must not decide which files are trained on.
    if (absl::IsUnavailable(converted.status()) && own.repo->reachable().ok())
      return converted;
  }
  if (!has_data) {
    return Failure(trouble,
                   "; found no Parquet conversion of this revision either, so "
                   "save the data as Parquet or JSON Lines, and give its path");
  }
  notify(absl::StrCat("Warning: ", trouble, "; reading its files as they are"));
  return own;
}

// Returns the matches, with both files of each .bin/.idx pair.
Names Matches(const Names& names, const std::string& glob) {
  std::set<std::string> found;
  for (const std::string& name : names) {
    if (MatchesGlob(glob, name) || MatchesGlob(glob + ".idx", name))
      found.insert({name, PartnerOf(name)});
  }
  Names matches = names;
  std::erase_if(matches,
                [&](const std::string& name) { return !found.contains(name); });
  return matches;
}

absl::StatusOr<DataListing> ListPath(const Commit& commit,
                                     const DatasetUrl& url) {
  const std::string& path = url.path;
  DataListing listing{.published = true,
                      .pinned_reference = url.At(commit.repo->commit())};
  Path folder;
  if (commit.Has(path) || commit.Has(path + ".idx")) {
    const std::string file = commit.Has(path) ? path : path + ".idx";
    listing.names = {file};
    if (commit.Has(PartnerOf(file))) listing.names.push_back(PartnerOf(file));
  } else if (Names inner = NamesUnder(commit.names, path); !inner.empty()) {
    listing.kind = DataListing::Kind::kFolder;
    folder = path;
    listing.names = std::move(inner);
  } else if (HasWildcard(path)) {
    listing.kind = DataListing::Kind::kGlob;
    for (folder = path; HasWildcard(folder.native());)
      folder = folder.parent_path();
    listing.names = NamesUnder(Matches(commit.names, path), folder.native());
  }
  if (listing.kind != DataListing::Kind::kFile) {
    std::erase_if(listing.names, [&](const std::string& name) {
      return IsBesideTheData(name) &&
             (name != kDataCardFile ||
              listing.kind == DataListing::Kind::kGlob);
    });
  }
  if (listing.names.empty()) {
    return absl::NotFoundError(absl::StrCat(url.id, " has no data under '",
                                            path, "'; its files are ",
                                            ListSome(commit.names, 10)));
  }
  listing.fetch = [repo = commit.repo, folder](const std::string& name) {
    return repo->Fetch(folder / name);
  };
  return listing;
}

class HubData : public Fetcher {
 public:
  bool Handles(const Location& location) const override {
    return location.scheme() == kHubScheme;
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& /*revision*/,
      const Notify& /*notify*/) const override {
    return BadSpec("'", location.text(),
                   "': hf:// names only data sets; name a model on the hub as "
                   "OWNER/NAME");
  }

  absl::StatusOr<DataListing> ListData(const Location& location,
                                       const Notify& notify) const override {
    ASSIGN_OR_RETURN(const DatasetUrl url, DatasetUrl::Parse(location.text()));
    ASSIGN_OR_RETURN(Commit commit, Commit::Open(url.id, url.revision, notify));
    if (url.path.empty()) {
      ASSIGN_OR_RETURN(commit, FindReadable(url, std::move(commit), notify));
    }
    return ListPath(commit, url);
  }
};

}  // namespace

const Fetcher* HubDataFetcher() {
  static const Fetcher* const kFetcher = new HubData();
  return kFetcher;
}

}  // namespace traind
