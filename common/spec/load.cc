#include "common/spec/load.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <utility>

#include "common/fs/data_files.h"
#include "common/spec/job_id.h"
#include "common/spec/reading.h"
#include "common/spec/references.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/saved_spec.h"
#include "common/spec/spec.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

void MakeAbsolute(const Path& base, std::string* path) {
  const char* home = std::getenv("HOME");
  if (path->starts_with("~/") && home != nullptr) {
    path->replace(0, 1, home);
  } else if (!path->empty()) {
    std::error_code error;
    const Path resolved =
        std::filesystem::weakly_canonical((base / *path).parent_path(), error);
    *path = error ? base / *path : resolved / Path(*path).filename();
  }
}

// Returns true if a key of this kind takes `location` as a path on this
// machine.
bool IsPath(const Path& base, SpecPath::Kind kind, const Location& location) {
  if (location.is_supported_url()) return false;
  if (kind == SpecPath::Kind::kData) return true;
  if (location.is_job()) return false;
  if (kind == SpecPath::Kind::kHistory) return true;
  if (kind == SpecPath::Kind::kTokenizer && location.text() == kBytesTokenizer)
    return false;
  // A folder wins over a hub model of the same name, as in Transformers.
  return !location.is_hub_id() || Exists(base / location.text());
}

// Resolves a spec's paths, and fills in its defaults. A saved spec does not lie
// among the user's files, so a path of --set may also start at the working
// folder.
absl::StatusOr<SpecFile> Load(const Path& path, const std::string& text,
                              const std::vector<std::string>& overrides,
                              bool is_saved) {
  SpecFile file;
  ASSIGN_OR_RETURN(SpecReading reading,
                   ReadYaml(text, path.string(), file.given, overrides));
  const Path folder = std::filesystem::absolute(path).parent_path();
  for (const SpecPath& reference : ReferencesOf(file.given)) {
    const Location location = Location::Parse(*reference.value);
    const auto line = reading.lines.find(reference.key);
    const auto is_in = [&](const Path& start) {
      return std::ranges::any_of(FilesBehind(start / location.text()), Exists);
    };
    const bool is_elsewhere = is_saved && line != reading.lines.end() &&
                              line->second == 0 && !is_in(folder) &&
                              is_in(std::filesystem::absolute("."));
    const Path base = is_elsewhere ? std::filesystem::absolute(".") : folder;
    if (location.is_server_path()) {
      file.server_keys.insert(reference.key);
      *reference.value = location.name();
    } else if (reference.kind != SpecPath::Kind::kData &&
               LooksLikeJobId(location.text()) &&
               !Exists(base / location.text())) {
      reference.value->insert(0, "job:");
    } else if (IsPath(base, reference.kind, location)) {
      MakeAbsolute(base, reference.value);
    }
  }
  if (file.given.name().empty())
    file.given.set_name(path == "-" ? "stdin" : path.stem().string());
  file.spec = file.given;
  // These lines are not those of the file.
  if (is_saved)
    std::erase_if(reading.lines,
                  [](const auto& key) { return key.second > 0; });
  RETURN_IF_ERROR(reading.ErrorsWith(CompleteSpec(file.spec)));
  return file;
}

// Returns what the author of a saved spec gave, or nothing for any other spec.
std::optional<v1::JobSpec> GivenIn(const Path& path, std::string_view text,
                                   const v1::JobSpec& saved) {
  if (const std::string_view record = RecordOfDefaults(text); !record.empty())
    return WithoutDefaults(saved, record);
  // Earlier releases wrote no record, so only its place tells a saved spec.
  if (path.filename() == "spec.yaml" &&
      Exists(path.parent_path() / "metrics.jsonl"))
    return GuessGivenSpec(saved);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<SpecFile> LoadSpecFile(
    const Path& path, const std::vector<std::string>& overrides) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error);
      !error && size > 4 * kMaxSpecBytes) {
    return BadSpec(path.string(), ": a spec file may have at most 1 MiB");
  }
  const absl::StatusOr<std::string> text =
      ReadFile(path == "-" ? "/dev/stdin" : path);
  if (!text.ok()) return BadSpec(text.status().message());
  const absl::StatusOr<v1::JobSpec> saved = ParseSpec(*text, path.string());
  const std::optional<v1::JobSpec> given =
      saved.ok() ? GivenIn(path, *text, *saved) : std::nullopt;
  if (!given) return Load(path, *text, overrides, /*is_saved=*/false);

  absl::StatusOr<SpecFile> variant =
      Load(path, FormatSpec(*given), overrides, /*is_saved=*/true);
  if (!overrides.empty()) {
    if (variant.ok()) KeepRevisions(*saved, variant->spec);
    return variant;
  }
  ASSIGN_OR_RETURN(SpecFile file, Load(path, *text, {}, /*is_saved=*/false));
  // An edit may be valid only beside the defaults that the file has.
  if (variant.ok()) file.given = std::move(variant->given);
  return file;
}

absl::StatusOr<v1::JobSpec> LoadSpec(const Path& path,
                                     const std::vector<std::string>& overrides,
                                     std::set<std::string>* server_keys) {
  ASSIGN_OR_RETURN(SpecFile file, LoadSpecFile(path, overrides));
  if (server_keys != nullptr) server_keys->merge(file.server_keys);
  return std::move(file.spec);
}

}  // namespace traind
