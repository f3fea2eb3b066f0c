#include "worker/train/references.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/job/output_folder.h"
#include "common/spec/objective_spec.h"
#include "common/spec/spec.h"
#include "worker/dist/progress_counters.h"
#include "worker/model/weights.h"
#include "worker/plan/memory_plan.h"

namespace traind {
namespace {

// The ranks exchange their results after this many preferences each.
constexpr size_t kPreferencesOfARound = 64;
constexpr absl::Duration kSaveInterval = absl::Minutes(1);

absl::Status Changed(std::string_view key) {
  return Failure(
      key,
      ": its weights have changed since the job's checkpoint, and the "
      "loss depends on them; put them back, or run a new job with another "
      "--output-dir");
}

// Gives `visit` each group of preferences that the objective may come to see
// together.
absl::Status VisitPreferences(const Job& job, const DataPipeline& data,
                              int64_t steps, ExamplesVisitor visit) {
  if (IsAuto(job.spec.replay().fraction())) {
    // Nobody knows yet how far the job will read.
    for (const Source& source : job.dataset.new_sources())
      RETURN_IF_ERROR(source.VisitGroups(kEndless, visit));
  } else {
    RETURN_IF_ERROR(data.VisitLaterSteps(steps, visit));
  }
  for (const Source& source : job.dataset.held_out()) {
    if (source.preferences())
      RETURN_IF_ERROR(source.VisitGroups(job.spec.eval().max_tokens(), visit));
  }
  return absl::OkStatus();
}

}  // namespace

References::References(const RankContext& rank, Decoder& model, DeviceMesh mesh,
                       int64_t tokens_per_batch)
    : rank_(rank),
      model_(model),
      mesh_(mesh),
      scorer_{.group = rank.group,
              .device = rank.device.place(),
              .tokens_per_batch = tokens_per_batch,
              .in_lockstep = model.parameters().layout().shard_weights,
              .shares_prompts = model.architecture().CanSharePrompts()} {}

absl::Status References::FetchStart(v1::Manifest& manifest) {
  if (std::exchange(start_is_checked_, true)) return absl::OkStatus();
  RETURN_IF_ERROR(Annotate(rank_.job.model.FetchWeights(), "model.from"));
  const uint32_t checksum = ChecksumOfStart(rank_.job.model, seed());
  if (manifest.has_reference_crc32c() &&
      manifest.reference_crc32c() != checksum)
    return Changed("model.from");
  manifest.set_reference_crc32c(checksum);
  return absl::OkStatus();
}

absl::StatusOr<FrozenModel> References::LoadBeside(
    const ModelSource& source) const {
  const FrozenShape shape = FrozenShape::Of(
      source, LayoutFor(rank_.job.spec.proto(), source.weight_type,
                        rank_.group.rank()));
  ASSIGN_OR_RETURN(std::unique_ptr<Decoder> model,
                   LoadFrozen(source, shape, seed(), rank_.device, mesh_));
  model->Reserve(scorer_.tokens_per_batch, SavedActivations::kNothing);
  return FrozenModel(std::move(model));
}

absl::Status References::Load(v1::Manifest& manifest) {
  Job& job = rank_.job;
  if (job.teacher) {
    RETURN_IF_ERROR(Annotate(job.teacher->FetchWeights(), kTeacherKey));
    const uint32_t checksum = ChecksumOfStart(*job.teacher, seed());
    if (manifest.has_teacher_crc32c() && manifest.teacher_crc32c() != checksum)
      return Changed(kTeacherKey);
    manifest.set_teacher_crc32c(checksum);
    ASSIGN_OR_RETURN(FrozenModel teacher,
                     Annotate(LoadBeside(*job.teacher), kTeacherKey));
    teacher_.emplace(std::move(teacher));
  }
  if (!RunsStartingModel(job.spec.proto())) return absl::OkStatus();
  RETURN_IF_ERROR(FetchStart(manifest));
  if (job.model.architecture.frozen) {
    starting_model_.emplace(job.model.adapter ? FrozenModel::SnapshotOf(model_)
                                              : FrozenModel::BaseOf(model_));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(FrozenModel copy,
                   Annotate(LoadBeside(job.model), "model.from"));
  starting_model_.emplace(std::move(copy));
  return absl::OkStatus();
}

ObjectiveContext References::ContextFor(const ResolvedSpec& spec) const {
  return {.spec = spec,
          .model = model_,
          .scorer = scorer_,
          .reference = log_probs_,
          .starting_model = starting_model_ ? &*starting_model_ : nullptr,
          .teacher = teacher_ ? &*teacher_ : nullptr};
}

absl::Status References::ReadStored(const v1::Manifest& manifest) {
  const uint64_t model = uint64_t{manifest.reference_crc32c()} << 1 |
                         (model_.compute_type() == at::kFloat);
  const OutputFolder output(rank_.assignment.output_dir());
  log_probs_ = ReferenceLogProbs::Parse(
      ReadFile(output.reference_log_probs()).value_or(""), model);
  // The ranks must miss the same ones, even if one of them could not read.
  ASSIGN_OR_RETURN(const std::vector<double> sizes,
                   rank_.group.AllGather(log_probs_.size()));
  if (std::ranges::count(sizes, sizes[0]) < std::ssize(sizes))
    log_probs_ = ReferenceLogProbs(model);
  return absl::OkStatus();
}

absl::Status References::ReloadStart(v1::Manifest& manifest) {
  RETURN_IF_ERROR(FetchStart(manifest));
  const ModelSource& source = rank_.job.model;
  // In these cases RestoreStart has loaded them.
  if (rank_.checkpoint == nullptr || source.architecture.frozen)
    return absl::OkStatus();
  if (source.files != nullptr)
    return Annotate(LoadSource(source, model_.parameters()), "model.from");
  InitializeWeights(model_.parameters(), seed());
  return absl::OkStatus();
}

absl::Status References::Compute(std::span<const Example> preferences) {
  const bool adapted = rank_.job.model.adapter.has_value();
  ASSIGN_OR_RETURN(const at::Tensor on_device,
                   scorer_.LogProbs(preferences, [&](const TokenBatch& batch) {
                     return model_.Evaluate(batch, adapted);
                   }));
  const at::Tensor sums = on_device.cpu();
  RETURN_IF_ERROR(model_.weights().Synchronize());
  const double* row = sums.const_data_ptr<double>();
  for (const Example& preference : preferences) {
    log_probs_.Add(ReferenceLogProbs::KeyOf(preference),
                   {row[kChosenPart], row[kRejectedPart]});
    row += kPreferenceParts;
  }
  return absl::OkStatus();
}

absl::Status References::Save() const {
  if (!rank_.is_rank_zero()) return absl::OkStatus();
  const OutputFolder output(rank_.assignment.output_dir());
  const Path staged = output.Staging(rank_.assignment.attempt()) / "reference";
  RETURN_IF_ERROR(WriteFileAtomically(staged, log_probs_.Serialize()));
  return RenameDurably(staged, output.reference_log_probs());
}

absl::Status References::Precompute(const Objective& objective,
                                    const DataPipeline& data, int64_t steps,
                                    v1::Manifest& manifest) {
  if (!HasReference(rank_.job.spec.objective())) return absl::OkStatus();
  if (!manifest.has_reference_crc32c()) RETURN_IF_ERROR(FetchStart(manifest));
  RETURN_IF_ERROR(ReadStored(manifest));
  const auto for_each_needed = [&](const auto& visit) {
    return VisitPreferences(
        rank_.job, data, steps,
        [&](std::span<const Example> group) -> absl::Status {
          NoteProgress();
          for (Example& needed : objective.NeedsReferenceFor(group))
            RETURN_IF_ERROR(visit(ReferenceLogProbs::KeyOf(needed), needed));
          return absl::OkStatus();
        });
  };
  absl::flat_hash_set<uint64_t> missing;
  RETURN_IF_ERROR(for_each_needed([&](uint64_t key, const Example& /*needed*/) {
    if (!log_probs_.Has(key)) missing.insert(key);
    return absl::OkStatus();
  }));
  if (missing.empty()) return absl::OkStatus();

  const int64_t total = std::ssize(missing);
  rank_.LogOnRankZero(absl::StrCat("Scoring ", total,
                                   " samples with the starting model, once"));
  RETURN_IF_ERROR(ReloadStart(manifest));
  TaskProgress progress(rank_.reporter, "scoring the reference");
  if (rank_.is_rank_zero()) progress(0, total);
  std::vector<Example> round;
  const absl::Time start = absl::Now();
  absl::Time saved = start;
  RETURN_IF_ERROR(
      for_each_needed([&](uint64_t key, Example& needed) -> absl::Status {
        if (missing.erase(key) == 0) return absl::OkStatus();
        round.push_back(std::move(needed));
        if (!missing.empty() &&
            round.size() < kPreferencesOfARound * rank_.group.ranks())
          return absl::OkStatus();
        RETURN_IF_ERROR(Compute(std::exchange(round, {})));
        if (rank_.is_rank_zero()) progress(total - std::ssize(missing), total);
        if (!missing.empty() && absl::Now() < saved + kSaveInterval)
          return absl::OkStatus();
        saved = absl::Now();
        return Save();
      }));
  rank_.LogOnRankZero(absl::StrFormat(
      "Scored them in %.2f s", absl::ToDoubleSeconds(absl::Now() - start)));
  return absl::OkStatus();
}

}  // namespace traind
