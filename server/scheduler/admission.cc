#include "server/scheduler/admission.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/job/job_state.h"
#include "common/job/manifest.h"
#include "common/job/output_folder.h"
#include "common/job/path_rules.h"
#include "common/net/endpoint.h"
#include "common/spec/changes.h"
#include "common/spec/location.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/saved_spec.h"
#include "common/spec/size_limits.h"
#include "common/spec/spec.h"
#include "server/scheduler/resumption.h"

namespace traind {
namespace {

// A job has its folder, and all that lies below the entries that it writes
// there.
absl::Status CheckUnclaimed(JobStore& store, const v1::Job& job) {
  const Path wanted = job.output_dir();
  for (Path folder = wanted; folder.has_filename();
       folder = folder.parent_path()) {
    ASSIGN_OR_RETURN(const std::optional<JobRecord> other,
                     store.FindLatestIn(folder));
    if (!other) continue;
    const bool inside = std::ranges::any_of(
        OutputFolder(folder).Contents(),
        [&](const Path& entry) { return IsUnder(wanted, entry); });
    if (inside || (folder == wanted && other->job.owner() != job.owner())) {
      return absl::PermissionDeniedError(
          absl::StrCat("output_dir: ", wanted.string(), " belongs to job ",
                       other->job.id(), " of ", other->job.owner()));
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveEarlierJobs(JobStore& store, JobRecord& record) {
  v1::JobSpec& spec = *record.job.mutable_spec();
  for (const SpecPath& named : JobsNamedIn(spec)) {
    const absl::StatusOr<JobRecord> earlier =
        store.Get(Location::Parse(*named.value).name());
    if (!earlier.ok())
      return BadSpec(named.key, ": ", earlier.status().message());
    const v1::Job& job = earlier->job;
    if (!IsAtRest(job.state())) {
      return Failure(named.key, ": job ", job.id(), " is ",
                     v1::Job::State_Name(job.state()),
                     "; wait for it, or pause it");
    }
    if (job.checkpoint_step() == 0)
      return Failure(named.key, ": job ", job.id(), " has saved nothing");
    *named.value = job.output_dir();
  }
  std::set<std::string> inherited;
  record.notes.clear_parent_folders();
  for (const SpecPath& path : PathsOf(spec)) {
    ASSIGN_OR_RETURN(std::optional<JobRecord> earlier,
                     store.FindLatestIn(*path.value));
    if (!earlier) continue;
    record.notes.add_parent_folders(earlier->job.output_dir());
    inherited.insert(earlier->notes.inherited_paths().begin(),
                     earlier->notes.inherited_paths().end());
    if (earlier->job.spec().replay().has_generate())
      inherited.insert(
          OutputFolder(earlier->job.output_dir()).generated_replay());
    for (const SpecPath& used : PathsOf(*earlier->job.mutable_spec())) {
      const bool is_base =
          used.key == "model.from" && earlier->job.spec().model().has_lora();
      if (is_base || used.kind == SpecPath::Kind::kData)
        inherited.insert(*used.value);
    }
  }
  inherited.insert(record.notes.inherited_paths().begin(),
                   record.notes.inherited_paths().end());
  record.notes.mutable_inherited_paths()->Assign(inherited.begin(),
                                                 inherited.end());
  return absl::OkStatus();
}

// Gives the record this spec, with its defaults filled in and its paths checked
// for the job's owner. `given` is as in SubmitJobRequest.
absl::Status SetSpec(const Machine& machine, const StateFolder& state,
                     JobStore& store, const v1::JobSpec& spec,
                     const v1::JobSpec& given, JobRecord& record) {
  if (given.ByteSizeLong() > kMaxSpecBytes)
    return BadSpec("spec: is over ", kMaxSpecBytes >> 10, " KiB");
  record.notes.set_shards_by_default(!spec.trainer().has_shard_optimizer());
  v1::Job& job = record.job;
  *job.mutable_spec() = spec;
  RETURN_IF_ERROR(FitSpec(machine, *job.mutable_spec()));
  RETURN_IF_ERROR(ResolveEarlierJobs(store, record));
  job.set_name(job.spec().name());
  *record.notes.mutable_given_spec() = given;
  CopyReferences(job.spec(), *record.notes.mutable_given_spec());
  const auto rules = state.ReadRules(job.owner());
  return rules ? CheckSpecPaths(*rules, job.spec()) : absl::OkStatus();
}

void SetRanks(int ranks, v1::JobSpec& spec) {
  spec.mutable_resources()->set_ranks(ranks);
  // If the ranks no longer form whole copies of the weights, they share one.
  if (const int size = spec.trainer().dp_shard_size();
      size > 0 && ranks % size != 0) {
    spec.mutable_trainer()->clear_dp_shard_size();
    spec.mutable_trainer()->set_shard_weights(true);
  }
}

}  // namespace

int RanksPerNode(const Machine& machine, const v1::ResourcesSpec& resources) {
  if (machine.max_ranks_per_node == 0) return 0;
  if (resources.has_ranks_per_node())
    return std::min(resources.ranks_per_node(), resources.ranks());
  int each = machine.max_ranks_per_node;
  while (resources.ranks() % each != 0) --each;
  return each;
}

absl::Status FitSpec(const Machine& machine, v1::JobSpec& spec) {
  RETURN_IF_ERROR(CompleteSpec(spec));
  ASSIGN_OR_RETURN(const ResolvedSpec resolved,
                   ResolvedSpec::ForMachine(spec, machine.gpus));
  spec = resolved.proto();
  if (RanksPerNode(machine, spec.resources()) > machine.max_ranks_per_node) {
    return BadSpec("resources.ranks_per_node: is ",
                   spec.resources().ranks_per_node(), ", and a node takes ",
                   machine.max_ranks_per_node);
  }
  if (spec.resources().ranks() <= machine.slots) return absl::OkStatus();
  return BadSpec("resources.ranks: is ", spec.resources().ranks(),
                 ", and the coordinator has ", machine.slots, " slots");
}

absl::Status Resize(const Machine& machine, int ranks, JobRecord& record) {
  v1::JobSpec& spec = *record.job.mutable_spec();
  SetRanks(ranks, spec);
  if (record.notes.has_given_spec())
    SetRanks(ranks, *record.notes.mutable_given_spec());
  if (record.notes.shards_by_default())
    spec.mutable_trainer()->clear_shard_optimizer();
  return FitSpec(machine, spec);
}

absl::StatusOr<JobRecord> DraftJob(const Machine& machine,
                                   const StateFolder& state, JobStore& store,
                                   const std::string& user,
                                   const v1::SubmitJobRequest& request) {
  if (request.request_id().size() > 128)
    return BadSpec("request_id: is over 128 bytes");
  JobRecord record;
  v1::Job& job = record.job;
  job.set_owner(user);
  // A job that changes is built from its given spec, so only one that has been
  // checked may stand for that.
  const bool has_given = request.has_given_spec() && !request.allow_changes();
  RETURN_IF_ERROR(SetSpec(machine, state, store, request.spec(),
                          has_given ? request.given_spec() : request.spec(),
                          record));
  job.set_id(RandomHex(6));
  job.set_state(v1::Job::QUEUED);

  const Path asked = request.output_dir().empty()
                         ? state.OutputsOf(user) / job.id()
                         : Path(request.output_dir());
  if (!asked.is_absolute() || asked.native().size() > 2048) {
    return BadSpec(
        "output_dir: must be an absolute path of at most 2048 bytes");
  }
  ASSIGN_OR_RETURN(const Path folder, ResolvePath(asked));
  job.set_output_dir(folder.string());
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  if (!IsOneLine(job.output_dir()))
    return BadSpec(
        "output_dir: must be valid UTF-8, without control characters");
  return record;
}

absl::Status CheckMayWrite(const StateFolder& state, const v1::Job& job) {
  const auto rules = state.WriteRules(job.owner());
  return rules ? CheckOutputPath(*rules, job.output_dir()) : absl::OkStatus();
}

absl::StatusOr<std::optional<JobRecord>> AdmitToFolder(const Machine& machine,
                                                       JobStore& store,
                                                       bool allow_changes,
                                                       JobRecord& record) {
  v1::Job& job = record.job;
  RETURN_IF_ERROR(CheckUnclaimed(store, job));
  ASSIGN_OR_RETURN(std::optional<JobRecord> last,
                   store.FindLatestIn(job.output_dir()));
  if (last && !IsAtRest(last->job.state())) {
    return BadSpec("another job is writing to ", job.output_dir(), ": ",
                   last->job.id());
  }
  const OutputFolder output(job.output_dir());
  RETURN_IF_ERROR(output.CheckUsable());
  RETURN_IF_ERROR(output.CheckUnlocked());
  ASSIGN_OR_RETURN(const std::optional<v1::Manifest> manifest,
                   ReadNewestManifest(output));
  RETURN_IF_ERROR(
      CheckSizeLimits(job.spec(), manifest ? manifest->spec() : v1::JobSpec()));
  if (manifest) {
    // The folder learns of a change only at the job's next launch.
    if (last && last->job.state() != v1::Job::CANCELLED &&
        last->job.checkpoint_step() == manifest->step())
      *job.mutable_changes() = last->job.changes();
    RETURN_IF_ERROR(
        FitToCheckpoint(machine, store, *manifest, allow_changes, record));
    job.set_checkpoint_step(manifest->step());
  } else if (Exists(output.result()) ||
             ReadSummary(output).state() == v1::Job::SUCCEEDED) {
    return BadSpec(job.output_dir(),
                   " holds a finished job's results; run a new job with "
                   "another --output-dir");
  } else if (last && last->job.state() == v1::Job::PAUSED && !allow_changes &&
             !TrainingChanges(last->job.spec(), job.spec()).empty()) {
    return BadSpec(job.output_dir(), " is the folder of the paused job ",
                   last->job.id(),
                   "; cancel that, or run a new job with another --output-dir");
  }
  return last;
}

absl::Status ChangeSpec(const Machine& machine, const StateFolder& state,
                        JobStore& store, const v1::JobSpec& given,
                        JobRecord& record) {
  const v1::JobSpec before = record.job.spec();
  RETURN_IF_ERROR(SetSpec(machine, state, store, given, given, record));
  const v1::Job& job = record.job;
  RETURN_IF_ERROR(CheckMayWrite(state, job));
  ASSIGN_OR_RETURN(const std::optional<v1::Manifest> manifest,
                   ReadNewestManifest(OutputFolder(job.output_dir())));
  RETURN_IF_ERROR(CheckSizeLimits(job.spec(), before));
  if (manifest) {
    return FitToCheckpoint(machine, store, *manifest, /*allow_changes=*/true,
                           record);
  }
  // A job that has trained nothing yet may become any other.
  if (job.checkpoint_step() == 0 ||
      (job.changes().empty() && TrainAlike(before, job.spec())))
    return absl::OkStatus();
  return Failure("no checkpoint of the job is left in ", job.output_dir(),
                 ", so it cannot change; ",
                 job.state() == v1::Job::SUCCEEDED
                     ? "train on in a new job with model.from: job:" + job.id()
                     : "resume it as it is, and pause it once it has saved");
}

}  // namespace traind
