#include "client/import/local_files.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/fs/data_names.h"

namespace traind::recipes {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBytesToPeekAt = 4 << 20;
constexpr size_t kMostBytesToCount = 256 << 20;

std::vector<std::string> Matches(const Path& pattern) {
  glob_t found = {};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// Reads nothing but a regular file, as a pipe might never end.
std::string StartOf(const Path& file, size_t most) {
  std::error_code error;
  const auto size = fs::file_size(file, error);
  if (error) return "";
  std::string bytes(std::min<size_t>(size, most), '\0');
  std::ifstream(file, std::ios::binary).read(bytes.data(), bytes.size());
  if (bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
  return bytes;
}

// Returns the outermost objects of JSON Lines or of an array, without parsing
// them.
std::vector<std::string_view> ObjectsIn(std::string_view text, size_t most) {
  std::vector<std::string_view> objects;
  size_t start = 0;
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && objects.size() < most; ++i) {
    if (text[i] == '"') {
      quoted = !quoted;
    } else if (quoted) {
      i += text[i] == '\\';
    } else if (text[i] == '{' && depth++ == 0) {
      start = i;
    } else if (text[i] == '}' && --depth == 0) {
      objects.push_back(text.substr(start, i + 1 - start));
    }
  }
  return objects;
}

Path FileToPeekAt(const Path& path, const std::string& split) {
  std::vector<std::string> files;
  for (const Path& pattern : {path, path / "*", path / "*/*"}) {
    for (const std::string& file : Matches(pattern)) {
      const std::string name = Path(file).filename();
      if (FormatByName(name) != NamedFormat::kOther &&
          !name.starts_with("dataset_") && name != "state.json")
        files.push_back(file);
    }
  }
  const auto named = std::ranges::find_if(files, [&](const std::string& file) {
    return absl::StrContains(Path(file).lexically_relative(path).string(),
                             split);
  });
  if (named != files.end()) return *named;
  return files.empty() ? path : Path(files[0]);
}

}  // namespace

std::optional<Path> FindLocal(const std::string& path, const Path& recipe) {
  const char* home = std::getenv("HOME");
  const Path wanted =
      path.starts_with("~/") && home != nullptr ? home + path.substr(1) : path;
  std::error_code error;
  std::vector<Path> folders = {fs::current_path(error)};
  for (Path folder = fs::absolute(recipe, error).lexically_normal();
       folder.has_relative_path();)
    folders.push_back(folder = folder.parent_path());
  // The root is full of folders with common names, such as /data.
  if (folders.size() > 2) folders.pop_back();
  for (const Path& folder : folders) {
    const Path found = folder / wanted;
    if (!fs::exists(found, error) && Matches(found).empty()) continue;
    const Path parent = fs::weakly_canonical(found.parent_path(), error);
    return error ? found : (parent / found.filename()).lexically_normal();
  }
  return std::nullopt;
}

FirstRecord PeekAt(const Path& path, const std::string& split) {
  const Path file = FileToPeekAt(path, split);
  const NamedFormat format = FormatByName(file.filename().string());
  const std::string start = StartOf(file, kBytesToPeekAt);
  FirstRecord record;
  if (format == NamedFormat::kCsv || format == NamedFormat::kTsv) {
    const std::string header = start.substr(0, start.find('\n'));
    if (!IsUtf8(header)) return record;
    for (const std::string_view name :
         absl::StrSplit(header, absl::ByAnyChar(",;\t\"\r"), absl::SkipEmpty()))
      record.is_list[std::string(name)] = false;
  } else if (format == NamedFormat::kJson) {
    for (const std::string_view text : ObjectsIn(start, 1)) {
      const auto object = nlohmann::json::parse(text, nullptr, false);
      if (!object.is_object()) break;
      for (const auto& [name, value] : object.items())
        record.is_list[name] = value.is_array();
    }
  }
  return record;
}

std::optional<int64_t> CountRecords(const Path& path) {
  std::error_code error;
  const std::string extension = path.extension();
  if ((extension != ".json" && extension != ".jsonl") ||
      fs::file_size(path, error) > kMostBytesToCount)
    return std::nullopt;
  return ObjectsIn(StartOf(path, kMostBytesToCount), SIZE_MAX).size();
}

std::string JsonValueIn(const Path& file, const std::string& pointer) {
  const auto json =
      nlohmann::json::parse(StartOf(file, kBytesToPeekAt), nullptr, false);
  const nlohmann::json::json_pointer place(pointer);
  if (!json.is_object() || !json.contains(place)) return "";
  const nlohmann::json& value = json[place];
  if (value.is_string()) return value.get<std::string>();
  return value.is_number() || value.is_boolean() ? value.dump() : "";
}

}  // namespace traind::recipes
