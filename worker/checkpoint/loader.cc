#include "worker/checkpoint/loader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/fs/disk.h"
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
    const Notify& notify, CheckpointSearch search) {
  const DiskWatch watch;
  const std::vector<Path> folders = output.ListCheckpoints();
  RETURN_IF_ERROR(DiskWatch::Check());
  std::optional<Checkpoint> found;
  // Each is in the list of the first rank that found it damaged.
  std::vector<Path> damaged;
  bool has_damage = false;
  for (const Path& folder : folders) {
    const int64_t step = OutputFolder::StepOf(folder);
    if (search.only_step > 0 && step != search.only_step) continue;
    search.saved_step = std::max(search.saved_step, step);
    absl::StatusOr<v1::Manifest> manifest = ReadAndVerify(folder, group);
    if (!absl::IsDataLoss(manifest.status()))
      RETURN_IF_ERROR(manifest.status());
    ASSIGN_OR_RETURN(const std::vector<double> whole,
                     group.AllGather(manifest.ok()));
    const int finder = std::ranges::find(whole, 0) - whole.begin();
    if (finder == group.ranks()) {
      found = Checkpoint{folder, *std::move(manifest)};
      break;
    }
    has_damage = true;
    if (finder != group.rank() || search.fetch_again) continue;
    notify(absl::StrCat("Warning: passing over the damaged checkpoint ",
                        folder.string(), ": ", manifest.status().message()));
    damaged.push_back(folder);
  }
  if (has_damage && search.fetch_again) {
    RETURN_IF_ERROR(std::exchange(search.fetch_again,
                                  nullptr)(found ? found->manifest.step() : 0));
    return FindCheckpoint(output, attempt, group, notify, std::move(search));
  }
  const bool lost = !found && search.only_step == 0 && search.saved_step > 0;
  if (lost && Exists(output.result())) {
    return Failure(
        "the job had finished, and no whole checkpoint is left; to "
        "train it again, move ",
        output.result().string(), " away and give --start-over");
  }
  // The damaged ones keep their names, so the next try ends here too.
  if (lost && !search.start_over) {
    return Failure("the job had saved step ", search.saved_step,
                   ", and no whole checkpoint is left in ",
                   output.checkpoints().string(),
                   "; put one back, or give --start-over to `trainctl resume`, "
                   "`run` or `submit` to train from the beginning");
  }
  for (const Path& folder : damaged)
    RETURN_IF_ERROR(SetAside(folder, output.Staging(attempt)));
  if (search.start_over && group.rank() == 0 && (found || lost)) {
    notify(found ? absl::StrCat("Notice: --start-over is not needed, as the "
                                "checkpoint of step ",
                                found->manifest.step(),
                                " is whole; the job goes on from it")
                 : "Starting over, as no whole checkpoint is left");
  }
  return found;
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
