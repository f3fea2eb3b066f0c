#include "worker/upload/claim.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/job/manifest.h"
#include "common/job/spec_changes.h"
#include "common/spec/changes.h"
#include "worker/s3/transfer.h"

namespace traind {

absl::StatusOr<Claim> Claim::Take(const UploadPrefix& destination,
                                  const v1::RegisterResponse& assignment) {
  Claim claim(destination, assignment);
  v1::UploadClaim& record = claim.record_;
  ASSIGN_OR_RETURN(const Names top,
                   destination.List(destination.keys.root(), /*deep=*/false));
  if (HasKey(top, claim.key())) {
    ASSIGN_OR_RETURN(record, claim.Read());
  }
  // Each `trainctl run` in one output folder has an id of its own.
  ASSIGN_OR_RETURN(const std::optional<v1::Manifest> own,
                   ReadNewestManifest(OutputFolder(assignment.output_dir())));
  std::vector<std::string> ids = {assignment.job_id()};
  if (own) ids.push_back(own->job_id());
  if (std::ranges::none_of(ids, std::bind_front(&Claim::Lists, &claim))) {
    ASSIGN_OR_RETURN(const auto stored, destination.ListCheckpoints());
    absl::Status status = absl::DataLossError("");
    for (const StoredCheckpoint& checkpoint : stored) {
      if (checkpoint.is_whole() && absl::IsDataLoss(status))
        status = claim.CheckContinues(checkpoint, own ? own->job_id() : "");
    }
    if (absl::IsDataLoss(status)) {
      status = claim.CheckVacant(top);
      record.clear_job_ids();
    }
    RETURN_IF_ERROR(status);
  }
  for (const std::string& id : ids) claim.Add(id);
  record.set_job_id(assignment.job_id());
  record.set_attempt(assignment.attempt());
  RETURN_IF_ERROR(claim.Write());
  return claim;
}

absl::Status Claim::Verify() const {
  ASSIGN_OR_RETURN(const v1::UploadClaim stored, Read());
  if (stored.job_id() == record_.job_id() &&
      stored.attempt() == record_.attempt())
    return absl::OkStatus();
  return Failure("job ", Printable(stored.job_id()), " has taken over ",
                 destination_.url);
}

absl::Status Claim::Reserve() {
  RETURN_IF_ERROR(Verify());
  *record_.mutable_spec() = assignment_.spec();
  return Write();
}

absl::Status Claim::Release() {
  RETURN_IF_ERROR(Verify());
  record_.clear_spec();
  return Write();
}

absl::Status Claim::BeginResult() {
  RETURN_IF_ERROR(Verify());
  ASSIGN_OR_RETURN(const Names top,
                   destination_.List(destination_.keys.root(), /*deep=*/false));
  if (!HasKey(top, destination_.keys.summary()))
    RETURN_IF_ERROR(CheckNoOtherResult(top));
  record_.set_sends_result(true);
  return Write();
}

bool Claim::Lists(const std::string& job_id) const {
  return std::ranges::count(record_.job_ids(), job_id) > 0;
}

void Claim::Add(const std::string& job_id) {
  if (!Lists(job_id)) record_.add_job_ids(job_id);
}

std::string Claim::key() const {
  return destination_.keys.root() / ".traind-claim.json";
}

absl::StatusOr<v1::UploadClaim> Claim::Read() const {
  ASSIGN_OR_RETURN(const std::string text,
                   ReadObject(*destination_.bucket, key()));
  v1::UploadClaim record;
  if (FromJson(text, record).ok()) return record;
  return Failure(destination_.bucket->Url(key()),
                 " is damaged; delete it, or choose another prefix");
}

absl::Status Claim::Write() const {
  return WriteObject(*destination_.bucket, key(),
                     ToJson(record_, /*indent=*/true) + "\n");
}

absl::Status Claim::Taken(std::string_view how) const {
  return BadSpec(destination_.url, " ", how, "; choose another prefix");
}

// Checks that this job may go on from another's checkpoint, as it could in that
// job's output folder. `own_id` names the job of this folder's checkpoint, if
// any.
absl::Status Claim::CheckContinues(const StoredCheckpoint& checkpoint,
                                   const std::string& own_id) {
  ASSIGN_OR_RETURN(const v1::Manifest manifest,
                   destination_.ReadManifestOf(checkpoint));
  const std::string held =
      "holds checkpoints of job " + Printable(manifest.job_id());
  const v1::JobSpec& spec = assignment_.spec();
  const ChangeList& changes = assignment_.changes();
  if (!CheckResumable(spec, WithChanges(manifest, changes, changes.size()))
           .ok()) {
    return Taken(absl::StrCat(
        held, ", whose spec differs in ",
        absl::StrJoin(TrainingChanges(manifest.submitted_spec(), spec), ", ")));
  }
  if (own_id.empty() && !spec.output().upload_checkpoints())
    return Taken(held + ", from which output.upload_checkpoints would go on");
  if (!own_id.empty() && own_id != manifest.job_id())
    return Taken(held + ", and the output folder has another job's");
  if (own_id.empty() && manifest.step() >= manifest.summary().steps()) {
    destination_.bucket->notify()(absl::StrCat(
        "Warning: ", destination_.url, " ", held,
        ", which has taken all its steps, so nothing is trained; to train "
        "again, as on new data, choose another prefix"));
  }
  Add(manifest.job_id());
  return absl::OkStatus();
}

absl::Status Claim::CheckAbsent(const std::vector<Path>& entries,
                                const Names& top) const {
  const OutputFolder& keys = destination_.keys;
  for (const Path& entry : entries) {
    bool exists = HasKey(top, entry);
    if (entry == keys.model() || entry == keys.adapter() ||
        entry == keys.checkpoints()) {
      ASSIGN_OR_RETURN(const Names inner,
                       destination_.List(entry, /*deep=*/true));
      exists = !inner.empty();
    }
    if (!exists) continue;
    return Taken(absl::StrCat("has ", entry.filename().string(),
                              ", which would be overwritten"));
  }
  return absl::OkStatus();
}

absl::Status Claim::CheckNoOtherResult(const Names& top) const {
  if (record_.sends_result()) return absl::OkStatus();
  const OutputFolder& keys = destination_.keys;
  return CheckAbsent({keys.model(), keys.adapter(), keys.manifest()}, top);
}

// Without a whole checkpoint, only what an unfinished job has left may be
// replaced. `top` has the keys directly under the prefix.
absl::Status Claim::CheckVacant(const Names& top) const {
  const OutputFolder& keys = destination_.keys;
  const std::string other = Printable(record_.job_id());
  if (other.empty()) return CheckAbsent(keys.Contents(), top);
  if (HasKey(top, keys.summary()))
    return Taken("holds the result of job " + other);
  RETURN_IF_ERROR(CheckNoOtherResult(top));
  if (!record_.has_spec() ||
      TrainingChanges(record_.spec(), assignment_.spec()).empty())
    return absl::OkStatus();
  return BadSpec(destination_.url, " is reserved for job ", other,
                 ", which has another spec; choose another prefix, or delete ",
                 destination_.bucket->Url(key()), " if that job is given up");
}

}  // namespace traind
