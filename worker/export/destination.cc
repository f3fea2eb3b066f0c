#include "worker/export/destination.h"

#include <fcntl.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "common/fs/folders.h"
#include "worker/export/gguf_format.h"
#include "worker/export/model_card.h"

namespace traind {
namespace {

bool IsGguf(const Path& path) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && file->bytes().starts_with(gguf::kMagic);
}

bool IsWrittenByExport(const Path& entry) {
  constexpr const char* kPatterns[] = {"README.md",
                                       "config.json",
                                       "generation_config.json",
                                       "*processor_config.json",
                                       "model.safetensors",
                                       "model-*-of-*.safetensors",
                                       "model.safetensors.index.json",
                                       "tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "chat_template.jinja",
                                       "chat_template.json",
                                       "additional_chat_templates"};
  return std::ranges::any_of(kPatterns, [&](const char* pattern) {
    return fnmatch(pattern, entry.filename().c_str(), 0) == 0;
  });
}

// Returns what shows that the path is not an export, or "" if it is one. The
// card tells an export from a base model, and from a job's own model.
std::string WhyNoExport(const Path& path) {
  if (!IsFolder(path)) return IsGguf(path) ? "" : "it is no GGUF file";
  for (const Path& entry : ListFolder(path)) {
    if (!IsWrittenByExport(entry))
      return "it holds " + entry.filename().string();
  }
  return IsTraindCard(ReadFile(path / kModelCardFile).value_or(""))
             ? ""
             : "it has no card that traind wrote";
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
      return BadSpec(name,
                     " holds the model that is to be exported, or its base");
  }
  if (const std::string why = WhyNoExport(path); !why.empty()) {
    return BadSpec(name, " exists, and is not an exported model (", why,
                   "), so --overwrite "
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
