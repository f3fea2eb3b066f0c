#include "worker/data/source_files.h"

#include <algorithm>
#include <set>
#include <string>
#include <system_error>

#include "common/fs/git_lfs.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"
#include "worker/data/formats/files.h"
#include "worker/data/layout/file_choice.h"

namespace traind {
namespace {

// Also pins `reference` to the revision that was listed.
absl::StatusOr<DataListing> ListAndPin(std::string& reference,
                                       Fetchers fetchers,
                                       const Notify& notify) {
  const Location location = Location::Parse(reference);
  ASSIGN_OR_RETURN(const Fetcher* fetcher, FindFetcher(location, fetchers));
  ASSIGN_OR_RETURN(DataListing listing, fetcher->ListData(location, notify));
  reference = listing.pinned_reference;
  return listing;
}

// A file that cannot be read passes, as its reader will say what is wrong.
absl::Status RefusePointer(const Path& path) {
  if (const auto file = MappedFile::Open(path); file.ok())
    return RefuseLfsPointer(file->bytes(), path);
  // git-annex leaves a link to nothing.
  std::error_code ignored;
  return RefuseLfsPointer(std::filesystem::read_symlink(path, ignored).native(),
                          path);
}

absl::StatusOr<std::vector<Path>> FetchRecords(const DataListing& listing,
                                               const Names& names) {
  std::vector<Path> paths;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(Path path, listing.fetch(name));
    RETURN_IF_ERROR(RefusePointer(path));
    RETURN_IF_ERROR(CheckExtension(path));
    paths.push_back(std::move(path));
  }
  return paths;
}

// Returns the .idx and then the .bin of each pair.
absl::StatusOr<std::vector<Path>> FetchPairs(const DataListing& listing,
                                             const Names& names) {
  const std::set<std::string> all(names.begin(), names.end());
  std::vector<Path> paths;
  for (const std::string& name : names) {
    const std::string partner = PartnerOf(name);
    if (!all.contains(partner)) {
      return Failure(listing.pinned_reference, ": ", ListSome({name}),
                     partner.empty()
                         ? " is not part of a .bin/.idx pair"
                         : " needs " + ListSome({partner}) + " beside it");
    }
    if (!name.ends_with(".idx")) continue;
    for (const std::string& part : {name, partner}) {
      ASSIGN_OR_RETURN(paths.emplace_back(), listing.fetch(part));
      RETURN_IF_ERROR(RefusePointer(paths.back()));
    }
  }
  return paths;
}

// Appends the pairs of the source's `labels` to `paths`, which holds its
// tokens.
absl::Status AddLabels(v1::SourceSpec& source, bool is_one_pair,
                       Fetchers fetchers, const Notify& notify,
                       std::vector<Path>& paths) {
  ASSIGN_OR_RETURN(const DataListing listing,
                   ListAndPin(*source.mutable_labels(), fetchers, notify));
  FileRequest request;
  if (listing.kind != DataListing::Kind::kFile)
    request.split = source.split().empty() ? "all" : source.split();
  if (listing.kind == DataListing::Kind::kFolder)
    request.subset = source.subset();
  // The notices would repeat those of the tokens.
  ASSIGN_OR_RETURN(const FileChoice choice,
                   ChooseFiles(listing, request, [](const std::string&) {}));
  ASSIGN_OR_RETURN(const std::vector<Path> labels,
                   FetchPairs(listing, choice.names));
  // GPT-NeoX writes the labels into the folder of the tokens.
  if (!is_one_pair) {
    const std::set<Path> taken(labels.begin(), labels.end());
    std::erase_if(paths,
                  [&](const Path& path) { return taken.contains(path); });
  }
  if (labels.size() != paths.size()) {
    return BadSpec("needs one .bin/.idx pair for each of the ",
                   paths.size() / 2, " of `path`, and has ", labels.size() / 2);
  }
  paths.insert(paths.end(), labels.begin(), labels.end());
  return absl::OkStatus();
}

// The first release read all that it found, whatever the split.
absl::StatusOr<SourceFiles> ListAsFirstReader(const Path& path) {
  ASSIGN_OR_RETURN(std::vector<Path> paths, ListFiles(path));
  for (const Path& file : paths) RETURN_IF_ERROR(CheckExtension(file));
  return SourceFiles{std::move(paths)};
}

}  // namespace

absl::StatusOr<SourceFiles> FetchSourceFiles(v1::SourceSpec& source,
                                             const v1::DataSpec& data,
                                             SourceUse use, Fetchers fetchers,
                                             const Notify& notify) {
  if (IsFirstReader(data) && source.subset().empty() &&
      source.split().empty() && source.labels().empty() &&
      Location::Parse(source.path()).is_absolute_path() &&
      !IndexedPrefix(source.path()))
    return ListAsFirstReader(source.path());

  ASSIGN_OR_RETURN(const DataListing listing,
                   ListAndPin(*source.mutable_path(), fetchers, notify));
  ASSIGN_OR_RETURN(
      const FileChoice choice,
      ChooseFiles(listing,
                  {source.subset(), source.split(), use == SourceUse::kHeldOut},
                  notify));
  source.set_subset(choice.subset);
  source.set_split(choice.split);
  SourceFiles files{.indexed = !PartnerOf(choice.names[0]).empty()};
  if (!files.indexed) {
    if (!source.labels().empty())
      return BadSpec("`labels` applies only to a .bin/.idx pair");
    ASSIGN_OR_RETURN(files.paths, FetchRecords(listing, choice.names));
    return files;
  }
  if (source.has_columns())
    return BadSpec("`columns` does not apply to a .bin/.idx pair");
  if (source.has_encoding())
    return BadSpec("`encoding` does not apply to a .bin/.idx pair");
  ASSIGN_OR_RETURN(files.paths, FetchPairs(listing, choice.names));
  if (source.labels().empty()) return files;
  RETURN_IF_ERROR(
      Annotate(AddLabels(source, listing.kind == DataListing::Kind::kFile,
                         fetchers, notify, files.paths),
               "`labels`"));
  return files;
}

}  // namespace traind
