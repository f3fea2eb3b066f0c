#include "worker/checkpoint/loader.h"

#include <algorithm>
#include <utility>

#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "worker/checkpoint/part_file.h"
#include "worker/model/weights.h"
#include "worker/optim/state_file.h"

namespace traind {
namespace {

absl::StatusOr<v1::Manifest> ReadAndVerify(const Path& folder,
                                           const ProcessGroup& group) {
  ASSIGN_OR_RETURN(v1::Manifest manifest, ReadManifest(folder));
  RETURN_IF_ERROR(VerifyShare({folder, manifest}, group));
  return manifest;
}

// Renames a damaged checkpoint. The move goes through the staging folder, so
// that it fails for an attempt that has been superseded.
absl::Status SetAside(const Path& folder, const Path& staging) {
  const Path name = "damaged-" + folder.filename().string();
  RETURN_IF_ERROR(RenameDurably(folder, staging / name));
  RemoveAll(folder.parent_path() / name);
  return RenameDurably(staging / name, folder.parent_path() / name);
}

}  // namespace

absl::Status VerifyShare(const Checkpoint& checkpoint,
                         const ProcessGroup& group) {
  for (int i = 0; i < checkpoint.manifest.files_size(); ++i) {
    // A rank's weights and state are neighbours.
    if (i / 2 % group.ranks() != group.rank()) continue;
    RETURN_IF_ERROR(
        VerifyPart(checkpoint.folder, checkpoint.manifest.files(i)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Checkpoint>> FindCheckpoint(
    const OutputFolder& output, int attempt, ProcessGroup& group,
    const Notify& notify, int64_t only_step) {
  for (const Path& folder : output.ListCheckpoints()) {
    if (only_step > 0 && OutputFolder::StepOf(folder) != only_step) continue;
    absl::StatusOr<v1::Manifest> manifest = ReadAndVerify(folder, group);
    if (!absl::IsDataLoss(manifest.status()))
      RETURN_IF_ERROR(manifest.status());
    ASSIGN_OR_RETURN(const std::vector<double> whole,
                     group.AllGather(manifest.ok()));
    const int finder = std::ranges::find(whole, 0) - whole.begin();
    if (finder == group.ranks())
      return Checkpoint{folder, *std::move(manifest)};
    if (finder != group.rank()) continue;
    notify(absl::StrCat("Warning: passing over the damaged checkpoint ",
                        folder.string(), ": ", manifest.status().message()));
    RETURN_IF_ERROR(SetAside(folder, output.Staging(attempt)));
  }
  return std::nullopt;
}

absl::Status LoadCheckpoint(const Checkpoint& checkpoint,
                            const ModuleNames& names, Optimizer& optimizer) {
  StoredTensors weights;
  for (const v1::Manifest::File& file : checkpoint.manifest.files()) {
    if (!file.name().ends_with(".safetensors")) continue;
    ASSIGN_OR_RETURN(StoredTensors part,
                     ReadSafetensors(checkpoint.folder / file.name()));
    weights.merge(part);
  }
  RETURN_IF_ERROR(LoadWeights(optimizer.context().parameters.all(), names,
                              std::move(weights)));
  // The optimizer state is loaded last, because it includes the master weights,
  // which are more precise.
  return LoadOptimizer(checkpoint.folder, optimizer);
}

}  // namespace traind
