#include "worker/data/layout/file_choice.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/fs/git_lfs.h"
#include "worker/data/layout/saved_dataset.h"
#include "worker/data/layout/splits.h"
#include "worker/data/layout/subsets.h"

namespace traind {
namespace {

using Kind = DataListing::Kind;

constexpr std::string_view kAll = "all";
constexpr size_t kMaxChoicesShown = 200;

template <typename Named>
std::string ListChoices(const std::vector<Named>& choices) {
  Names names(choices.size());
  std::ranges::transform(choices, names.begin(), &Named::name);
  return ListSome(names, kMaxChoicesShown);
}

// Returns the one format to read from files that may have several. Tokens win,
// because their folder often holds the text that they were made from.
NamedFormat MainFormat(const Names& names, bool has_pairs) {
  if (has_pairs) return NamedFormat::kTokens;
  std::map<NamedFormat, int64_t> counts;
  for (const std::string& name : names) ++counts[FormatByName(name)];
  counts.erase(NamedFormat::kOther);
  if (counts.size() > 1) counts.erase(NamedFormat::kTokens);
  if (counts.empty()) return NamedFormat::kOther;
  // A few texts beside records are notes about them.
  if (counts.contains(NamedFormat::kText)) counts[NamedFormat::kText] /= 4;
  return std::ranges::max_element(
             counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

class Chooser {
 public:
  Chooser(const DataListing& listing, const FileRequest& request,
          const Notify& notify)
      : listing_(listing),
        request_(request),
        notify_(notify),
        what_(Printable(listing.pinned_reference)),
        names_(WithoutSavedState(listing.names)),
        published_(listing.published) {}

  absl::StatusOr<FileChoice> Run() {
    const bool is_folder = listing_.kind == Kind::kFolder;
    if (is_folder) RETURN_IF_ERROR(ChooseSubset());
    if (names_.empty())
      return absl::NotFoundError(what_ + ": found no data file");
    ASSIGN_OR_RETURN(layout_, FindLayout());
    ASSIGN_OR_RETURN(Names files, !request_.split.empty() ? NamedSplit()
                                  : is_folder             ? DefaultSplit()
                                                          : AllMatches());
    WarnOfDoubtful(files);
    KeepOneFormat(files);
    for (std::string& name : files) name = Path(subset_.folder) / name;
    if (is_folder) {
      ASSIGN_OR_RETURN(files, InSavedOrder(listing_, files));
    }
    LeaveOutCaches(files);
    if (files.empty()) return Failure(what_, " is empty");
    if (listing_.published && std::ranges::any_of(files, IsPartialConversion)) {
      Tell("Warning: the hub has converted only the start of ", what_,
           ", so the rest is not read");
    }
    return FileChoice{std::move(files), subset_.name, split_};
  }

 private:
  template <typename... Parts>
  void Tell(const Parts&... parts) const {
    notify_(absl::StrCat(parts...));
  }

  absl::StatusOr<std::vector<Subset>> ReadCard() {
    if (std::erase(names_, kDataCardFile) == 0) return std::vector<Subset>();
    const absl::StatusOr<Path> path = listing_.fetch(kDataCardFile);
    RETURN_IF_ERROR(path.status());
    const absl::StatusOr<MappedFile> card = MappedFile::Open(*path);
    absl::StatusOr<std::vector<Subset>> subsets =
        card.ok() ? SubsetsOfCard(card->bytes()) : card.status();
    if (card.ok()) RETURN_IF_ERROR(RefuseLfsPointer(card->bytes(), *path));
    if (!subsets.ok()) {
      Tell("Warning: going by the names of the files of ", what_,
           ", as its README.md cannot be read: ", subsets.status().message());
      return std::vector<Subset>();
    }
    // A local copy often has only a part of the data set.
    if (!listing_.published && !subsets->empty()) {
      std::erase_if(*subsets, [&](const Subset& s) { return !HasFiles(s); });
      if (subsets->empty()) {
        Tell("Notice: going by the names of the files of ", what_,
             ", as its README.md lists none of them");
      }
    }
    return subsets;
  }

  bool HasFiles(const Subset& subset) const {
    const Names inner = NamesUnder(names_, subset.folder);
    if (subset.splits.empty()) return !inner.empty();
    return std::ranges::any_of(
        subset.Resolve(inner).splits,
        [](const Split& split) { return !split.files.empty(); });
  }

  // Narrows `names_` to the subset's folder, and makes them relative to it.
  absl::Status ChooseSubset() {
    ASSIGN_OR_RETURN(std::vector<Subset> subsets, ReadCard());
    published_ |= !subsets.empty();
    if (subsets.empty() && published_) subsets = SubsetsOfConversion(names_);
    if (subsets.empty()) {
      if (request_.subset.empty()) return absl::OkStatus();
      subsets = SubsetsOfFolders(names_);
      // The `datasets` library has this name for a data set without subsets.
      if (published_) subsets.push_back({std::string(kDefaultSubset)});
    }
    ASSIGN_OR_RETURN(subset_, request_.subset.empty() ? DefaultSubset(subsets)
                                                      : NamedSubset(subsets));
    has_other_subsets_ = subsets.size() > 1;
    if (has_other_subsets_)
      absl::StrAppend(&what_, " (subset ", Printable(subset_.name), ")");
    if (!subset_.options.empty()) {
      Tell("Warning: traind does not follow ", ListSome(subset_.options),
           " in the README.md of ", what_,
           "; check the result with `trainctl data show`");
    }
    names_ = NamesUnder(names_, subset_.folder);
    return absl::OkStatus();
  }

  absl::StatusOr<Subset> NamedSubset(const std::vector<Subset>& subsets) const {
    const auto found =
        std::ranges::find(subsets, request_.subset, &Subset::name);
    if (found != subsets.end()) return *found;
    if (subsets.empty())
      return BadSpec("`subset` does not apply, as ", what_, " has no subsets");
    return BadSpec(what_, " has no subset '", request_.subset,
                   "'; set `subset` to one of: ", ListChoices(subsets));
  }

  absl::StatusOr<Subset> DefaultSubset(
      const std::vector<Subset>& subsets) const {
    if (subsets.size() == 1) return subsets[0];
    auto found = std::ranges::find(subsets, true, &Subset::is_default);
    if (found == subsets.end())
      found = std::ranges::find(subsets, kDefaultSubset, &Subset::name);
    if (found == subsets.end()) {
      return BadSpec(what_, " has several subsets; set `subset` to one of: ",
                     ListChoices(subsets));
    }
    Tell("Notice: reading the default subset '", Printable(found->name),
         "' of ", what_, "; `subset` chooses among ", ListChoices(subsets));
    return *found;
  }

  // A user may have added files to a local copy, which its card does not list.
  Layout LayoutOfCard() const {
    Layout layout = subset_.Resolve(names_);
    if (listing_.published || has_other_subsets_) return layout;
    std::set<std::string> listed;
    for (const Split& split : layout.splits)
      listed.insert(split.files.begin(), split.files.end());
    for (const std::string& name : names_) {
      if (!listed.contains(name) && FormatByName(name) != NamedFormat::kOther)
        layout.others.push_back(name);
    }
    return layout;
  }

  absl::StatusOr<Layout> FindLayout() {
    if (!subset_.splits.empty()) return LayoutOfCard();
    if (listing_.kind == Kind::kFolder) {
      ASSIGN_OR_RETURN(Layout saved,
                       SplitsOfDatasetDict(listing_, subset_.folder, names_));
      if (!saved.splits.empty()) return saved;
      // A repository also has code and pictures, such as train.py.
      const auto is_other = [](const std::string& name) {
        return FormatByName(name) == NamedFormat::kOther;
      };
      if (published_ && !std::ranges::all_of(names_, is_other))
        std::erase_if(names_, is_other);
    }
    Layout sharded = SplitsByShardName(names_, request_.split);
    if (!sharded.splits.empty()) return sharded;
    return SplitsByKeyword(names_, published_);
  }

  absl::StatusOr<Names> FilesOf(const Split& split) const {
    if (split.missing.empty()) return split.files;
    return absl::NotFoundError(Printable(
        absl::StrCat(what_, ": the split '", split.name, "' is listed as ",
                     split.missing, ", and no file matches that")));
  }

  absl::StatusOr<Names> EverySplit() const {
    if (subset_.splits.empty()) return names_;
    Names files;
    std::set<std::string> taken;
    for (const Split& split : layout_.splits) {
      ASSIGN_OR_RETURN(const Names more, FilesOf(split));
      for (const std::string& name : more) {
        if (taken.insert(name).second) files.push_back(name);
      }
    }
    return files;
  }

  absl::StatusOr<Names> NamedSplit() {
    split_ = request_.split;
    if (split_ == kAll) return EverySplit();
    const std::vector<Split>& splits = layout_.splits;
    const auto found = std::ranges::find(splits, split_, &Split::name);
    if (found != splits.end()) return FilesOf(*found);
    if (splits.empty() && split_ == kTrain) {
      if (!published_) {
        Tell("Notice: ", what_,
             " is not laid out in splits, so `split: train` reads all of it");
      }
      return names_;
    }
    // This finds `dev` by its own name, and splits such as `unsupervised`.
    Names files =
        NamesMentioning(layout_.by_keyword ? names_ : layout_.others, split_);
    WarnIfMixed(SplitsByKeyword(files, published_).splits);
    if (!files.empty()) return files;
    return BadSpec(
        what_, " has no split '", split_, "'; set `split` to one of: ",
        splits.empty() ? std::string(kTrain) : ListChoices(splits), ", all");
  }

  // Returns null if no split has the role, or if several have.
  const Split* OnlySplitFor(std::string_view role, int& count) const {
    const Split* found = nullptr;
    count = 0;
    for (const Split& split : layout_.splits) {
      if (split.name == role) return &split;
      if (RoleOf(split.name) == role) found = ++count == 1 ? &split : nullptr;
    }
    return found;
  }

  absl::StatusOr<Names> DefaultSplit() {
    const std::vector<Split>& splits = layout_.splits;
    if (splits.empty()) return names_;
    int count = 0;
    const Split* split =
        OnlySplitFor(request_.held_out ? kValidation : kTrain, count);
    if (split == nullptr && count == 0 && request_.held_out)
      split = OnlySplitFor(kTest, count);
    // With no held-out file to keep apart, a user's own files are all meant.
    if (!published_ && layout_.by_keyword && !layout_.others.empty() &&
        splits.size() == 1) {
      Tell("Notice: reading all files of ", what_, ", though only ",
           ListSome(splits[0].files),
           " is named as training data; `split: ", kTrain, "` leaves out ",
           ListSome(layout_.others));
      return names_;
    }
    if (split != nullptr) {
      TellOfDefault(*split);
    } else if (splits.size() == 1 && (request_.held_out || !published_)) {
      split = splits.data();
      Tell("Warning: ", request_.held_out ? "evaluating" : "training",
           " on the split '", Printable(split->name), "' of ", what_,
           ", which has no other; set `split` to confirm that");
    } else {
      return BadSpec(what_, count > 1 ? " has several " : " has no ",
                     request_.held_out ? "validation or test" : "training",
                     count > 1 ? " splits" : " split",
                     "; set `split` to one of: ", ListChoices(splits), ", all");
    }
    split_ = split->name;
    return FilesOf(*split);
  }

  void TellOfDefault(const Split& split) const {
    if (layout_.splits.size() == 1 && layout_.others.empty()) return;
    Tell("Notice: reading only the split '", Printable(split.name), "' of ",
         what_, "; `split` chooses among ", ListChoices(layout_.splits),
         ", all",
         layout_.others.empty()
             ? ""
             : "; in no split, and not read: " + ListSome(layout_.others));
  }

  // A glob is the user's own choice of files, so all of them are read.
  absl::StatusOr<Names> AllMatches() const {
    WarnIfMixed(layout_.splits);
    return names_;
  }

  void WarnIfMixed(const std::vector<Split>& splits) const {
    const auto is_training = [](const Split& split) {
      return RoleOf(split.name) == kTrain;
    };
    if (std::ranges::any_of(splits, is_training) &&
        !std::ranges::all_of(splits, is_training)) {
      Tell("Warning: ", what_, " matches files of the splits ",
           ListChoices(splits),
           ", and all are read; set `split` to one of them, or to `all`");
    }
  }

  // The `datasets` library leaves the results of `map` and `shuffle` beside a
  // saved data set.
  void LeaveOutCaches(Names& files) const {
    const auto caches =
        std::ranges::stable_partition(files, [](const Path& name) {
          return !MatchesGlob("cache-*.arrow", name.filename().native());
        });
    if (caches.empty() || caches.size() == files.size()) return;
    Tell("Notice: leaving out the cache files of ", what_, ": ",
         ListSome(Names(caches.begin(), caches.end())));
    files.erase(caches.begin(), caches.end());
  }

  void WarnOfDoubtful(const Names& files) const {
    if (request_.held_out || layout_.doubtful.empty() ||
        !(split_.empty() || split_ == kTrain))
      return;
    Tell("Warning: the ", files.size(), " files to train on from ", what_,
         " include ", ListSome(layout_.doubtful),
         "; move held-out files into a folder test/, or set `split: all`");
  }

  void KeepOneFormat(Names& files) const {
    const std::set<std::string> all(files.begin(), files.end());
    const bool has_pairs = std::ranges::any_of(
        files, [&](const auto& name) { return all.contains(PartnerOf(name)); });
    if (!has_pairs && !(published_ && listing_.kind == Kind::kFolder)) return;
    const NamedFormat format = MainFormat(files, has_pairs);
    const auto rest = std::ranges::stable_partition(
        files, [&](const auto& name) { return FormatByName(name) == format; });
    if (rest.empty()) return;
    Tell("Notice: reading the files like ", ListSome({files[0]}), " of ", what_,
         ", and not those of other formats: ",
         ListSome(Names(rest.begin(), rest.end())),
         "; a glob as the `path` chooses others");
    files.erase(rest.begin(), rest.end());
  }

  const DataListing& listing_;
  const FileRequest& request_;
  const Notify& notify_;
  // Names the data in messages.
  std::string what_;
  Names names_;
  // Is also true for a local folder whose card lists its files.
  bool published_;
  Subset subset_;
  bool has_other_subsets_ = false;
  Layout layout_;
  std::string split_;
};

}  // namespace

absl::StatusOr<FileChoice> ChooseFiles(const DataListing& listing,
                                       const FileRequest& request,
                                       const Notify& notify) {
  const auto misplaced = [&](std::string_view key, std::string_view kind) {
    return BadSpec("`", key, "` does not apply to the ", kind, " ",
                   Printable(listing.pinned_reference),
                   "; remove the key, or give the data set's folder as `path`");
  };
  const bool is_file = listing.kind == Kind::kFile;
  if (listing.kind != Kind::kFolder && !request.subset.empty())
    return misplaced("subset", is_file ? "file" : "glob");
  if (!is_file) return Chooser(listing, request, notify).Run();
  if (!request.split.empty()) return misplaced("split", "file");
  return FileChoice{listing.names};
}

}  // namespace traind
