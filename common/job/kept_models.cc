#include "common/job/kept_models.h"

#include <algorithm>
#include <cerrno>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/kept_inputs.h"
#include "common/job/path_rules.h"

namespace traind {
namespace {

bool IsInOutputFolder(const Path& model) {
  const OutputFolder keeper = KeeperOf(model);
  // A model's own folder may hold a spec too, and anything else.
  return model.is_absolute() && Exists(keeper.spec()) &&
         !HoldsModel(keeper.root());
}

// Returns 0, or the errno of the first link that the file system refuses.
absl::StatusOr<int> LinkFiles(const Path& from, const Path& to) {
  RETURN_IF_ERROR(MakeOneFolder(to));
  for (const Path& entry : ListFolder(from)) {
    const std::string name = entry.filename();
    // No job writes a symbolic link, and the rest of a checkpoint is not
    // needed.
    std::error_code error;
    if (std::filesystem::is_symlink(entry, error) || name == kManifestFile ||
        name.ends_with(".optimizer"))
      continue;
    if (IsFolder(entry)) {
      ASSIGN_OR_RETURN(const int refusal, LinkFiles(entry, to / name));
      if (refusal != 0) return refusal;
      continue;
    }
    std::filesystem::create_hard_link(entry, to / name, error);
    const int code = error.value();
    if (code == EXDEV || code == EPERM || code == EMLINK || code == ENOTSUP)
      return code;
    if (error) return DiskError(entry, code);
  }
  RETURN_IF_ERROR(SyncFolder(to));
  return 0;
}

}  // namespace

std::string NameOfKeptBase(const std::string& path) {
  return absl::StrCat(
      "base-", absl::Hex(static_cast<uint32_t>(absl::ComputeCrc32c(path)),
                         absl::kZeroPad8));
}

absl::StatusOr<std::vector<std::string>> KeepModels(
    const std::map<std::string, Path>& models, const OutputFolder& output,
    const Path& staging) {
  const DiskWatch watch;
  const Path staged = staging / output.kept_models().filename();
  std::map<Path, int> refused;
  for (const auto& [name, model] : models) {
    if (!IsInOutputFolder(model)) continue;
    RETURN_IF_ERROR(MakeOneFolder(staged));
    ASSIGN_OR_RETURN(const int refusal, LinkFiles(model, staged / name));
    if (refusal == 0) continue;
    RemoveAll(staged / name);
    refused[model] = refusal;
  }
  std::vector<std::string> warnings;
  warnings.reserve(refused.size());
  for (const auto& [model, code] : refused) {
    warnings.push_back(
        absl::StrCat("Warning: this job needs ", model.string(),
                     " later too, and cannot keep hard links to it (",
                     std::generic_category().message(code),
                     "); its own job may remove or replace it, so start from a "
                     "`trainctl export` of it if that job is to go on"));
  }
  // An attempt that saved nothing may have started from other models.
  if (Exists(output.kept_models())) {
    const Path doomed = Path(staged).concat(".old");
    RETURN_IF_ERROR(RenameDurably(output.kept_models(), doomed));
    RemoveAll(doomed);
  }
  if (!ListFolder(staged).empty())
    RETURN_IF_ERROR(RenameDurably(staged, output.kept_models()));
  RETURN_IF_ERROR(DiskWatch::Check());
  return warnings;
}

std::optional<Path> FindKeptModel(const OutputFolder& output,
                                  const std::string& name, const Path& original,
                                  const v1::PathRules* rules) {
  Path kept = output.kept_models() / name;
  if ((rules != nullptr && !IsAllowed(*rules, kept)) || !HoldsModel(kept))
    return std::nullopt;
  const auto is_replaced = [&](const Path& file) {
    std::error_code gone;
    return file.extension() == ".safetensors" &&
           !std::filesystem::equivalent(file, original / file.filename(), gone);
  };
  if (!original.empty() && std::ranges::none_of(ListFolder(kept), is_replaced))
    return std::nullopt;
  return kept;
}

}  // namespace traind
