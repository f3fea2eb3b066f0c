#include "worker/data/layout/splits.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/fs/file.h"

namespace traind {
namespace {

std::string_view RoleOfWord(std::string_view word) {
  for (const std::string_view ending : {"set", "data", "split"})
    absl::ConsumeSuffix(&word, ending);
  static constexpr std::pair<std::string_view, std::string_view> kKeywords[] = {
      {"train", kTrain},      {"training", kTrain}, {"validation", kValidation},
      {"valid", kValidation}, {"dev", kValidation}, {"val", kValidation},
      {"test", kTest},        {"testing", kTest},   {"eval", kTest},
      {"evaluation", kTest},  {"holdout", kTest},   {"heldout", kTest},
      {"evals", kTest}};
  for (const auto& [keyword, role] : kKeywords) {
    if (word == keyword) return role;
  }
  return "";
}

// Returns the words in lower case, with their digits if asked. A capital after
// a small letter starts a word.
Names WordsOf(std::string_view text, bool with_digits = false) {
  std::string spaced;
  char previous = 0;
  for (const char c : text) {
    if (absl::ascii_islower(previous) && absl::ascii_isupper(c)) spaced += ' ';
    const bool kept = !absl::ascii_isascii(c) || absl::ascii_isalpha(c) ||
                      (with_digits && absl::ascii_isdigit(c));
    spaced += kept ? absl::ascii_tolower(c) : ' ';
    previous = c;
  }
  absl::StrReplaceAll({{"held out", "heldout"}, {"hold out", "holdout"}},
                      &spaced);
  return absl::StrSplit(spaced, ' ', absl::SkipEmpty());
}

// Is what one part of a path says about its split.
struct Mark {
  // The last keyword counts, as in train_test_split_train.
  static Mark Of(std::string_view part) {
    Names words = WordsOf(part);
    for (const char* filler : {"of", "set"}) std::erase(words, filler);
    for (auto word = words.end(); word != words.begin();) {
      const std::string_view role = RoleOfWord(*--word);
      if (role.empty()) continue;
      words.erase(word);
      return {role, absl::StrJoin(words, " ")};
    }
    return {};
  }

  // Returns true if the keyword stands alone, but for numbers.
  bool exact() const { return !role.empty() && rest.empty(); }

  std::string_view role;
  // Holds the other words.
  std::string rest;
  bool from_folder = false;
};

Mark MarkOfFolders(const Path& name) {
  Mark best;
  for (const Path& part : name.parent_path()) {
    const Mark mark = Mark::Of(part.native());
    if (mark.exact() || (!mark.role.empty() && !best.exact())) best = mark;
  }
  best.from_folder = true;
  return best;
}

Mark MarkOfFile(const Path& name) {
  Path file = name.filename();
  while (FormatByName(file.native()) != NamedFormat::kOther &&
         file.has_extension())
    file = file.stem();
  return Mark::Of(file.native());
}

// Folders decide if they tell splits apart. A single folder such as
// training_data/ may hold all splits, so the files' names then come first.
std::vector<Mark> MarksOf(const Names& names) {
  std::vector<Mark> marks;
  std::set<std::string_view> roles;
  for (const std::string& name : names)
    roles.insert(marks.emplace_back(MarkOfFolders(name)).role);
  roles.erase("");
  for (size_t i = 0; i < names.size(); ++i) {
    const Mark own = MarkOfFile(names[i]);
    const bool folder_wins =
        marks[i].exact() && (roles.size() > 1 || !own.exact());
    if (!own.role.empty() && !folder_wins) marks[i] = own;
  }
  return marks;
}

// Returns true if the marked files are fewer than the others of their types.
bool MarksAreRare(const Names& names, const std::vector<Mark>& marks) {
  std::set<Path> types;
  for (size_t i = 0; i < names.size(); ++i) {
    if (!marks[i].role.empty()) types.insert(Path(names[i]).extension());
  }
  int64_t lead = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    if (types.contains(Path(names[i]).extension()))
      lead += marks[i].role.empty() ? 1 : -1;
  }
  return lead > 0;
}

// A file is surely a training split if it is named for nothing else, or if a
// held-out file has the same name but for the keyword.
bool HasSureTrainingFile(const Names& names, const std::vector<Mark>& marks) {
  std::set<std::string> held_out;
  for (const Mark& mark : marks) {
    if (!mark.role.empty() && mark.role != kTrain) held_out.insert(mark.rest);
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const Mark& mark = marks[i];
    if (mark.role == kTrain && (mark.exact() || held_out.contains(mark.rest)) &&
        (mark.from_folder || FormatByName(names[i]) != NamedFormat::kOther))
      return true;
  }
  return false;
}

// Returns the SPLIT of [data/]SPLIT-00000-of-00002*.*, or nothing.
std::string_view ShardedSplitOf(std::string_view name) {
  absl::ConsumePrefix(&name, "data/");
  const size_t dash = name.find('-');
  const bool sharded =
      dash != std::string_view::npos && !absl::StrContains(name, '/') &&
      MatchesGlob("-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*",
                  name.substr(dash));
  return sharded ? name.substr(0, dash) : "";
}

}  // namespace

std::string_view RoleOf(std::string_view name) { return Mark::Of(name).role; }

Layout SplitsByShardName(const Names& names, std::string_view wanted) {
  Layout layout;
  std::map<std::string, Names> splits;
  for (const std::string& name : names) {
    const std::string split(ShardedSplitOf(name));
    (split.empty() ? layout.others : splits[split]).push_back(name);
  }
  bool meant = false;
  for (auto& [name, files] : splits) {
    meant |= name == wanted || !RoleOf(name).empty();
    layout.splits.push_back({name, std::move(files)});
  }
  return meant ? layout : Layout{.others = names};
}

Layout SplitsByKeyword(const Names& names, bool published) {
  const std::vector<Mark> marks = MarksOf(names);
  const bool by_chance = !published && MarksAreRare(names, marks) &&
                         !HasSureTrainingFile(names, marks);
  Layout layout{.by_keyword = true};
  std::map<std::string_view, Names> splits;
  for (size_t i = 0; i < names.size(); ++i) {
    std::string_view role = marks[i].role;
    if (by_chance && role == kTrain) role = "";
    // Texts have titles for names, which tables and JSON rarely do.
    if (by_chance && !role.empty() && !marks[i].exact() &&
        FormatByName(names[i]) >= NamedFormat::kText) {
      layout.doubtful.push_back(names[i]);
      role = "";
    }
    (role.empty() ? layout.others : splits[role]).push_back(names[i]);
  }
  if (!splits.empty() && !splits.contains(kTrain) && !layout.others.empty())
    splits[kTrain] = std::exchange(layout.others, {});
  for (const std::string_view role : {kTrain, kValidation, kTest}) {
    if (splits.contains(role))
      layout.splits.push_back({std::string(role), std::move(splits[role])});
  }
  return layout;
}

Names NamesMentioning(const Names& names, std::string_view split) {
  const Names wanted = WordsOf(split, /*with_digits=*/true);
  Names found = names;
  std::erase_if(found, [&](const std::string& name) {
    const Names words = WordsOf(Path(name).replace_extension().native(),
                                /*with_digits=*/true);
    return std::ranges::search(words, wanted).empty();
  });
  return found;
}

}  // namespace traind
