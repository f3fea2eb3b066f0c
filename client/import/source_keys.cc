// Reads the keys of a recipe that say where its data is.

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/import/draft.h"
#include "common/fs/data_names.h"
#include "common/spec/dataset_url.h"
#include "common/spec/foreign_keys.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"

namespace traind::recipes {
namespace {

constexpr std::string_view kHub = "hf://datasets/";

bool NamesFiles(const std::string& path) {
  return HasWildcard(path) ||
         FormatByName(Path(path).filename().string()) != NamedFormat::kOther;
}

std::string RootOf(Draft& draft, const DatasetKeys& keys,
                   const std::string& name) {
  if (name.starts_with(kHub)) return name;
  if (NamesFiles(name) || !Location::Parse(name).is_hub_id() ||
      FindLocal(name, draft.arguments.path)) {
    if (absl::StrContains(name, "://") &&
        !Location::Parse(name).is_supported_url())
      keys.path.Unsupported("traind reads files, hf:// and s3://");
    keys.revision.NoEffect("the data set is not on the hub");
    return draft.Locate(name);
  }
  std::string url = absl::StrCat(kHub, name);
  if (!absl::StrContains(name, '/')) {
    url = absl::StrCat(kHub, "OWNER/", name);
    keys.path.Unsupported(
        "it is no folder here, and on the hub it needs its owner, so OWNER is "
        "a placeholder");
  }
  if (const auto revision = keys.revision.Text())
    absl::StrAppend(&url, "@", absl::StrReplaceAll(*revision, {{"/", "%2F"}}));
  return url;
}

std::vector<std::string> SplitsOf(const DatasetKeys& keys) {
  const std::string given = keys.split.Text().value_or(keys.default_split);
  std::vector<std::string> splits;
  for (const std::string_view part : absl::StrSplit(given, '+')) {
    const size_t slice = part.find('[');
    if (slice != std::string_view::npos)
      keys.split.Unsupported("traind takes no slice, and reads all of a split");
    splits.emplace_back(part.substr(0, slice));
  }
  return splits;
}

// `data_files` may give the files of each split.
std::vector<std::string> FilesOf(const DatasetKeys& keys,
                                 const std::string& split) {
  if (!keys.files.IsMap()) return keys.files.Words();
  for (const Key& other : keys.files.Children()) {
    if (other.name() != split) other.NoEffect("the entry reads another split");
  }
  return keys.files[split].Words();
}

Source SourceAt(const DatasetKeys& keys, const std::string& path,
                const std::string& split, bool is_file) {
  Source source;
  source.spec.set_path(path);
  if (is_file) {
    keys.subset.NoEffect("a file has no subsets");
  } else {
    if (split != "train" || keys.held_out) source.spec.set_split(split);
    const std::string subset = keys.subset.Text().value_or("default");
    if (subset != "default") source.spec.set_subset(subset);
  }
  if (path.starts_with('/')) source.first = PeekAt(path, split);
  return source;
}

}  // namespace

std::vector<Source> LocateDataset(Draft& draft, const DatasetKeys& keys) {
  std::string name = keys.location;
  if (name.empty()) name = keys.path.Text().value_or("");
  // Such a name only tells the format of the files.
  if (IsAmong(name, "json csv parquet text arrow") &&
      (keys.files || keys.folder))
    name.clear();
  const std::string folder = keys.folder.Text().value_or("");
  const bool is_file = NamesFiles(name);
  const Path root =
      Path(name.empty() ? "" : RootOf(draft, keys, name)) / folder;
  const auto path_of = [&](const std::string& file) {
    std::string path = root / file;
    if (path.ends_with('/') && path.size() > 1) path.pop_back();
    if (name.empty()) return draft.Locate(path);
    // Axolotl looks for the files of a local data set from the working folder.
    const bool is_missing = path.starts_with('/') && !FindLocal(path, "/");
    return is_missing && !file.empty() ? draft.Locate(file) : path;
  };
  std::vector<Source> sources;
  if (root.empty() && !keys.files) return sources;
  for (const std::string& split : SplitsOf(keys)) {
    const std::vector<std::string> files = FilesOf(keys, split);
    for (const std::string& file : files)
      sources.push_back(SourceAt(keys, path_of(file), split, true));
    if (!keys.files)
      sources.push_back(SourceAt(keys, path_of(""), split, is_file));
  }
  return sources;
}

void AddSources(Draft& draft, const std::vector<Source>& train,
                const std::vector<Source>& held_out) {
  v1::DataSpec& data = draft.data();
  for (const Source& source : train) *data.add_train() = source.spec;
  for (const Source& source : held_out) *data.add_eval() = source.spec;
  if (train.empty()) {
    data.add_train()->set_path("YOUR_DATA.jsonl");
    draft.recipe.Note(
        "The recipe names no data that traind can find, so data.train has a "
        "placeholder.");
  }
  if (train.size() > 1 && data.has_shuffle() && !data.shuffle()) {
    draft.recipe.Note(
        "The sources take turns, where the recipe reads one after the other.");
  }
}

std::optional<int64_t> CountTrainingRecords(Draft& draft) {
  int64_t records = 0;
  for (const v1::SourceSpec& source : draft.data().train()) {
    if (!source.path().starts_with('/')) return std::nullopt;
    const std::optional<int64_t> count = CountRecords(source.path());
    if (!count) return std::nullopt;
    records += *count;
  }
  return records;
}

void IgnoreUnreadColumns(Source& source, std::string_view others) {
  const v1::Columns& named = source.spec.columns();
  const std::vector<std::string_view> read = {
      named.prompt(), named.input(),  named.response(), named.messages(),
      named.system(), named.chosen(), named.rejected(), named.label()};
  for (const auto& [name, is_list] : source.first.is_list) {
    if (std::ranges::count(read, name) == 0 && !IsAmong(name, others))
      source.spec.mutable_columns()->add_ignore(name);
  }
}

void HoldOut(Draft& draft, const Key& size) {
  double share = size.Number().value_or(0);
  if (share == 0) return;
  if (share >= 1) {
    const int64_t records = CountTrainingRecords(draft).value_or(0);
    if (share < records) {
      share /= records;
    } else {
      size.Unsupported(
          "eval_fraction is a share and no count, so the spec holds out 1%");
      share = 0.01;
    }
  }
  for (v1::SourceSpec& source : *draft.data().mutable_train())
    source.set_eval_fraction(share);
}

void ReadTemplate(Draft& draft, const Key& key, const std::string& name,
                  v1::SourceSpec& source) {
  const std::string_view own = OwnValueFor("template", name);
  if (name.empty() || name.starts_with("tokenizer_default")) return;
  if (absl::StrContains(name, "{{") || absl::StrContains(name, "{%")) {
    key.Unsupported(
        "the spec has the model's own template; save this one to a file, and "
        "name that as each source's `template`");
  } else if (!own.empty() || std::ranges::count(TemplateNames(), name) > 0) {
    source.set_template_(own.empty() ? name : own);
  } else if (IsAmong(Path(name).extension().string(), ".jinja .j2 .json")) {
    source.set_template_(draft.Locate(name));
  } else {
    key.Unsupported(
        "traind has no template of this name, so the spec has the model's own");
  }
}

void UseNoTemplate(v1::SourceSpec& source) {
  source.clear_template_();
  source.mutable_roles()->mutable_user();
}

}  // namespace traind::recipes
