#include "common/job/kept_inputs.h"

#include <algorithm>
#include <iterator>

#include "common/fs/data_files.h"
#include "common/fs/folders.h"
#include "common/http/json.h"
#include "common/job/path_rules.h"

namespace traind {
namespace {

Path WithoutLastSlash(const Path& path) {
  const Path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

}  // namespace

Path KeptIndexFile(const OutputFolder& output) {
  return output.kept_inputs() / "index.json";
}

absl::StatusOr<KeptIndex> ReadKeptIndex(const OutputFolder& output) {
  KeptIndex index;
  const absl::StatusOr<MappedFile> file =
      MappedFile::Open(KeptIndexFile(output));
  if (absl::IsInternal(file.status())) return file.status();
  if (!file.ok()) return index;
  const Json json = Json::parse(file->bytes(), nullptr, false);
  if (!json.is_object()) return index;
  for (const auto& [key, copy] : json.items()) {
    if (copy.is_string() && IsKeptCopy(copy.get<std::string>()))
      index.emplace(key, copy.get<std::string>());
  }
  return index;
}

std::string FormatKeptIndex(const KeptIndex& index) {
  return Json(index).dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

bool IsKeptCopy(std::string_view copy) {
  return IsSafeRelativeName(copy) &&
         copy.starts_with(OutputFolder("").kept_inputs().string() + "/");
}

OutputFolder KeeperOf(const Path& path) {
  const Path named = WithoutLastSlash(path);
  for (Path inner = named; inner.has_filename(); inner = inner.parent_path()) {
    OutputFolder output(inner.parent_path());
    if (inner == output.kept_inputs() || inner == output.kept_models() ||
        (inner == named.parent_path() && inner == output.checkpoints()))
      return output;
  }
  return OutputFolder::Around(named);
}

std::vector<Path> ListFilesBelow(const Path& folder) {
  std::error_code ignored;
  std::vector<Path> files;
  if (std::filesystem::is_symlink(folder, ignored)) return files;
  for (const Path& entry : ListFolder(folder)) {
    if (IsFolder(entry)) {
      std::ranges::move(ListFilesBelow(entry), std::back_inserter(files));
    } else {
      files.push_back(entry);
    }
  }
  return files;
}

Path NameOfData(const Path& path) {
  const Path named = WithoutLastSlash(path);
  return named.lexically_relative(FixedParent(named));
}

std::vector<std::pair<std::string, std::string*>> LocalPartsOf(
    v1::SourceSpec& source) {
  std::vector<std::pair<std::string, std::string*>> parts = {
      {"path", source.mutable_path()},
      {"labels", source.mutable_labels()},
      {"template", source.mutable_template_()}};
  std::erase_if(
      parts, [](const auto& part) { return !part.second->starts_with('/'); });
  return parts;
}

std::optional<Path> FindKeptBase(const Path& adapter, const std::string& base,
                                 const v1::PathRules* rules) {
  const auto allowed = [&](const Path& path) {
    return rules == nullptr || IsAllowed(*rules, path);
  };
  if (!adapter.is_absolute() || !base.starts_with('/') ||
      (allowed(base) && HoldsModel(base)))
    return std::nullopt;
  const OutputFolder output = KeeperOf(adapter);
  if (!allowed(KeptIndexFile(output))) return std::nullopt;
  const KeptIndex index = ReadKeptIndex(output).value_or(KeptIndex());
  const auto found = index.find(base);
  if (found == index.end()) return std::nullopt;
  return output.root() / found->second;
}

}  // namespace traind
