#include "worker/s3/selection.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "common/fs/beside_the_data.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "worker/s3/transfer.h"

namespace traind {
namespace {

using Kind = S3Selection::Kind;

// Returns the key up to and with the last slash before `end`.
std::string FolderOf(const std::string& key, size_t end = std::string::npos) {
  return key.substr(0, key.rfind('/', end) + 1);
}

bool Has(const Names& keys, const std::string& key) {
  return std::ranges::count(keys, key) > 0;
}

// Only a HEAD request tells an object's version.
absl::StatusOr<S3Selection> Describe(Catalog& catalog, Kind kind,
                                     const std::string& folder, Names keys) {
  S3Selection selection{.kind = kind};
  const auto unusable = std::ranges::stable_partition(keys, IsSafeRelativeName);
  selection.unusable.assign(unusable.begin(), unusable.end());
  std::vector<S3Object> objects(keys.size() - unusable.size());
  RETURN_IF_ERROR(InParallel(std::ssize(objects), [&](int64_t index) {
    ASSIGN_OR_RETURN(objects[index], catalog.Head(keys[index]));
    return absl::OkStatus();
  }));
  for (const S3Object& object : objects)
    selection.objects[object.key.substr(folder.size())] = object;
  return selection;
}

// Selects those of the keys that exist. S3 may refuse to say that one does not,
// so a refusal only goes into `refusal`.
absl::StatusOr<S3Selection> SelectFiles(Catalog& catalog, const Names& keys,
                                        absl::Status& refusal) {
  S3Selection selection{.kind = Kind::kFile};
  for (const std::string& key : keys) {
    if (key.empty()) continue;
    const absl::StatusOr<S3Object> object = catalog.Head(key);
    if (object.ok()) {
      selection.objects[key.substr(FolderOf(key).size())] = *object;
    } else if (absl::IsPermissionDenied(object.status())) {
      refusal.Update(object.status());
    } else if (!absl::IsNotFound(object.status())) {
      return object.status();
    }
  }
  return selection;
}

absl::StatusOr<S3Selection> SelectFolder(Catalog& catalog,
                                         const std::string& prefix) {
  ASSIGN_OR_RETURN(Names keys, catalog.List(prefix, /*deep=*/true));
  std::erase_if(keys, [&](const std::string& key) {
    const Path name = key.substr(prefix.size());
    return name != kDataCardFile && IsSafeRelativeName(key) &&
           std::any_of(name.begin(), name.end(), LiesBesideTheData);
  });
  return Describe(catalog, Kind::kFolder, prefix, std::move(keys));
}

absl::StatusOr<S3Selection> SelectMatches(Catalog& catalog,
                                          const std::string& glob) {
  const size_t wild = glob.find_first_of("*[");
  const bool deep = glob.find('/', wild) != std::string::npos ||
                    glob.find("**") != std::string::npos;
  ASSIGN_OR_RETURN(Names keys, catalog.List(glob.substr(0, wild), deep));
  std::set<std::string> found;
  // The glob may be one of the prefixes of pairs.
  for (const std::string& pattern : {glob, glob + ".idx"}) {
    if (!found.empty()) break;
    for (const std::string& key : keys) {
      if (MatchesGlob(pattern, key)) found.insert({key, PartnerOf(key)});
    }
  }
  std::erase_if(keys,
                [&](const std::string& key) { return !found.contains(key); });
  return Describe(catalog, Kind::kGlob, FolderOf(glob, wild), std::move(keys));
}

}  // namespace

absl::StatusOr<S3Selection> SelectData(Catalog& catalog, const S3Url& url) {
  if (url.is_prefix) return SelectFolder(catalog, url.prefix());
  const std::string& key = url.key;
  absl::Status refusal;
  ASSIGN_OR_RETURN(S3Selection file,
                   SelectFiles(catalog, {key, PartnerOf(key)}, refusal));
  // Some tools mark a folder with an empty object of its name.
  if (!file.objects.empty() && file.objects.begin()->second.bytes > 0)
    return file;
  absl::StatusOr<S3Selection> found = SelectFolder(catalog, url.prefix());
  if (found.ok() && !found->objects.empty()) return found;
  if (!file.objects.empty()) return file;
  if (absl::IsPermissionDenied(found.status()) && !HasWildcard(key)) {
    refusal.Update(found.status());
  } else {
    RETURN_IF_ERROR(found.status());
  }
  if (HasWildcard(key)) return SelectMatches(catalog, key);
  ASSIGN_OR_RETURN(file,
                   SelectFiles(catalog, {key + ".idx", key + ".bin"}, refusal));
  if (file.objects.empty()) RETURN_IF_ERROR(refusal);
  return file;
}

absl::StatusOr<S3Selection> SelectModel(Catalog& catalog, const S3Url& url) {
  const OutputFolder output(url.key);
  std::string folder = url.prefix();
  ASSIGN_OR_RETURN(Names keys, catalog.List(folder, /*deep=*/false));
  const auto holds_model = [](const Names& all, const std::string& prefix) {
    return Has(all, prefix + kConfigFile) ||
           Has(all, prefix + kAdapterConfigFile);
  };
  const std::string manifest = output.manifest();
  const bool has_manifest = Has(keys, manifest);
  for (const Path& result : {output.model(), output.adapter()}) {
    if (holds_model(keys, folder)) break;
    const std::string prefix = result.string() + "/";
    ASSIGN_OR_RETURN(Names inner, catalog.List(prefix, /*deep=*/false));
    if (!holds_model(inner, prefix)) continue;
    folder = prefix;
    keys = std::move(inner);
  }
  ASSIGN_OR_RETURN(
      const Names templates,
      catalog.List(folder + "additional_chat_templates/", /*deep=*/false));
  keys.insert(keys.end(), templates.begin(), templates.end());
  ASSIGN_OR_RETURN(S3Selection selection,
                   Describe(catalog, Kind::kFolder, folder, std::move(keys)));
  if (has_manifest && folder != url.prefix()) {
    ASSIGN_OR_RETURN(selection.objects[kManifestFile], catalog.Head(manifest));
  }
  return selection;
}

}  // namespace traind
