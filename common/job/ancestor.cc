#include "common/job/ancestor.h"

#include <algorithm>
#include <functional>
#include "common/fs/disk.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

Path CheckpointAt(const OutputFolder& output, int64_t step) {
  for (const Path& checkpoint : output.ListCheckpoints()) {
    if (OutputFolder::StepOf(checkpoint) == step) return checkpoint;
  }
  return {};
}

absl::StatusOr<Ancestor> OpenCheckpoint(const Path& folder) {
  ASSIGN_OR_RETURN(v1::Manifest manifest,
                   Annotate(ReadManifest(folder), folder.string()));
  return Ancestor{folder, folder, std::move(manifest), folder};
}

bool IsValid(const v1::SeenSource::Selection& selection) {
  constexpr int64_t kMostDraws = int64_t{1} << 60;
  const auto& untrained = selection.untrained();
  return selection.max_seq_len() >= 2 && selection.first() >= 0 &&
         selection.first() < kMostDraws &&
         selection.count() > untrained.size() &&
         selection.count() < kMostDraws &&
         std::ranges::adjacent_find(untrained, std::greater_equal()) ==
             untrained.end() &&
         (untrained.empty() ||
          (untrained[0] >= selection.first() &&
           *untrained.rbegin() < selection.first() + selection.count()));
}

absl::StatusOr<Ancestor> Find(const Path& path, bool pre_anneal) {
  if (!IsFolder(path))
    return absl::NotFoundError(path.string() + ": no such folder");
  const Path named = path.has_filename() ? path : path.parent_path();
  const bool is_model = HoldsModel(named);
  const OutputFolder output = OutputFolder::Around(named);
  if (pre_anneal) {
    ASSIGN_OR_RETURN(const std::optional<v1::Manifest> newest,
                     ReadNewestManifest(output));
    Path kept;
    if (newest && IsInfinite(newest->spec().trainer().schedule())) {
      // A job that stopped sooner has only such checkpoints.
      const int64_t step = newest->summary().pre_anneal_step();
      kept = CheckpointAt(output, step > 0 ? step : newest->step());
    }
    if (!kept.empty()) return OpenCheckpoint(kept);
    return Failure(
        named.string(),
        " has no checkpoint from before an infinite schedule's annealing");
  }
  if (is_model && output.root() == named) {
    // Others' models may have a file of that name.
    const bool is_checkpoint = ReadManifest(named).ok() ||
                               named.parent_path().filename() == "checkpoints";
    return is_checkpoint && Exists(output.manifest()) ? OpenCheckpoint(named)
                                                      : Ancestor{named};
  }
  const Path result = is_model ? named : output.result();
  // With only a manifest, it still serves `replay.from`.
  if (IsFolder(result) || Exists(output.manifest())) {
    absl::StatusOr<v1::Manifest> manifest = ReadManifest(output.root());
    if (!manifest.ok() && ReadSummary(output).job_id().empty())
      return Ancestor{result};
    if (!Exists(output.manifest())) return Ancestor{result};
    RETURN_IF_ERROR(Annotate(manifest.status(), output.root().string()));
    const Path checkpoint = CheckpointAt(output, manifest->step());
    return Ancestor{result, output.root(), *std::move(manifest), checkpoint};
  }
  for (const Path& checkpoint : output.ListCheckpoints()) {
    absl::StatusOr<Ancestor> found = OpenCheckpoint(checkpoint);
    if (!absl::IsDataLoss(found.status())) return found;
  }
  return Ancestor{named};
}

}  // namespace

History Ancestor::Seen() const {
  History history = manifest.seen_before();
  history.MergeFrom(manifest.seen());
  return history;
}

absl::StatusOr<Ancestor> FindAncestor(const Path& path, bool pre_anneal) {
  return WatchingDisk([&] { return Find(path, pre_anneal); });
}

absl::Status CheckHistory(const History& history) {
  for (const v1::SeenSource& seen : history) {
    v1::JobSpec spec;
    spec.mutable_model()->set_from("any");
    *spec.mutable_data() = seen.data();
    *spec.mutable_data()->add_train() = seen.source();
    spec.mutable_trainer()->mutable_objective()->set_type(seen.objective());
    if (!seen.data().has_max_seq_len() || !CompleteSpec(spec).ok() ||
        !std::ranges::all_of(seen.selections(), IsValid)) {
      return Failure("its manifest is not one that traind wrote");
    }
  }
  return absl::OkStatus();
}

}  // namespace traind
