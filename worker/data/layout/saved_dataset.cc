#include "worker/data/layout/saved_dataset.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/fs/git_lfs.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

constexpr char kStateFile[] = "state.json";
constexpr char kDictFile[] = "dataset_dict.json";

std::set<Path> FoldersWithArrow(const Names& names) {
  std::set<Path> folders;
  for (const std::string& name : names) {
    if (name.ends_with(".arrow")) folders.insert(Path(name).parent_path());
  }
  return folders;
}

absl::StatusOr<Json> FetchJson(const DataListing& listing, const Path& name) {
  ASSIGN_OR_RETURN(const Path path, listing.fetch(name));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(text, path));
  return ParseJsonObject(text, path.string());
}

// Only names in `all` are taken, so the state cannot point anywhere else.
absl::Status AddSavedFiles(const DataListing& listing, const Path& folder,
                           const std::set<std::string>& all, Names& files) {
  const Path name = folder / kStateFile;
  const std::string where =
      Printable(absl::StrCat(listing.pinned_reference, ": ", name.native()));
  ASSIGN_OR_RETURN(const Json state, FetchJson(listing, name));
  if (!Member(state, "_indices_data_files").empty()) {
    return Failure(where,
                   " selects rows by an index file; save the data set again "
                   "after flatten_indices()");
  }
  const Json& listed = Member(state, "_data_files");
  if (!listed.is_array()) return Failure(where, " has no `_data_files`");
  for (const Json& entry : listed) {
    const Json& file = Member(entry, "filename");
    if (!file.is_string())
      return Failure(where, " has an entry without a `filename`");
    files.push_back(folder / file.get<std::string>());
    if (!all.contains(files.back())) {
      return Failure(where, " lists ", Printable(file.get<std::string>()),
                     ", which is not in its folder; copy the whole data set");
    }
  }
  return absl::OkStatus();
}

}  // namespace

Names WithoutSavedState(const Names& names) {
  const std::set<Path> folders = FoldersWithArrow(names);
  Names data = names;
  if (folders.empty()) return data;
  std::erase_if(data, [&](const Path& name) {
    const Path file = name.filename();
    return file == kDictFile ||
           ((file == kStateFile || file == "dataset_info.json") &&
            folders.contains(name.parent_path()));
  });
  return data;
}

absl::StatusOr<Layout> SplitsOfDatasetDict(const DataListing& listing,
                                           const std::string& folder,
                                           const Names& names) {
  const Path name = Path(folder) / kDictFile;
  Layout layout;
  if (std::ranges::count(listing.names, name.native()) == 0) return layout;
  ASSIGN_OR_RETURN(const Json dict, FetchJson(listing, name));
  for (const Json& entry : Member(dict, "splits")) {
    if (!entry.is_string()) continue;
    Split& split = layout.splits.emplace_back(Split{entry});
    for (const std::string& file : NamesUnder(names, split.name))
      split.files.push_back(Path(split.name) / file);
    if (split.files.empty()) split.missing = split.name;
  }
  return layout;
}

absl::StatusOr<Names> InSavedOrder(const DataListing& listing,
                                   const Names& names) {
  const std::set<std::string> all(listing.names.begin(), listing.names.end());
  std::set<Path> saved = FoldersWithArrow(names);
  std::erase_if(saved, [&](const Path& folder) {
    return !all.contains(folder / kStateFile);
  });
  Names files;
  std::set<Path> done;
  for (const std::string& name : names) {
    const Path folder = Path(name).parent_path();
    if (!saved.contains(folder) || !name.ends_with(".arrow")) {
      files.push_back(name);
    } else if (done.insert(folder).second) {
      RETURN_IF_ERROR(AddSavedFiles(listing, folder, all, files));
    }
  }
  return files;
}

}  // namespace traind
