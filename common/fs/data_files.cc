#include "common/fs/data_files.h"

#include <glob.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/fs/beside_the_data.h"
#include "common/fs/data_names.h"
#include "common/fs/disk.h"

namespace traind {
namespace {

absl::Status AddFolder(const Path& folder, std::vector<Path>& files) {
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end;
       !error && next != end; next.increment(error)) {
    const std::filesystem::directory_entry& entry = *next;
    if (LiesBesideTheData(entry.path())) continue;
    if (!IsFolder(entry.path())) {
      files.push_back(entry.path());
    } else if (!entry.is_symlink(error) && !error) {
      RETURN_IF_ERROR(AddFolder(entry.path(), files));
    }
    if (error) break;
  }
  return error ? ReadError(folder, error.value()) : absl::OkStatus();
}

// A part `**` stands for any depth of folders that are neither hidden nor
// links. It also passes over a job's copies of its inputs, which would match as
// the originals do.
void AddMatches(const std::string& pattern, std::vector<Path>& found) {
  const size_t deep = (pattern + "/").find("/**/");
  glob_t matches{};
  const std::string start =
      deep == std::string::npos ? pattern : pattern.substr(0, deep) + "/*";
  const auto note = [](const char* folder, int error) {
    ReadError(folder, error).IgnoreError();
    return 0;
  };
  const bool any = glob(start.c_str(), 0, note, &matches) == 0;
  const std::vector<Path> paths(
      matches.gl_pathv, matches.gl_pathv + (any ? matches.gl_pathc : 0));
  globfree(&matches);
  if (deep == std::string::npos) {
    found.insert(found.end(), paths.begin(), paths.end());
    return;
  }
  const std::string rest =
      pattern.size() > deep + 4 ? pattern.substr(deep + 3) : "/*";
  AddMatches(pattern.substr(0, deep) + rest, found);
  for (const Path& folder : paths) {
    std::error_code error;
    if (!IsFolder(folder) || std::filesystem::is_symlink(folder, error) ||
        folder.filename() == "kept_inputs")
      continue;
    const std::string escaped = absl::StrReplaceAll(
        folder.native(),
        {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
    AddMatches(absl::StrCat(escaped, "/**", rest), found);
  }
}

}  // namespace

bool LiesBesideTheData(const Path& path) {
  // In capitals only: license_plates.csv is data.
  for (const char* start : {"README", "LICENSE", "LICENCE"}) {
    if (path.filename().string().starts_with(start)) return true;
  }
  const std::string stem = absl::AsciiStrToLower(path.stem().string());
  return stem.starts_with('.') || stem.starts_with('_') || stem == "readme" ||
         stem == "license" || stem == "licence" || stem == "dataset_info" ||
         stem == "dataset_infos";
}

bool IsGlob(const Path& path) {
  return HasWildcard(path.native()) && !Exists(path);
}

absl::StatusOr<std::vector<Path>> ListFiles(const Path& path) {
  std::vector<Path> files;
  if (IsFolder(path)) {
    RETURN_IF_ERROR(AddFolder(path, files));
  } else if (!IsGlob(path)) {
    files.push_back(path);
  } else {
    AddMatches(path, files);
    std::erase_if(files, IsFolder);
  }
  if (files.empty()) {
    return absl::NotFoundError(path.string() + ": found no data file");
  }
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

std::optional<Path> IndexedPrefix(const Path& path) {
  if (IsFolder(path)) return std::nullopt;
  if (path.extension() == ".bin" || path.extension() == ".idx") {
    if (IsGlob(path)) return std::nullopt;
    return Path(path).replace_extension();
  }
  const bool paired =
      Exists(path.string() + ".idx") || Exists(path.string() + ".bin");
  return paired && !Exists(path) ? std::optional(path) : std::nullopt;
}

absl::StatusOr<std::vector<Path>> ListFilesBehind(const Path& path) {
  if (const std::optional<Path> prefix = IndexedPrefix(path)) {
    return std::vector<Path>{prefix->string() + ".idx",
                             prefix->string() + ".bin"};
  }
  absl::StatusOr<std::vector<Path>> listed = ListFiles(path);
  if (!listed.ok() && IsGlob(path)) {
    // The glob may be one of prefixes.
    if (auto indexes = ListFiles(path.string() + ".idx"); indexes.ok())
      listed = std::move(indexes);
  }
  RETURN_IF_ERROR(listed.status());
  std::set<Path> files(listed->begin(), listed->end());
  for (const Path& file : *listed) {
    if (const Path partner = PartnerOf(file.native()); Exists(partner))
      files.insert(partner);
  }
  if (const Path card = path / kDataCardFile; Exists(card) && !IsFolder(card))
    files.insert(card);
  return std::vector(files.begin(), files.end());
}

std::vector<Path> FilesBehind(const Path& path) {
  return ListFilesBehind(path).value_or(std::vector{path});
}

Path FixedParent(const Path& path) {
  Path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  while (IsGlob(parent)) parent = parent.parent_path();
  return parent;
}

}  // namespace traind
