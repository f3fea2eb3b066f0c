#include "worker/job/lineage.h"

#include <string>

#include "absl/strings/strip.h"
#include "common/fs/disk.h"
#include "common/job/chosen_ancestor.h"
#include "common/job/kept_inputs.h"
#include "common/job/kept_models.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/spec/location.h"
#include "common/spec/spec.h"
#include "worker/s3/inputs.h"
#include "worker/s3/pins.h"

namespace traind {
namespace {

// Fails unless the job can go on with the optimizer state of `parent`.
absl::Status CheckStateFits(const v1::JobSpec& job, const Ancestor& parent) {
  const v1::TrainerSpec& trainer = job.trainer();
  constexpr char kKey[] = "trainer.keep_optimizer_state: ";
  if (parent.checkpoint.empty()) {
    return Failure(kKey,
                   "model.from has no checkpoint of its model; name the job as "
                   "job:ID, or download it with --checkpoints");
  }
  const bool had_lora = parent.manifest.spec().model().has_lora();
  if (had_lora != job.model().has_lora() ||
      (had_lora && Exists(parent.model / kConfigFile))) {
    return BadSpec(kKey,
                   had_lora ? "the earlier job's state is that of its adapter; "
                              "name that as model.from, and give model.lora"
                            : "the earlier job had no adapter");
  }
  const auto state_of = [](const v1::TrainerSpec& spec) {
    return absl::StrCat(absl::StripPrefix(spec.optimizer().type(), "paged_"),
                        " in ", spec.precision());
  };
  const std::string earlier = state_of(parent.manifest.spec().trainer());
  if (earlier == state_of(trainer)) return absl::OkStatus();
  return BadSpec(kKey, "the earlier job had ", earlier, ", and this one has ",
                 state_of(trainer));
}

// Reads the manifest that a job has uploaded with its result or a checkpoint.
// The model itself is opened by its URL.
absl::StatusOr<Ancestor> FindInBucket(const std::string& url) {
  ASSIGN_OR_RETURN(const S3Input input,
                   S3Input::OpenModel(url, [](const std::string& /*line*/) {}));
  if (!input.selection().objects.contains(kManifestFile)) return Ancestor{};
  ASSIGN_OR_RETURN(const Path file, input.Fetch(kManifestFile));
  absl::StatusOr<v1::Manifest> manifest = ReadManifest(file.parent_path());
  // Others' models may have a file of that name.
  if (absl::IsDataLoss(manifest.status())) return Ancestor{};
  RETURN_IF_ERROR(manifest.status());
  return Ancestor{.manifest_folder = file.parent_path(),
                  .manifest = *std::move(manifest)};
}

// Finds the start of a job that resumes, whose parent may have trained on.
absl::StatusOr<Ancestor> FindParentAgain(const v1::ModelSpec& model,
                                         const OutputFolder* output,
                                         const v1::PathRules* rules) {
  absl::StatusOr<Ancestor> parent =
      FindChosenAncestor(model.from(), model.checkpoint());
  if (IsIoError(parent.status())) return parent;
  if (output != nullptr) {
    if (const std::optional<Path> kept = FindKeptModel(
            *output, kKeptStart, parent.ok() ? parent->model : Path(), rules))
      return Ancestor{*kept};
  }
  // Any of the parent's steps has the config and the tokenizer. A job that also
  // needs the weights checks them by their checksum.
  return parent.ok() ? parent
                     : FindAncestor(model.from(), /*pre_anneal=*/false);
}

}  // namespace

absl::StatusOr<Lineage> FindLineage(const v1::JobSpec& spec,
                                    const v1::Manifest* checkpoint,
                                    const v1::PathRules* rules,
                                    const OutputFolder* output) {
  Lineage lineage;
  const std::string& model = spec.model().from();
  if (Location::Parse(model).is_absolute_path()) {
    ASSIGN_OR_RETURN(
        lineage.parent,
        Annotate(checkpoint != nullptr
                     ? FindParentAgain(spec.model(), output, rules)
                     : FindChosenAncestor(model, spec.model().checkpoint()),
                 "model.from"));
  } else if (IsS3Url(model) && checkpoint == nullptr) {
    ASSIGN_OR_RETURN(lineage.parent,
                     Annotate(FindInBucket(model), "model.from"));
  }
  const std::string& from = spec.replay().from();
  if (rules != nullptr) lineage.places.rules = *rules;
  for (const std::string& job : {from, model}) {
    if (Location::Parse(job).is_absolute_path())
      lineage.places.folders.push_back(KeeperOf(job).root());
  }
  if (checkpoint != nullptr) {
    lineage.seen_before = checkpoint->seen_before();
    lineage.inherited = checkpoint->inherited();
  } else {
    if (spec.trainer().keep_optimizer_state())
      RETURN_IF_ERROR(CheckStateFits(spec, lineage.parent));
    lineage.seen_before = lineage.parent.Seen();
    InheritPins(lineage.parent.manifest);
    if (from.empty()) return lineage;
    ASSIGN_OR_RETURN(
        const Ancestor replayed,
        Annotate(IsS3Url(from) ? FindInBucket(from)
                               : FindAncestor(from, /*pre_anneal=*/false),
                 "replay.from"));
    InheritPins(replayed.manifest);
    // A model from before a job's end has seen only part of its data.
    const bool same_job =
        ChoosesCheckpoint(spec.model().checkpoint()) &&
        FindAncestor(model, /*pre_anneal=*/false)
                .value_or(Ancestor())
                .manifest.job_id() == replayed.manifest.job_id();
    lineage.inherited = same_job ? lineage.seen_before : replayed.Seen();
    if (lineage.inherited.empty())
      return Failure("replay.from: ", from,
                     " has no record of what a job trained on");
  }
  RETURN_IF_ERROR(Annotate(CheckHistory(lineage.inherited), "replay.from"));
  return lineage;
}

}  // namespace traind
