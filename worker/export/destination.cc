#include "worker/export/destination.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "worker/export/gguf_format.h"
#include "worker/model/safetensors.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {
namespace {

bool IsGguf(const Path& path) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && file->bytes().starts_with(gguf::kMagic);
}

// A folder with more in it, such as a clone or a checkpoint, is not an export.
bool IsOnlyAModel(const Path& folder) {
  return Exists(folder / kConfigFile) && !Exists(folder / kManifestFile) &&
         (Exists(folder / kWeightsFile) || Exists(folder / kIndexFile)) &&
         std::ranges::none_of(ListFolder(folder), [](const Path& entry) {
           return IsFolder(entry) &&
                  entry.filename() != Path(kToolUseTemplateFile).parent_path();
         });
}

absl::Status CheckFree(const Path& path, const Destination::Options& options) {
  if (!Exists(path)) return absl::OkStatus();
  const std::string name = absl::StrCat("--out: ", path.string());
  if (IsFolder(path) != options.is_folder) {
    return BadSpec(name, options.is_folder
                             ? " is a file, and the format hf is a folder"
                             : " is a folder, and the format gguf is a file");
  }
  if (options.is_folder && ListFolder(path).empty()) return absl::OkStatus();
  for (const Path& input : options.inputs) {
    if (IsUnder(ResolvePath(input).value_or(input), path))
      return BadSpec(name, " holds the model that is to be exported");
  }
  if (!(options.is_folder ? IsOnlyAModel(path) : IsGguf(path))) {
    return BadSpec(name,
                   " exists, and is not an exported model, so --overwrite "
                   "would not replace it either");
  }
  if (options.overwrite) return absl::OkStatus();
  return BadSpec(name, " exists; give --overwrite to replace it");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Destination>> Destination::Claim(
    const Path& path, Options options) {
  if (path.empty()) return BadSpec("--out: is empty");
  if (!options.is_folder && !path.has_filename())
    return BadSpec("--out: the format gguf needs the name of a file");
  ASSIGN_OR_RETURN(Path target, ResolvePath(std::filesystem::absolute(path)));
  if (!target.has_filename()) target = target.parent_path();
  RETURN_IF_ERROR(CheckFree(target, options));
  const Path staging = target.string() + ".traind-partial";
  RETURN_IF_ERROR(Annotate(MakeFolders(staging), "--out"));
  absl::StatusOr<File> lock = File::Lock(staging / "lock", /*wait=*/false);
  if (absl::IsAlreadyExists(lock.status()))
    return BadSpec("--out: another export is writing ", target.string());
  RETURN_IF_ERROR(lock.status());
  for (const Path& left : ListFolder(staging)) {
    if (left != lock->path()) RemoveAll(left);
  }
  return std::make_unique<Destination>(std::move(target), std::move(options),
                                       *std::move(lock));
}

absl::Status Destination::Publish() const {
  // A long export leaves time for something else to take the place.
  RETURN_IF_ERROR(CheckFree(path_, options_));
  // A plain rename replaces only a file or an empty folder.
  if (!options_.is_folder || ListFolder(path_).empty())
    return RenameDurably(staged(), path_);
  if (renameat2(AT_FDCWD, staged().c_str(), AT_FDCWD, path_.c_str(),
                RENAME_EXCHANGE) == 0) {
    ASSIGN_OR_RETURN(const File parent,
                     File::Open(path_.parent_path(), O_RDONLY));
    return parent.Sync();
  }
  // Network file systems cannot exchange, so the path is briefly empty there.
  const Path old = staged().replace_filename("old");
  RETURN_IF_ERROR(RenameDurably(path_, old));
  absl::Status status = RenameDurably(staged(), path_);
  if (!status.ok()) RenameDurably(old, path_).IgnoreError();
  return status;
}

void Destination::Discard() const { RemoveAll(lock_.path().parent_path()); }

}  // namespace traind
