#include "common/job/path_rules.h"

#include <algorithm>
#include <vector>

#include "common/fs/data_files.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "common/spec/spec.h"
#include "common/spec/urls.h"

namespace traind {
namespace {

absl::Status Check(const v1::PathRules& rules, std::string_view key,
                   const std::vector<Path>& paths) {
  for (const Path& path : paths) {
    if (IsAllowed(rules, path)) continue;
    return absl::PermissionDeniedError(absl::StrCat(
        key, ": ", path.string(),
        " lies outside the coordinator's --data-root folders and your uploads, "
        "or links to outside them"));
  }
  return absl::OkStatus();
}

// A model's index can name only files beside it.
std::vector<Path> ModelFilesBehind(const Path& path) {
  std::vector<Path> files = ListFolder(
      path.filename() == "tokenizer.json" ? path.parent_path() : path);
  const OutputFolder output = OutputFolder::Around(path);
  std::vector<Path> folders = output.ListCheckpoints();
  folders.insert(folders.end(), {output.model(), output.adapter()});
  for (const Path& folder : folders)
    std::ranges::copy(ListFolder(folder), std::back_inserter(files));
  for (const Path& file : {output.summary(), output.manifest()}) {
    if (Exists(file)) files.push_back(file);
  }
  return files;
}

}  // namespace

bool IsAllowed(const v1::PathRules& rules, const Path& path) {
  const absl::StatusOr<Path> resolved = ResolvePath(path);
  const auto deepest = [&](const auto& folders) {
    size_t size = 0;
    for (const std::string& folder : folders) {
      if (IsUnder(*resolved, folder)) size = std::max(size, folder.size());
    }
    return size;
  };
  return resolved.ok() && deepest(rules.allowed()) > deepest(rules.denied());
}

absl::Status CheckUrl(const v1::PathRules& rules, std::string_view url) {
  for (const std::string& root : rules.allowed_urls()) {
    if (IsUnderUrl(url, root)) return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat(url, " lies outside the coordinator's --data-root URLs"));
}

absl::Status CheckSpecPaths(const v1::PathRules& rules, v1::JobSpec spec) {
  for (const SpecPath& input : S3InputsOf(spec))
    RETURN_IF_ERROR(Annotate(CheckUrl(rules, *input.value), input.key));
  if (const std::string& upload = spec.output().upload(); !upload.empty())
    RETURN_IF_ERROR(Annotate(CheckUrl(rules, upload), kUploadKey));
  for (const auto& [key, value, kind] : PathsOf(spec)) {
    // First, so that nothing is learnt of what lies outside.
    RETURN_IF_ERROR(Check(rules, key, {*value}));
    if (kind != SpecPath::Kind::kData) {
      RETURN_IF_ERROR(Check(rules, key, ModelFilesBehind(*value)));
      continue;
    }
    RETURN_IF_ERROR(Check(rules, key, FilesBehind(*value)));
    if (key.ends_with("labels")) {
      RETURN_IF_ERROR(Check(rules, key, {*value + ".idx", *value + ".bin"}));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOutputPath(const v1::PathRules& rules, const Path& folder) {
  RETURN_IF_ERROR(Check(rules, "output_dir", {folder}));
  const OutputFolder output(folder);
  std::vector<Path> folders = output.ListCheckpoints();
  folders.insert(folders.end(),
                 {folder, output.logs(), output.checkpoints(), output.model(),
                  output.adapter(), output.tensorboard()});
  for (const Path& inner : folders) {
    RETURN_IF_ERROR(Check(rules, "output_dir", ListFolder(inner)));
  }
  return absl::OkStatus();
}

}  // namespace traind
