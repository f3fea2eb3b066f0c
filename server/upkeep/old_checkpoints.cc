#include "server/upkeep/old_checkpoints.h"

#include <algorithm>
#include <set>
#include <vector>

#include "common/fs/folders.h"
#include "common/job/checkpoint_sizes.h"
#include "common/job/job_state.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/result_files.h"
#include "server/scheduler/folder_io.h"

namespace traind {
namespace {

bool HasResult(const OutputFolder& output) {
  return ReadSummary(output).state() == v1::Job::SUCCEEDED &&
         ReadManifest(output.root()).ok() && HoldsModel(output.result()) &&
         CheckWeightsFiles(output.result()).ok() &&
         (!Exists(output.adapter()) ||
          CheckWeightsFiles(output.adapter()).ok());
}

// Returns the checkpoints that are a model of the folder's own job.
absl::StatusOr<std::set<Path>> ModelsIn(const OutputFolder& output,
                                        bool has_result) {
  const std::vector<Path> checkpoints = output.ListCheckpoints();
  std::set<Path> models;
  for (const Path& newest : checkpoints) {
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(newest);
    if (absl::IsDataLoss(manifest.status())) continue;
    RETURN_IF_ERROR(manifest.status());
    if (!has_result) models.insert(newest);
    if (!HasAllFiles(newest, *manifest)) continue;
    const v1::Summary& summary = manifest->summary();
    for (const Path& checkpoint : checkpoints) {
      const int64_t step = OutputFolder::StepOf(checkpoint);
      if (step == summary.pre_anneal_step() ||
          (!has_result && step == summary.best_step()))
        models.insert(checkpoint);
    }
    return models;
  }
  // Someone may be able to repair what is left.
  if (!has_result) models.insert(checkpoints.begin(), checkpoints.end());
  return models;
}

// Returns the paths below which other jobs need all checkpoints.
absl::StatusOr<std::vector<Path>> ClaimsOn(JobStore& store,
                                           const v1::Job& job) {
  const OutputFolder output(job.output_dir());
  ASSIGN_OR_RETURN(const std::vector<JobStore::Mention> mentions,
                   store.ListMentions(job.output_dir()));
  std::vector<Path> claims;
  for (const auto& [path, id] : mentions) {
    if (id == job.id() || !IsUnder(path, output.root())) continue;
    if (IsUnder(path, output.checkpoints())) {
      claims.emplace_back(path);
      continue;
    }
    const absl::StatusOr<JobRecord> other = store.Get(id);
    if (absl::IsNotFound(other.status())) continue;
    RETURN_IF_ERROR(other.status());
    // A failed job may be resumed, unless this job has taken its folder over.
    const v1::Job::State state = other->job.state();
    if (other->job.output_dir() != job.output_dir() &&
        (!IsFinal(state) || state == v1::Job::FAILED))
      claims.push_back(output.checkpoints());
  }
  return claims;
}

}  // namespace

absl::StatusOr<bool> RemoveOldCheckpoints(const StateFolder& state,
                                          JobStore& store, const v1::Job& job) {
  const OutputFolder output(job.output_dir());
  if (!IsFolder(output.checkpoints())) return true;
  // A command may be training here without this coordinator.
  RETURN_IF_ERROR(output.CheckUnlocked());
  ASSIGN_OR_RETURN(const File lock, LockFolder(state, job));
  const bool has_result = HasResult(output);
  ASSIGN_OR_RETURN(const std::set<Path> models, ModelsIn(output, has_result));
  ASSIGN_OR_RETURN(const std::vector<Path> claims, ClaimsOn(store, job));

  std::vector<Path> doomed = output.ListCheckpoints();
  if (has_result) {
    for (const Path& entry : ListFolder(output.checkpoints())) {
      if (entry.filename().string().starts_with("damaged-step-"))
        doomed.push_back(entry);
    }
  }
  std::erase_if(doomed,
                [&](const Path& path) { return models.contains(path); });
  const auto claimed = std::erase_if(doomed, [&](const Path& path) {
    return std::ranges::any_of(claims, [&](const Path& claim) {
      return IsUnder(path, claim) || IsUnder(claim, path);
    });
  });
  // No attempt has the number 0, and the end of any removes this folder.
  const Path staging = output.Staging(0);
  RETURN_IF_ERROR(output.EndAttempts());
  if (!doomed.empty()) RETURN_IF_ERROR(MakeOneFolder(staging));
  for (const Path& path : doomed)
    RETURN_IF_ERROR(RenameDurably(path, staging / path.filename()));
  RETURN_IF_ERROR(output.EndAttempts());
  return claimed == 0;
}

}  // namespace traind
