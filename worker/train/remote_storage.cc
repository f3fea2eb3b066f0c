#include "worker/train/remote_storage.h"

#include <string>
#include <utility>

#include "common/job/output_folder.h"
#include "common/spec/urls.h"
#include "worker/s3/pins.h"

namespace traind {

absl::Status RemoteStorage::OpenUpload() {
  if (assignment_.spec().output().upload().empty()) return absl::OkStatus();
  if (group_.rank() == 0) {
    ASSIGN_OR_RETURN(
        upload_, Annotate(JobUpload::Open(assignment_, LogLine()), kUploadKey));
  }
  return group_.AllGather(0).status();
}

absl::Status RemoteStorage::FetchAgain(int64_t whole_step) {
  if (upload_)
    RETURN_IF_ERROR(Annotate(upload_->FetchAgain(whole_step), kUploadKey));
  return group_.AllGather(0).status();
}

absl::Status RemoteStorage::AwaitCheckpointCopies() {
  if (!assignment_.spec().output().upload_checkpoints())
    return absl::OkStatus();
  // After an error the result is still exported, and Finish tries again.
  if (upload_) upload_->Pause().IgnoreError();
  return group_.AllGather(0).status();
}

absl::Status RemoteStorage::PinInputs(const v1::Manifest* checkpoint) {
  const v1::PathRules* rules =
      assignment_.has_path_rules() ? &assignment_.path_rules() : nullptr;
  if (!ReadsFromS3(assignment_.spec())) {
    UsePins(
        checkpoint != nullptr ? *checkpoint : v1::Manifest::default_instance(),
        rules);
    return absl::OkStatus();
  }
  const Path shared =
      OutputFolder(assignment_.output_dir()).Staging(assignment_.attempt()) /
      "pins";
  if (group_.rank() == 0) {
    ASSIGN_OR_RETURN(const v1::Manifest chosen,
                     ChoosePins(assignment_.spec(), checkpoint, LogLine()));
    RETURN_IF_ERROR(WriteFileAtomically(shared, chosen.SerializeAsString()));
  }
  RETURN_IF_ERROR(group_.AllGather(0).status());
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(shared));
  v1::Manifest pins;
  if (!pins.ParseFromString(bytes))
    return Failure(shared.string(), " is damaged");
  UsePins(pins, rules);
  return absl::OkStatus();
}

absl::Status RemoteStorage::BeginTraining() {
  return upload_ ? Annotate(upload_->BeginTraining(), kUploadKey)
                 : absl::OkStatus();
}

absl::Status RemoteStorage::CheckRoomForResult() {
  return upload_ ? Annotate(upload_->CheckRoomForResult(), kUploadKey)
                 : absl::OkStatus();
}

RemoteStorage::Outcome RemoteStorage::Finish(Outcome outcome) {
  if (!upload_) return outcome;
  if (!outcome.ok()) {
    // After any other error, the coordinator starts the job again.
    if (absl::IsInvalidArgument(outcome.status()) ||
        absl::IsFailedPrecondition(outcome.status()))
      upload_->GiveUp();
    return outcome;
  }
  if (!outcome->has_value()) {
    const absl::Status sent = upload_->Pause();
    if (sent.ok()) return outcome;
    // The output folder has the checkpoint, so the job need not fail.
    return absl::UnavailableError(absl::StrCat(
        kUploadKey,
        ": the checkpoint is only in the output folder: ", sent.message()));
  }
  Log("Uploading the result to " + assignment_.spec().output().upload());
  const absl::Status sent = upload_->Finish(**outcome);
  if (sent.ok()) return outcome;
  return absl::Status(
      sent.code(),
      absl::StrCat(
          kUploadKey, ": ", sent.message(), "; the result is in ",
          assignment_.output_dir(),
          ", and resuming the job, or running it again in that folder, "
          "only repeats the upload"));
}

void RemoteStorage::Report(v1::JobEvent event) {
  if (event.has_checkpoint_step() && upload_) upload_->NoteCheckpoint();
  reporter_.Report(std::move(event));
}

}  // namespace traind
